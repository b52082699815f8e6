import sys

import click

import jackline

from .._changes import NO_CHANGES, chosen_run, not_in_patch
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
        run = await chosen_run(await client.session(session_id), run_id)
        if run is None or not (changes := await run.changes()):
            note(NO_CHANGES if run is None else "That run changed no file.")
            return Exit.COMPLETE
        for change in changes:
            patch = change.diff or ""
            sys.stdout.buffer.write((printable(patch) if sys.stdout.isatty() else patch).encode())
        sys.stdout.buffer.flush()
        for line in not_in_patch(changes):
            note(line)
        return Exit.COMPLETE

    talk(server, diff, timeout)
