import click

import jackline

from .._changes import chosen_run, state_of, why_no_run
from .._connecting import NAME, command_line, server_option, talk, telling_resolutions, timeout_option
from .._exits import Exit, Failure
from .._terminal import note, one_line


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@server_option
@click.option("--run", "run_id", metavar="ID", type=NAME, help="This run (default: the last that changed files).")
@click.option("--key", type=NAME, help="An idempotency key: with it, a repeat of this command undoes nothing more.")
@timeout_option
def command(session_id: str, server: str | None, run_id: str | None, key: str | None, timeout: float) -> None:
    """Take back what a run changed in its workspace. If one of those files has changed since, nothing is touched.

    An undo is a run too, so a second undo brings the changes back.

    \b
    Example:
      jackline undo review
    """
    if key and not run_id:
        raise click.UsageError("--key needs --run, since the last run is another one after an undo")

    async def undo(client: jackline.Client) -> Exit:
        session = await client.session(session_id)
        if (run := await chosen_run(session, run_id)) is None:
            raise Failure(why_no_run(await state_of(session)))
        with telling_resolutions(client, "the undo"):
            done = await run.undo(key=key)
        for change in await done.changes(diffs=False):
            print(f"{change.kind:8}  {one_line(change.path, 4096)}")
        note(f"Run {run.id} is undone. To take that back: {command_line('undo', server, session_id, run=done.id)}")
        return Exit.COMPLETE

    talk(server, undo, timeout)
