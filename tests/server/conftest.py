import functools

import pytest

from tests.support.servers import running_server
from tests.support.wire import open_wire

from .services import Gate, Mail, Notes


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def sent():
    return []


@pytest.fixture
def serve(folder, gate, sent):
    services = [lambda session: Notes(session, gate), lambda _: Mail(sent, gate)]
    return functools.partial(running_server, folder, probe=True, services=services)


@pytest.fixture
def connect(folder):
    return functools.partial(open_wire, folder / "s.sock")
