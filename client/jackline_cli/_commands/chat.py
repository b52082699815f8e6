import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import jackline

from .._chat.conversation import TIMEOUT, Chat, Visit
from .._chat.drafts import open_drafts
from .._connecting import NAME, command_line, server_option, talk
from .._exits import Exit, Failure
from .._prompt import image_option, read_images
from .._prompter import variables_to_lend
from .._session_options import SessionCommand, current_folder, open_or_create, read_choices, session_options
from .._terminal import note


@click.command(cls=SessionCommand)
@server_option
@click.option("--session", "session_id", metavar="ID", type=NAME, help="Go on in this session, or create it.")
@click.option("--continue", "-c", "newest", is_flag=True, help="Go on in this folder's latest session.")
@image_option
@session_options()
def command(
    server: str | None, session_id: str | None, newest: bool, image_files: tuple[Path, ...], **settings: Any
) -> None:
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
    choices, images = read_choices(settings, server), read_images(image_files)
    workspace = None if server else current_folder()

    async def chat(client: jackline.Client) -> Exit:
        wanted = await _latest(client, choices.flags.get("workspace", workspace)) if newest else session_id
        if wanted is None and client.access:
            wanted = client.access.session_id
            if wanted is None and client.access.role == "viewer":
                raise Failure(
                    "a viewer's token cannot start a session. Watch one with --session ID, or the newest with "
                    f"--continue. `{command_line('sessions', server)}` lists them.",
                    Exit.WRONG_USE,
                )
        session = await open_or_create(client, wanted, workspace, choices)
        visit = Visit(
            server,
            {"workspace": workspace} | await choices.for_new_session(client),
            await variables_to_lend(client, server),
            images,
        )
        while following := await _visit(client, session, visit):
            session = following
        return Exit.COMPLETE

    talk(server, chat, TIMEOUT, backend="asyncio", approve=choices.approve, uses_model=True)


async def _latest(client: jackline.Client, folder: str | None) -> str | None:
    """The session that was used last, in that folder if one is given. Only a session itself knows its folder."""
    for info in sorted(await client.sessions(), key=lambda info: -(info.updated_at or info.created_at)):
        if folder is None:
            return info.session_id
        with suppress(jackline.ServerError, jackline.SessionRemoved):
            async with await client.session(info.session_id) as session, await session.transcript() as transcript:
                if transcript.value["settings"].get("workspace") == folder:
                    return info.session_id
    note(f"There is no session{f' in {folder}' if folder else ''} to continue, so this is a new one.")
    return None


async def _visit(client: jackline.Client, session: jackline.Session, visit: Visit) -> jackline.Session | None:
    async with session, await session.transcript() as transcript:
        with open_drafts(client, session.id) as drafts:
            try:
                following = await Chat(client, session, transcript, drafts, visit).run()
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
                back = f"{command_line('chat', visit.server)} {shlex.quote(f'--session={session.id}')}"
                note("\n" + " ".join([*said, f"To come back: {back}"]))
            return following
