import functools

import pytest

from tests.support.servers import running_server
from tests.support.wire import open_wire


@pytest.fixture
def serve(folder):
    return functools.partial(running_server, folder, probe=True)


@pytest.fixture
def connect(folder):
    return functools.partial(open_wire, folder / "s.sock")
