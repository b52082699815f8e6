import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import pytest

from jackline_server._store import Database


@pytest.fixture(scope="session")
def _reused_database(postgres):
    return postgres.new_database()


@pytest.fixture
def url(postgres, _reused_database):
    """An empty database. Emptying one is quicker than making one."""
    with postgres.connect(_reused_database) as db:
        db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return _reused_database


@pytest.fixture
def join(url, folder):
    from jackline_server._cluster.database import PostgresDatabase

    with ExitStack() as nodes:
        yield lambda url=url, lease=60, **more: nodes.enter_context(
            closing(PostgresDatabase(url, folder, lease, **more))
        )


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    with closing(Database(tmp_path) if request.param == "sqlite" else request.getfixturevalue("join")()) as store:
        yield store


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


class Relay:
    """Stands before the database. Once, at the next bytes that hold `word`, it does its `fault`."""

    def __init__(self, postgres, url):
        self.word = self.fault = None
        self._port = postgres.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = postgres.url(urlsplit(url).path[1:], port=self._listener.getsockname()[1])
        threading.Thread(target=self._accept, daemon=True).start()

    def refuse_new_links(self):
        _shut(self._listener)

    def close(self):
        for each in self._sockets:
            _shut(each)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                node, _ = self._listener.accept()
                database = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [node, database]
                for ends in ((node, database), (database, node)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.word and self.word in data:
                    self.word = None
                    if self.fault == "silence":
                        continue
                    _shut(source)
                    if self.fault == "answer lost":
                        sink.sendall(data)
                        sink.shutdown(socket.SHUT_WR)
                        return
                    break
                sink.sendall(data)
        _shut(sink)


def _shut(link):
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(postgres, url):
    with closing(Relay(postgres, url)) as relay:
        yield relay
