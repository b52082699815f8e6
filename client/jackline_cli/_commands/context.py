import json
import sys
from typing import TYPE_CHECKING, Any

import click
import msgspec

import jackline
from jackline_protocol._services import AGENT
from jackline_server.command import request_rebuilder

from .._connecting import NAME, command_line, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._journal import pages
from .._terminal import note, one_line, print_json, printable

if TYPE_CHECKING:
    from jackline_server.command import Compacted, RequestPart, SentRequest

_NUMBER = click.IntRange(1)
_MISMATCH = (
    "The rebuilt request does NOT have the recorded hash. The session may have been recorded by another version, "
    "or imported."
)


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@server_option
@click.option("--turn", metavar="N", type=_NUMBER, help="The request of this turn, counted from 1 as in the trace.")
@click.option("--attempt", metavar="N", type=_NUMBER, help="Of a turn that was retried.  [default: the last]")
@click.option("--compaction", metavar="N", type=_NUMBER, help="The context before and after this compaction.")
@click.option("--raw", is_flag=True, help="Print only the turn's request body, byte for byte.")
@click.option("--events", is_flag=True, help="Print the provider's raw events, if captured, as JSON lines.")
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
@timeout_option
def command(
    session_id: str,
    server: str | None,
    turn: int | None,
    attempt: int | None,
    compaction: int | None,
    raw: bool,
    events: bool,
    as_json: bool,
    timeout: float,
) -> None:
    """Show what the model saw, rebuilt from the journal and checked against the recorded hash.

    \b
    Examples:
      jackline context review --turn 7
      jackline context review --compaction 1
    """
    if (turn is None) == (compaction is None):
        raise click.UsageError(
            f"give --turn N or --compaction N; `{command_line('trace', server, session_id)}` lists them"
        )
    if compaction and (attempt or raw):
        raise click.UsageError("--attempt and --raw go with --turn")
    if raw and (events or as_json):
        raise click.UsageError("--raw goes with neither --events nor --json")

    async def show(client: jackline.Client) -> Exit:
        session = await client.session(session_id)
        found = request_rebuilder(turn=turn, attempt=attempt, compaction=compaction)
        async for page in pages(session):
            found.feed(page)
            if found.done:
                break
        if (subject := found.compacted or found.sent) is None:
            if compaction:
                raise Failure(f"there is no compaction {compaction}: the session has {found.compactions}.")
            if found.turns == turn:
                raise Failure(f"there is no attempt {attempt}: turn {turn} has {found.attempts}.")
            raise Failure(f"there is no turn {turn}: the session has {found.turns}.")
        if events:
            return await _print_events(session, subject.entry.draft_id)
        if found.compacted:
            exact = _print_compaction(found.compacted, found.sent, as_json)
        else:
            assert found.sent is not None
            exact = _print_raw(found.sent) if raw else _print_turn(found.sent, found.previous, as_json)
        if not exact:
            note(_MISMATCH)
        return Exit.COMPLETE if exact else Exit.ERROR

    talk(server, show, timeout)


async def _print_events(session: jackline.Session, draft_id: str) -> Exit:
    events = await session.call(AGENT, "events", draft_id, change=False) if draft_id else None
    if events is None:
        raise Failure("no events are kept for that call. With --capture-events, a server keeps those of later calls.")
    for event in events:
        print_json(event)
    if not events:
        note("The provider sent no events: the request failed before any, or the model is scripted.")
    return Exit.COMPLETE


def _print_raw(sent: "SentRequest") -> bool:
    body, exact = sent.body()
    click.echo(printable(body.decode()) if sys.stdout.isatty() else body, nl=sys.stdout.isatty())
    return exact


def _print_turn(sent: "SentRequest", previous: "SentRequest | None", as_json: bool) -> bool:
    (body, exact), entry = sent.body(), sent.entry
    difference = sent.difference_from(previous) if previous else None
    if as_json:
        facts = {"turn": sent.turn, "attempt": sent.attempt, "provider": entry.provider, "model": entry.model}
        checks = {"requestHash": entry.request_hash, "exact": exact, "difference": msgspec.to_builtins(difference)}
        print_json(facts | checks | {"scripted": entry.provider == "script", "request": json.loads(body)})
        return exact
    model = one_line(f"{entry.provider}:{entry.model}") + " (scripted)" * (entry.provider == "script")
    print(f"Turn {sent.turn}, attempt {sent.attempt}, to {model}: {len(body):,} bytes.")
    print(f"Recorded hash: {one_line(entry.request_hash) or 'none'} ({'matches' if exact else 'does NOT match'}).")
    if difference:
        print(f"It first differs from turn {sent.turn - 1} in {one_line(difference.place)}, at {difference.offset:,}:")
        print(f"  was: {one_line(difference.was)}\n  now: {one_line(difference.now)}")
    elif previous:
        print(f"It only adds to the request of turn {previous.turn}.")
    print(f"Tools: {one_line(', '.join(tool.name for tool in sent.request.tools), 2000)}")
    _print_parts([part for part in sent.parts() if part.role not in ("setting", "definition")])
    return exact


def _print_compaction(compacted: "Compacted", following: "SentRequest | None", as_json: bool) -> bool:
    entry, before, after = compacted
    exact = following.body()[1] if following else None
    if as_json:
        facts: dict[str, Any] = {"trigger": entry.trigger, "scripted": entry.provider == "script", "exact": exact}
        sizes = {"tokensBefore": entry.tokens_before, "tokensAfter": entry.tokens_after}
        sides = {"before": [part._asdict() for part in before], "after": [part._asdict() for part in after]}
        print_json(facts | sizes | sides | {"nextTurn": following and following.turn})
        return exact is not False
    print(f"Compaction ({entry.trigger}): about {entry.tokens_before:,} tokens became {entry.tokens_after:,}.")
    if following:
        print(f"The request that followed, turn {following.turn}, {'matches' if exact else 'does NOT match'} its hash.")
    else:
        print("No request has followed it, so there is no hash to check.")
    for title, side in (("Before", before), ("After", after)):
        print(f"\n===== {title}: {len(side)} messages")
        _print_parts(side)
    return exact is not False


def _print_parts(shown: list["RequestPart"]) -> None:
    """Indented, so that no text can pass for a heading."""
    for part in shown:
        print(f"\n--- {one_line(f'{part.place} ({part.role})')}")
        print("  " + printable(part.text).replace("\n", "\n  "))
