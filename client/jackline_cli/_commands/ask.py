import hashlib
import os
import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import jackline

from .._connecting import NAME, approve_option, server_option, talk, telling_resolutions, timeout_option
from .._display.questions import Terminal
from .._exits import Exit, Failure
from .._follow import Follower
from .._local.background import warn_of_older_settings
from .._local.tool_names import read_tool_names
from .._prompt import read_prompt, read_schema, uses_stdin
from .._terminal import note

_MAX_KEY_LENGTH = 200


@click.command()
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@server_option
@click.option("--session", "session_id", metavar="ID", type=NAME, help="Go on in this session, or create it.")
@click.option("--key", metavar="KEY", type=NAME, help="The same command with the same key runs only once.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object at the end, in place of the answer.")
@click.option("--detach", is_flag=True, help="Print the session's id once the prompt is stored, and leave.")
@click.option("--model", metavar="PROVIDER:NAME", type=NAME, help="The session's model.")
@approve_option
@click.option("--max-turns", metavar="N", type=click.IntRange(1), help="Model answers in each of the session's runs.")
@click.option("--instructions", metavar="TEXT", help="The session's system prompt, in place of the coding one.")
@click.option(
    "--tools",
    metavar="NAMES",
    multiple=True,
    envvar="JACKLINE_TOOLS",
    help="The session's tools, as in read,search; or none, or all. Repeatable.",
)
@click.option(
    "--output-schema",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Print a result that fits this JSON Schema.",
)
@timeout_option
def command(
    words: tuple[str, ...],
    server: str | None,
    session_id: str | None,
    key: str | None,
    as_json: bool,
    detach: bool,
    tools: tuple[str, ...],
    output_schema: Path | None,
    timeout: float,
    **settings: Any,
) -> None:
    """Send a prompt, and stream the answer to stdout. Ctrl-C aborts the run.

    With no PROMPT, or for -, it reads standard input.

    \b
    Examples:
      jackline ask "Fix the failing test"
      git diff | jackline ask --session review "Review this:" -

    Exit status: 0 complete; 1 error or timeout; 2 wrong use; 3 a limit was reached;
    4 it waits for a person and there is no terminal; 5 outcome unknown; 130 aborted.
    """
    if key and not (key.isascii() and len(key) <= _MAX_KEY_LENGTH):  # before a session is made for it
        raise click.UsageError(f"a key is at most {_MAX_KEY_LENGTH} ASCII characters")
    schema = None if output_schema is None else read_schema(output_schema)
    text = read_prompt(words)
    terminal = Terminal.find(stdin_used=uses_stdin(words))
    settings = {name: value for name, value in settings.items() if value is not None}
    if tools:
        try:
            settings["tools"] = read_tool_names(tools)
        except ValueError as error:
            raise click.UsageError(f"--tools or JACKLINE_TOOLS: {error}") from None
    workspace = None if server else current_folder()
    # A repeat with the same key must find the same session.
    keyed_id = "key-" + hashlib.sha256(key.encode()).hexdigest()[:16] if key else None
    key = key or secrets.token_hex(8)

    async def ask(client: jackline.Client) -> Exit:
        if server is None:
            warn_of_older_settings()
        wanted = session_id or (client.access.session_id if client.access else None) or keyed_id
        with telling_resolutions(client, "setting up the session"):
            session = await open_or_create(client, wanted, workspace, settings)
        follower = Follower(client, session, server, terminal, as_json, timeout, typed=schema is not None)

        async def send() -> jackline.Run:
            try:
                with telling_resolutions(client, "the prompt"):
                    run = await session.prompt(text, key=key, output=schema)
            except (jackline.ServerError, ValueError):
                if wanted is None:  # nobody knows of it, and it is empty
                    with suppress(jackline.JacklineError):
                        await client.remove_session(session.id)
                raise
            if wanted is None and not (detach or as_json):
                note(f"To go on later: --session {shlex.quote(session.id)}")
            return run

        try:
            return await follower.detach(await send()) if detach else await follower.follow(send)
        except (jackline.OutcomeUnknown, Failure) as error:
            if isinstance(error, Failure) and error.exit_code != Exit.UNKNOWN:
                raise
            again = shlex.join([f"--session={session.id}", f"--key={key}"])
            raise Failure(f"{error}\nRepeat the command with {again}: it cannot run twice.", Exit.UNKNOWN) from None

    talk(server, ask, timeout, approve=settings.get("approve"))


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Failure("the current folder no longer exists. Change to one that does.") from None


async def open_or_create(
    client: jackline.Client, session_id: str | None, workspace: str | None, settings: dict[str, Any]
) -> jackline.Session:
    session = await _open(client, session_id)
    if session is None:
        try:
            return await client.create_session(session_id, workspace=workspace, **settings)
        except jackline.ServerError:
            if (session := await _open(client, session_id)) is None:  # else another command was first
                raise
    if settings:
        await session.configure(**settings)
    return session


async def _open(client: jackline.Client, session_id: str | None) -> jackline.Session | None:
    try:
        return None if session_id is None else await client.session(session_id)
    except jackline.ServerError as error:
        if error.code != "session_not_found":
            raise
        return None
