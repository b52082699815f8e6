"""What keeps the whole suite short, whatever the tests do."""

import gc

import pytest

from tests.support.servers import ServerProcess

# Each has a file that takes long, and that would keep one worker busy after the others had finished.
_FIRST = (
    "web",
    "bridge",
    "transports",
    "simulation",
    "local_model",
    "conformance",
    "nodes",
    "acp_host",
    "mcp",
    "agent",
    "cli",
)


def pytest_configure():
    ServerProcess.may_fork = True  # tests/cli and the conformance kit still start fresh servers


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests live to the end, so the garbage collector need never search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


def pytest_unconfigure():
    gc.freeze()  # spares the searches at exit
