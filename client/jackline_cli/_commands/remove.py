import click

import jackline

from .._connecting import NAME, command_line, server_option, talk, timeout_option
from .._exits import Exit
from .._terminal import note


@click.command()
@click.argument("session_ids", metavar="SESSION...", type=NAME, nargs=-1, required=True)
@server_option
@timeout_option
def command(session_ids: tuple[str, ...], server: str | None, timeout: float) -> None:
    """Remove sessions for good, with their history and their files. A run under way is cut off.

    A fork's own workspace goes too. No other workspace is touched.

    \b
    Example:
      jackline remove review fix-tests
    """

    async def remove(client: jackline.Client) -> Exit:
        status = Exit.COMPLETE
        for session_id in dict.fromkeys(session_ids):
            try:
                await client.remove_session(session_id)
                note(f"Removed {session_id}.")
            except jackline.ServerError as error:
                if error.code != "session_not_found":
                    raise
                note(f"No session has the id {session_id}. `{command_line('sessions', server)}` lists them.")
                status = Exit.ERROR
        return status

    talk(server, remove, timeout)
