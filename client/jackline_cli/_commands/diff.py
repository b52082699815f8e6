import sys

import click

import jackline

from .._changes import chosen_run, not_in_patch, state_of, unfinished_step, why_no_run
from .._connecting import NAME, server_option, talk, timeout_option
from .._exits import Exit
from .._terminal import note, printable


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@server_option
@click.option("--run", "run_id", metavar="ID", type=NAME, help="This run (default: the last that changed files).")
@timeout_option
def command(session_id: str, server: str | None, run_id: str | None, timeout: float) -> None:
    """Print what a run changed in its workspace, as a patch that git apply takes.

    \b
    Example:
      jackline diff review > review.patch
    """

    async def diff(client: jackline.Client) -> Exit:
        state = await state_of(session := await client.session(session_id))
        if (run := await chosen_run(session, run_id)) is None:
            note(why_no_run(state))
            return Exit.COMPLETE
        if not (changes := await run.changes()):
            note("That run changed no file.")
        for change in changes:
            patch = change.diff or ""
            sys.stdout.buffer.write((printable(patch) if sys.stdout.isatty() else patch).encode())
        sys.stdout.buffer.flush()
        for line in (*not_in_patch(changes), *unfinished_step(state, run_id)):
            note(line)
        return Exit.COMPLETE

    talk(server, diff, timeout)
