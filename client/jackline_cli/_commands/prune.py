import time

import click

import jackline
from jackline_protocol._services import SESSIONS

from .._connecting import DURATION, command_line, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._terminal import note, printable


@click.command()
@click.option("--older-than", "seconds", metavar="TIME", type=DURATION, required=True, help="Such as 12h or 30d.")
@click.option("--dry-run", is_flag=True, help="Only print which sessions would go.")
@server_option
@timeout_option
def command(seconds: int, dry_run: bool, server: str | None, timeout: float) -> None:
    """Remove for good the sessions that have not been used for a time, and print their ids.

    A session stays if it has a run that is under way, queued or waiting. A fork's own workspace goes with it.

    \b
    Example:
      jackline prune --older-than 30d --dry-run
    """

    async def prune(client: jackline.Client) -> Exit:
        # This clock only proposes. The server decides by its own.
        limit = (time.time() - seconds) * 1000
        old = [each for each in await client.sessions() if (each.updated_at or each.created_at) < limit]
        removed = 0
        for session in reversed(old):
            name = printable(session.session_id)
            if session.status != "idle":
                note(f"Kept {name}: it has work in hand.")
            elif not dry_run and (reason := await _refusal(client, server, session.session_id, seconds)):
                note(f"Passed over {name}: {printable(reason)}.")
            else:
                click.echo(name)
                removed += 1
        note(f"{'Would remove' if dry_run else 'Removed'} {removed:,} session{'s' * (removed != 1)}.")
        return Exit.COMPLETE

    talk(server, prune, timeout)


async def _refusal(client: jackline.Client, server: str | None, session_id: str, seconds: int) -> str | None:
    """Prune a session. Returns why the server did not, if it did not."""
    try:
        await client.call(SESSIONS, "prune", session_id, seconds)
    except jackline.ServerError as error:
        if error.code in ("service_not_found", "service_member_not_found"):
            remove = command_line("remove", server)
            raise Failure(f"this server cannot prune. Upgrade it, or name sessions to `{remove}`.") from None
        if error.code not in ("session_in_use", "session_not_found"):
            raise
        return error.message
    return None
