"""The cases that judge a server, from outside."""

import ssl
from collections.abc import Callable

from .._results import CaseInfo, Result
from ._connection import connection, handshake
from ._decoding import cbor, framing, schema
from ._probe import cancel, probe, subscriptions
from ._receipts import receipts, restart
from ._requests import requests
from ._runner import run_cases
from ._sessions import sessions
from ._target import ServerUnderTest
from ._tools import tools

__all__ = ["CASES", "run"]

# The handshake and the tools are first because some of their cases wait for seconds.
_GROUPS = (handshake, tools, framing, cbor, schema, connection, requests, cancel, sessions, subscriptions, probe)
_ALL = [case for group in (*_GROUPS, receipts, restart) for case in group.cases]
CASES: list[CaseInfo] = [case.info for case in _ALL]


async def run(
    url: str,
    *,
    spawn: list[str] | None,
    wanted: Callable[[CaseInfo], bool],
    report: Callable[[Result], None],
    patience: float = 15,
    token: str | None = None,
    tls: ssl.SSLContext | None = None,
) -> None:
    """Report each wanted case once, as it ends. `patience` is the seconds that any one answer may take."""
    await run_cases(
        ServerUnderTest(url, patience, token, tls), spawn, [case for case in _ALL if wanted(case.info)], report
    )
