"""A member's limits, at each model call.

A call's input is paid for before it is sent, and the rest when it ends. Vendors report the output only at an answer's
end, so that of a call which is cut short is estimated from what had arrived.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from msgspec.structs import replace

from jackline_journal.entries import Usage

from ..._hosting import HostedSession, today
from ..._store import OverLimit, StoreError
from ..decisions.stops import Stop
from ..models.base import Provider
from ..models.catalogue import priced
from ..run.clock import Ended
from ..run.work import Work
from .model_call import ModelAttempt

_UNPRICED = "member_max_daily_cost is set, but what this model costs is unknown."
_CHARACTERS_PER_TOKEN = 4
_SETTLE_TIMEOUT = 5.0


@asynccontextmanager
async def within_allowance(work: Work, attempt: ModelAttempt, request_tokens: int) -> AsyncIterator[None]:
    """Raises `Ended` in place of a call for which the session's account has no room."""
    session, day = HostedSession.of(work.session), today()
    account, accounts, reserved = session.account, session.accounts, None
    try:
        if account is not None:
            await accounts.check_bytes(account)
        if account is not None and work.settings.member_max_daily_cost is not None:
            if (reserved := await _cost(attempt.provider, Usage(input=request_tokens))) is None:
                raise Ended(Stop("budget", _UNPRICED))
            await accounts.spend(account, day, reserved, checked=True)
    except OverLimit as error:
        raise Ended(Stop("budget", f"The run cannot go on, because {error}.")) from None
    try:
        yield
    finally:  # also when the session is removed in mid-answer, unless its account goes with it
        if account is not None and reserved is not None and (session.member is not None or not session.closed):
            # If the store fails, the answer matters more, and its input is paid for.
            with trio.move_on_after(_SETTLE_TIMEOUT, shield=True), suppress(StoreError):
                cost = await _cost(attempt.provider, _usage_of(attempt, request_tokens))
                await accounts.spend(account, day, (reserved if cost is None else cost) - reserved, checked=False)


def _usage_of(attempt: ModelAttempt, request_tokens: int) -> Usage:
    reported, failure = attempt.reply.usage, attempt.failure
    output = attempt.characters // _CHARACTERS_PER_TOKEN
    if reported is not None:
        if attempt.reply.finish is not None or reported.output >= output:
            return reported
        return replace(reported, output=output, cost=None)  # Anthropic's first count is of one token or so
    # Vendors do not bill a request that they refuse. They do bill one that we gave up waiting for.
    if failure is not None and failure.kind != "timeout" and not attempt.characters:
        return Usage(cost=0.0)
    return Usage(input=request_tokens, output=output)


async def _cost(provider: Provider, usage: Usage) -> float | None:
    found = await priced(provider, usage)
    return None if found is None else found.cost
