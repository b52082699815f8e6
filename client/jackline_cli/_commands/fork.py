import click

import jackline

from .._connecting import NAME, server_option, talk, telling_resolutions, timeout_option
from .._exits import Exit
from .._terminal import note, printable


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@click.argument("new_id", metavar="[NEW_ID]", type=NAME, required=False)
@server_option
@click.option("--at", metavar="ENTRY", type=click.IntRange(1), help="Copy only up to this entry.")
@click.option("--name", type=NAME, help="The name that lists show for the copy.")
@click.option("--own-workspace", is_flag=True, help="Work in a new folder, with the files as they were then.")
@timeout_option
def command(
    session_id: str,
    new_id: str | None,
    server: str | None,
    at: int | None,
    name: str | None,
    own_workspace: bool,
    timeout: float,
) -> None:
    """Copy a session's history and settings into a new session, and print its id.

    \b
    Examples:
      jackline fork review review-2
      jackline chat --session "$(jackline fork review --own-workspace)"
    """

    async def fork(client: jackline.Client) -> Exit:
        session = await client.session(session_id)
        with telling_resolutions(client, "the fork"):
            copy = await session.fork(new_id, at=at, name=name, own_workspace=own_workspace)
        print(printable(copy.id))
        if own_workspace:
            async with await copy.transcript() as transcript:
                note(f"It works in {transcript.value['settings']['workspace']}")
        return Exit.COMPLETE

    talk(server, fork, timeout)
