"""Sending prompts, with this command's environment if the server is the user's own."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import anyio

import jackline
from jackline._arguments import given, wire_input
from jackline_protocol._services import AGENT, CONTROL, RECEIPTS, TOOLS
from jackline_protocol._text import clean_text

from ._exits import Exit, Failure
from ._local.background import stop_command
from ._terminal import note

_TRIES = 8
_REMEMBERED_RUNS = 256  # more than a session can have unfinished


async def variables_to_lend(client: jackline.Client, server: str | None) -> dict[str, str] | None:
    """None for a server that was named, which may be another machine's or another person's."""
    if server is not None:
        return None
    services = await client.call(CONTROL, "catalogue", change=False)
    if all(service["serviceId"] != TOOLS for service in services):  # which came in the same version
        note(
            f"This server is of an older version: commands get its environment, not yours. `{stop_command()}` ends it."
        )
        return None
    return {
        name: value
        for name, value in os.environ.items()
        if name and not name.startswith("JACKLINE_") and clean_text(name + value) == name + value  # the wire is UTF-8
    }


class Prompter:
    def __init__(self, client: jackline.Client, session: jackline.Session, variables: dict[str, str] | None) -> None:
        self._client, self._session = client, session
        self._loan = None if variables is None else {"variables": variables}
        self._runs: deque[str] = deque(maxlen=_REMEMBERED_RUNS)

    async def prompt(
        self, text: str, images: Sequence[bytes] = (), *, key: str | None = None, output: dict[str, Any] | None = None
    ) -> jackline.Run:
        if self._loan is None:
            return await self._session.prompt(text, images=images, key=key, output=output)
        start = anyio.current_time()
        prompt = wire_input(text, images) | given(outputSchema=output)
        run_id = (await self._session.call(AGENT, "prompt", prompt, self._loan, key=key))["runId"]
        self._runs.append(run_id)
        if any(fact.kind == "resolved" and fact.time >= start for fact in self._client.evidence):
            await self.lend_again()  # the server that stored it may have died since
        return self._session.run(run_id)

    async def was_replayed(self) -> bool:
        """Whether the key of the latest prompt had been used by an earlier one. Its receipt says so."""
        sent = (fact.details for fact in reversed(self._client.evidence) if fact.kind == "request")
        request_id = next(details["request_id"] for details in sent if details["call"] == f"{AGENT}.prompt")
        for _ in range(_TRIES):
            try:
                receipt = await self._client.call(RECEIPTS, "resolve", request_id, change=False)
            except jackline.ConnectionLost:
                continue
            except jackline.NotSent:
                break
            return bool(receipt["status"] == "key_used")
        raise Failure("the prompt is stored, but the server has gone, so how the run ends is unknown.", Exit.UNKNOWN)

    async def lend_again(self) -> None:
        """The server ignores it for a run that has ended, or that still has its environment."""
        with suppress(jackline.JacklineError):  # the next link brings another try, or else the run tells of its loss
            for run_id in reversed(self._runs.copy()):
                await self._session.call(AGENT, "lend", run_id, self._loan, change=False)

    async def keep_lending(self) -> NoReturn:
        """A restarted server has forgotten what it was lent."""
        async for link in self._session.connection:
            if link.status == "connected":
                await self.lend_again()
        while True:  # the session is closed, which others report
            await anyio.sleep_forever()
