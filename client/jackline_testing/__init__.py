"""Tools for testing a program against a real server and the faults of a real link."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._blocking import BlockingFault, BlockingRelay
    from ._faults import Fault, HeldRequest, SeenRequest
    from ._relay import Relay
    from ._servers import ServerThread
else:
    # Pytest imports this package in every run, so each name is loaded when it is first used.
    _HOMES = {
        "BlockingFault": "_blocking",
        "BlockingRelay": "_blocking",
        "Fault": "_faults",
        "HeldRequest": "_faults",
        "Relay": "_relay",
        "SeenRequest": "_faults",
        "ServerThread": "_servers",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = ["BlockingFault", "BlockingRelay", "Fault", "HeldRequest", "Relay", "SeenRequest", "ServerThread"]
