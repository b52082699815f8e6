import hashlib
import secrets
import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

import jackline

from .._connecting import NAME, server_option, talk, telling_resolutions, timeout_option
from .._display.questions import Terminal
from .._exits import Exit, Failure
from .._follow import Follower, first_of
from .._prompt import image_option, read_images, read_prompt, read_schema, uses_stdin
from .._prompter import Prompter, variables_to_lend
from .._session_options import SessionCommand, current_folder, open_or_create, read_choices, session_options
from .._terminal import note

_MAX_KEY_LENGTH = 200
_REPLAY = "This is a replay: that key already has a run, which is shown again. To try anew, give another --key."


@click.command(cls=SessionCommand)
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@server_option
@click.option("--session", "session_id", metavar="ID", type=NAME, help="Go on in this session, or create it.")
@click.option("--key", metavar="KEY", type=NAME, help="The same command with the same key runs only once.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object at the end, in place of the answer.")
@click.option("--detach", is_flag=True, help="Print the session's id once the prompt is stored, and leave.")
@click.option("--unattended", is_flag=True, help="Never wait for a person, and abort the run on SIGTERM.")
@image_option
@click.option(
    "--output-schema",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Print a result that fits this JSON Schema.",
)
@timeout_option
@session_options()
def command(
    words: tuple[str, ...],
    server: str | None,
    session_id: str | None,
    key: str | None,
    as_json: bool,
    detach: bool,
    unattended: bool,
    image_files: tuple[Path, ...],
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
      jackline ask --unattended --approve all --max-cost 2 --json "Update the changelog"

    Exit status: 0 complete; 1 error or timeout; 2 wrong use; 3 a limit was reached;
    4 it waits for a person and there is no terminal; 5 outcome unknown; 130 aborted.
    """
    if key and not (key.isascii() and len(key) <= _MAX_KEY_LENGTH):  # before a session is made for it
        raise click.UsageError(f"a key is at most {_MAX_KEY_LENGTH} ASCII characters")
    if unattended and detach:
        raise click.UsageError("--unattended stays to decline what the run asks, so it cannot go with --detach")
    images = read_images(image_files)
    schema = None if output_schema is None else read_schema(output_schema)
    text = read_prompt(words, may_be_empty=bool(images))
    terminal = None if unattended else Terminal.find(stdin_used=uses_stdin(words))
    choices = read_choices(settings, server)
    workspace = None if server else current_folder()
    # A repeat with the same key must find the same session.
    keyed_id = "key-" + hashlib.sha256(key.encode()).hexdigest()[:16] if key else None
    key = key or secrets.token_hex(8)

    async def ask(client: jackline.Client) -> Exit:
        wanted = session_id or (client.access.session_id if client.access else None) or keyed_id
        with telling_resolutions(client, "setting up the session"):
            session = await open_or_create(client, wanted, workspace, choices)
        follower = Follower(
            client, session, server, terminal, as_json, timeout, typed=schema is not None, unattended=unattended
        )
        prompter = Prompter(client, session, await variables_to_lend(client, server))

        async def send() -> jackline.Run:
            try:
                with telling_resolutions(client, "the prompt"):
                    run = await prompter.prompt(text, images, key=key, output=schema)
            except (jackline.ServerError, ValueError):
                if wanted is None:  # nobody knows of it, and it is empty
                    with suppress(jackline.JacklineError):
                        await client.remove_session(session.id)
                raise
            if keyed_id and await prompter.was_replayed():
                follower.replayed = True
                note(_REPLAY)
                await prompter.lend_again()
            if wanted is None and not (detach or as_json):
                note(f"To go on later: --session {shlex.quote(session.id)}")
            return run

        try:
            return (
                await follower.detach(await send())
                if detach
                else await first_of(partial(follower.follow, send), prompter.keep_lending)
            )
        except (jackline.OutcomeUnknown, Failure) as error:
            if isinstance(error, Failure) and error.exit_code != Exit.UNKNOWN:
                raise
            again = shlex.join([f"--session={session.id}", f"--key={key}"])
            raise Failure(f"{error}\nRepeat the command with {again}: it cannot run twice.", Exit.UNKNOWN) from None

    talk(server, ask, timeout, approve=choices.approve, uses_model=True)
