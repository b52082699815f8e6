from datetime import datetime
from typing import get_args

import click
import msgspec

import jackline
from jackline._listing import Status

from .._connecting import NAME, server_option, talk, timeout_option
from .._exits import Exit
from .._terminal import note, print_json, print_table, printable


def _read_labels(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise click.BadParameter("write NAME=VALUE, such as team=billing")
        if labels.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given two values, and a session's label has only one")
    return labels


@click.command()
@server_option
@click.option(
    "--label",
    "labels",
    metavar="NAME=VALUE",
    type=NAME,
    multiple=True,
    callback=_read_labels,
    help="Only sessions with this label. Repeatable: all must match.",
)
@click.option("--status", type=click.Choice(get_args(Status)), help="Only sessions with this status.")
@click.option("--limit", metavar="N", type=click.IntRange(0), default=50, help="How many; 0 for all.  [default: 50]")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@timeout_option
def command(
    server: str | None, labels: dict[str, str], status: Status | None, limit: int, as_json: bool, timeout: float
) -> None:
    """List a server's sessions, newest first.

    \b
    Examples:
      jackline sessions --limit 5
      jackline sessions --status waiting --label team=billing
    """

    async def show(client: jackline.Client) -> Exit:
        found = await client.sessions(limit=limit + 1 if limit else None, labels=labels, status=status)
        shown = found[: limit or None]
        if as_json:
            print_json(msgspec.to_builtins(shown))
        elif shown:
            rows = [("SESSION", "OWNER", "STATUS", "UPDATED", "NAME"), *map(_row, shown)]
            is_member = client.access is not None and client.access.role == "member"
            with_owners = not is_member and any(session.owner != "local" for session in shown)
            print_table(rows if with_owners else [(first, *rest) for first, _, *rest in rows])
        else:
            note("No session matches." if labels or status else "There are no sessions yet.")
        if len(found) > len(shown):
            note(f"These are the newest {limit}. --limit 0 lists all.")
        return Exit.COMPLETE

    talk(server, show, timeout)


def _row(session: jackline.SessionInfo) -> tuple[str, ...]:
    updated = datetime.fromtimestamp((session.updated_at or session.created_at) / 1000)
    cells = (session.session_id, session.owner, session.status or "-", f"{updated:%Y-%m-%d %H:%M}", session.name or "")
    return tuple(map(printable, cells))
