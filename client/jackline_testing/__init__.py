"""Tools for testing a program against the faults of a real link."""

from ._faults import Fault, HeldRequest, SeenRequest
from ._relay import Relay

__all__ = ["Fault", "HeldRequest", "Relay", "SeenRequest"]
