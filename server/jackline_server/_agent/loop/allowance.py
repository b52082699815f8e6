"""A member's limits, at each model call.

A call's input is paid for before it is sent, and the rest when it ends. So neither an abort nor a crash makes a call
free, although vendors report usage only at an answer's end.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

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
    yield
    if account is not None and reserved is not None:
        cost = await _cost(attempt.provider, _usage_of(attempt, request_tokens))
        with suppress(StoreError):  # the answer matters more, and its input is paid for
            await accounts.spend(account, day, (reserved if cost is None else cost) - reserved, checked=False)


def _usage_of(attempt: ModelAttempt, request_tokens: int) -> Usage:
    if attempt.reply.usage is not None:
        return attempt.reply.usage
    if attempt.failure is not None and not attempt.text:  # vendors do not bill a request that they refuse
        return Usage(cost=0.0)
    return Usage(input=request_tokens, output=len(attempt.text) // _CHARACTERS_PER_TOKEN)


async def _cost(provider: Provider, usage: Usage) -> float | None:
    found = await priced(provider, usage)
    return None if found is None else found.cost
