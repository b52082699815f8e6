"""Where the server is that this user's settings start."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._exits import Failure
from . import places
from .settings_file import given_config, read_file

_PLACING = ("listen", "data", "database")


class OwnServer(NamedTuple):
    socket: Path
    data: str | None = None  # if the settings name a folder
    has_console: bool = False

    @property
    def url(self) -> str:
        return f"unix://{self.socket}"


def own_server() -> OwnServer:
    config = given_config()
    try:
        _, table = read_file(config)
    except Failure:
        if config is not None:
            raise
        table = {}  # a server that runs can still be stopped, and one that starts says what is wrong
    if not any(name in table or os.environ.get(f"JACKLINE_{name.upper()}") for name in _PLACING):
        return OwnServer(places.default_socket())
    from .settings import load_settings  # only now, since it imports the whole server

    settings = load_settings({}, os.environ, config).settings
    socket = unix_socket(settings.listen) or added_socket(settings.listen, settings.data, settings.database)
    has_console = any(url.startswith(("ws://", "wss://")) for url in settings.listen)
    return OwnServer(socket or places.default_socket(), settings.data, has_console)


def unix_socket(listen: Sequence[str]) -> Path | None:
    return next((Path(name) for url in listen if "://" not in (name := url.removeprefix("unix://"))), None)


def added_socket(listen: Sequence[str], data: str | None, database: str | None) -> Path | None:
    """The one that a server with only network addresses gets. None for a node that takes any free port."""
    path = places.default_socket() if data is None else Path(data, "jackline.sock")
    if database is not None:  # other nodes may share the folder, but not the port
        port = listen[0].rpartition(":")[2].strip("/")
        if not (port.isdecimal() and int(port)):
            return None
        path = path.with_name(f"jackline-{port}.sock")
    return places.short_enough(path)
