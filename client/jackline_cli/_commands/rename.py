import click

import jackline

from .._connecting import NAME, server_option, talk, telling_resolutions, timeout_option
from .._exits import Exit

_MAX_LENGTH = 200


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@click.argument("words", metavar="NAME...", type=NAME, nargs=-1, required=True)
@server_option
@timeout_option
def command(session_id: str, words: tuple[str, ...], server: str | None, timeout: float) -> None:
    """Set the name that lists show for a session. Its id stays the same.

    \b
    Example:
      jackline rename review "Review of the parser"
    """
    if len(name := " ".join(words)) > _MAX_LENGTH:
        raise click.UsageError(f"a name has at most {_MAX_LENGTH} characters")

    async def rename(client: jackline.Client) -> Exit:
        with telling_resolutions(client, "the renaming"):
            await client.rename_session(session_id, name)
        return Exit.COMPLETE

    talk(server, rename, timeout)
