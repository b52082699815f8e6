import os
import stat
from typing import Any

import click

import jackline
from jackline_protocol._extras import explain_import

from .._connecting import NAME, approve_option, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._local.background import warn_of_older_settings


@click.command()
@server_option
@click.option("--model", metavar="PROVIDER:NAME", type=NAME, help="The model of new sessions.")
@approve_option
@timeout_option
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

    async def acp(client: jackline.Client) -> Exit:
        if server is None:
            warn_of_older_settings()
        await serve(client, server, settings)
        return Exit.COMPLETE

    talk(server, acp, timeout, backend="asyncio", approve=settings.get("approve"))
