import os
import shlex
from typing import Any

import click

import jackline

from .._chat.conversation import TIMEOUT, Chat
from .._chat.drafts import open_drafts
from .._connecting import NAME, approve_option, command_line, server_option, talk
from .._exits import Exit, Failure
from .._local.background import warn_of_older_settings
from .._terminal import note
from .ask import current_folder, open_or_create


@click.command()
@server_option
@click.option("--session", "session_id", metavar="ID", type=NAME, help="Go on in this session, or create it.")
@click.option("--continue", "-c", "newest", is_flag=True, help="Go on in the newest session.")
@click.option("--model", metavar="PROVIDER:NAME", type=NAME, help="The session's model.")
@approve_option
def command(server: str | None, session_id: str | None, newest: bool, **settings: Any) -> None:
    """Talk to a session in the terminal. Leaving does not stop its run.

    \b
    Examples:
      jackline chat
      jackline chat --session review
    """
    if newest and session_id:
        raise click.UsageError("give --session or --continue, not both")
    if not (os.isatty(0) and os.isatty(1)):
        raise click.UsageError("chat needs a terminal. In a script or a pipe, use `jackline ask`")
    settings = {name: value for name, value in settings.items() if value is not None}
    workspace = None if server else current_folder()

    async def chat(client: jackline.Client) -> Exit:
        if server is None:
            warn_of_older_settings()
        wanted = next((info.session_id for info in await client.sessions(limit=1)), None) if newest else session_id
        if wanted is None and client.access:
            wanted = client.access.session_id
            if wanted is None and client.access.role == "viewer":
                raise Failure(
                    "a viewer's token cannot start a session. Watch one with --session ID, or the newest with "
                    f"--continue. `{command_line('sessions', server)}` lists them.",
                    Exit.WRONG_USE,
                )
        session = await open_or_create(client, wanted, workspace, settings)
        while following := await _visit(client, session, server, settings | {"workspace": workspace}):
            session = following
        return Exit.COMPLETE

    talk(server, chat, TIMEOUT, backend="asyncio", approve=settings.get("approve"))


async def _visit(
    client: jackline.Client, session: jackline.Session, server: str | None, new_settings: dict[str, Any]
) -> jackline.Session | None:
    async with session, await session.transcript() as transcript:
        with open_drafts(client, session.id) as drafts:
            try:
                following = await Chat(client, session, transcript, drafts, new_settings).run()
            except jackline.FatalError:  # there is no coming back to this session
                for text in filter(None, [*(message.text for message in drafts.messages), drafts.draft]):
                    note(f"You had typed: {text}")
                raise
            said = ["The run goes on."] if transcript.value["run"] else []
            if drafts.messages:
                said.append("A message is not confirmed, and is kept.")
            elif drafts.draft:
                said.append("Your draft is kept.")
            if said or following is None:
                back = f"{command_line('chat', server)} {shlex.quote(f'--session={session.id}')}"
                note("\n" + " ".join([*said, f"To come back: {back}"]))
            return following
