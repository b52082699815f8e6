import os
import stat
from typing import Any

import click

import jackline
from jackline_protocol._extras import explain_import

from .._connecting import server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._prompter import variables_to_lend
from .._session_options import SessionCommand, read_choices, session_options


@click.command(cls=SessionCommand)
@server_option
@timeout_option
@session_options(without="workspace")
def command(server: str | None, timeout: float, **settings: Any) -> None:
    """Serve the Agent Client Protocol on standard input and output. An editor starts this command.

    \b
    Examples:
      jackline acp
      acpx --agent "jackline acp" exec "Fix the failing test"
    """
    try:
        from .._acp.agent import serve
    except ImportError as error:
        raise Failure(explain_import(error, "this command", "acp")) from None
    if not all(stat.S_ISFIFO(mode := os.fstat(stream).st_mode) or stat.S_ISSOCK(mode) for stream in (0, 1)):
        raise click.UsageError("acp talks to an editor through pipes. Name it in the editor's settings for agents")
    choices = read_choices(settings, server)

    async def acp(client: jackline.Client) -> Exit:
        await serve(client, server, await choices.for_new_session(client), await variables_to_lend(client, server))
        return Exit.COMPLETE

    talk(server, acp, timeout, backend="asyncio", approve=choices.approve, uses_model=True)
