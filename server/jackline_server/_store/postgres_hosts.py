"""Finding the primary among the hosts of a database's URL. Everything here blocks."""

import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict

from .errors import StoreError
from .postgres import PostgresSql

T = TypeVar("T")

_DEFAULTS = {"connect_timeout": "3", "application_name": "jackline", "keepalives_idle": "10"}
_FIXED = {"client_encoding": "UTF8", "target_session_attrs": "read-write"}
_POOL_PROBES = 5
_SHARED_BACKENDS = (
    "the database is behind a pooler that shares connections, such as PgBouncer with pool_mode = transaction or "
    "statement. A node keeps its timeouts, and its check of the primary, on a connection. Set pool_mode = session for "
    "this database, or connect to PostgreSQL directly."
)


class WrongHost(StoreError):
    """This host will not do, but another of the URL's may."""


class Hosts:
    """The hosts of one URL. The host that failed last is tried last, so that a silent one delays a node only once."""

    def __init__(self, url: str) -> None:
        self._options = _parse(url)
        self._failed_at: dict[tuple[Any, ...], float] = {}

    def first(self, use: Callable[[PostgresSql], T], patience: float, abandoned: Callable[[], bool] = bool) -> T:
        """Call `use` with a link to each writable host in turn, until it returns. It then owns the link.

        Raises `WrongHost`, with each host's reason, if none is left. That text names hosts, so it is not for clients.
        """
        try:
            addresses = conninfo_attempts(self._options)
        except psycopg.Error as error:
            raise WrongHost(_cannot_connect(error)) from None
        reasons = []
        for address in sorted(addresses, key=lambda each: self._failed_at.get(_name(each), 0)):
            if abandoned():
                break
            try:
                return _use_or_close(PostgresSql(address, patience, abandoned), use)
            except (psycopg.Error, WrongHost) as error:
                self.blame(address)
                reasons.append(str(error) if isinstance(error, WrongHost) else _cannot_connect(error))
        raise WrongHost("; ".join(reasons))

    def blame(self, address: dict[str, Any]) -> None:
        self._failed_at[_name(address)] = time.monotonic()


def refuse_shared_backends(link: PostgresSql) -> None:
    """Two links that take turns show a pooler's mode: only in session mode does each keep a backend to itself."""
    if link.announced_backend == _backend(link):  # a pooler announces a number of its own
        return
    with closing(PostgresSql(link.address, link.patience)) as other:
        turns = [link, link, other] * _POOL_PROBES
        pairs = {(each is link, _backend(each)) for each in turns}
    if len(pairs) != 2 or len({backend for _, backend in pairs}) != 2:
        raise StoreError(_SHARED_BACKENDS)


def _backend(link: PostgresSql) -> int:
    return int(link.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def _use_or_close(link: PostgresSql, use: Callable[[PostgresSql], T]) -> T:
    try:
        return use(link)
    except BaseException:
        link.close()
        raise


def _name(address: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(address.get(part) for part in ("host", "hostaddr", "port"))


def _cannot_connect(error: psycopg.Error) -> str:
    return "cannot connect to the database: " + str(error).partition("\n")[0]


def _parse(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # its text quotes the URL
        given = {}
    # An unescaped password spills into these, which errors quote.
    spilled = "@" in f"{given.get('host')}{given.get('dbname')}" or re.search(r"[^\d,]", str(given.get("port", "")))
    if spilled or not given:
        raise StoreError(
            "the database's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/NAME. In a password, write "
            "@ as %40, / as %2F and % as %25."
        )
    return _DEFAULTS | given | _FIXED
