import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

import click

import jackline
from jackline_journal import read_entries
from jackline_journal._recording import Recorder
from jackline_journal._trace import shared_length
from jackline_server import StartError

from .._connecting import NAME, command_line, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._journal import pages
from .._replaying import Layers, replay
from .._terminal import note, one_line, print_json

_SHOWN = 10  # differences in a run
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_ANY_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@server_option
@click.option("--run", "run_id", metavar="ID", type=NAME, help="Only this run.  [default: all]")
@click.option("--steps", metavar="N", type=click.IntRange(1), help="Stop after step N of the trace.")
@click.option("--print-script", "script", is_flag=True, help="Only print the script, for --model script:FILE.")
@click.option("--live", metavar="DIR", type=_FOLDER, help="Really run the tools, in a copy of DIR. Not a sandbox.")
@click.option("--model", metavar="PROVIDER:NAME", type=NAME, help="Ask this model instead of playing the answers.")
@click.option("--base-url", metavar="URL", type=NAME, help="The address of that model's API.")
@click.option("--allow-new", is_flag=True, help="With --live and --model, run changes that were not recorded.")
@click.option("--keep", metavar="DIR", type=_ANY_FOLDER, help="Keep the replay's store and workspace here.")
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
@timeout_option
def command(
    session_id: str,
    server: str | None,
    run_id: str | None,
    steps: int | None,
    script: bool,
    keep: Path | None,
    as_json: bool,
    timeout: float,
    **real: Any,
) -> None:
    """Play a recorded session again on a private server, and say where it differs. The session is only read.

    Answers and tool results are the recorded ones, unless --model or --live makes that layer real.
    The status is 1 if anything differs.

    \b
    Examples:
      jackline replay review --live .
      jackline replay review --steps 12 --print-script > script.jsonl
    """
    layers = Layers(**real)
    if script and (layers.live or layers.model or keep):
        raise click.UsageError("--print-script plays nothing, so --live, --model and --keep do not go with it")
    if layers.base_url and not layers.model:
        raise click.UsageError("--base-url goes with --model")
    if keep:
        keep.mkdir(parents=True, exist_ok=True)

    async def play(client: jackline.Client) -> Exit:
        session = await client.session(session_id)
        recorder = Recorder(run_id=run_id, steps=steps)
        async for page in pages(session):
            recorder.feed(read_entries(page))
        if not (turns := recorder.script()):
            trace = command_line("trace", server, session_id)
            raise Failure(f"there is no model call to replay there. `{trace}` lists the session's runs and steps.")
        if script:
            for turn in turns:
                print_json(turn)
            return Exit.COMPLETE
        async with await session.transcript() as transcript:
            settings = dict(transcript.value["settings"])
        # Not the user's temporary folder, which can be too deep for a socket's path.
        folder = Path(tempfile.mkdtemp(prefix="jackline-replay-", dir="/tmp")).resolve()
        try:
            runs = await replay(recorder, settings, layers, folder)
            kept = keep and _move_into(keep, folder)
        except StartError as error:
            raise Failure(str(error), Exit.WRONG_USE) from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        same = not any(run["differences"] for run in runs)
        if as_json:
            scripted = (layers.model or "script:").startswith("script:")
            how = {"scripted": scripted, "liveTools": bool(layers.live), "folder": kept}
            print_json(how | {"same": same, "runs": runs})
        else:
            _print(runs, layers)
        if kept:
            note(f"Kept as the session `replay`: jackline serve --data {shlex.quote(f'{kept}/data')}")
        return Exit.COMPLETE if same else Exit.ERROR

    talk(server, play, timeout)


def _move_into(parent: Path, folder: Path) -> str:
    kept = tempfile.mkdtemp(prefix="replay-", dir=parent.absolute())
    for part in ("data", "work"):
        shutil.move(folder / part, kept)
    return kept


def _print(runs: list[dict[str, Any]], layers: Layers) -> None:
    tools = f"live, in a copy of {layers.live}" if layers.live else "recorded results"
    print(one_line(f"Model: {layers.model or 'scripted, from the recording'}. Tools: {tools}."))
    for run in runs:
        counts = f"turns {run['turns']}, tool calls {run['toolCalls']}"
        recorded = run["recordedStopReason"] or "not ended by then"
        print(one_line(f"Run {run['runId']}: {run['stopReason']} (recorded: {recorded}); {counts}."))
        if run["error"]:
            print(f"  {one_line(run['error'], 400)}")
        for difference in run["differences"][:_SHOWN]:
            was, now = difference["recorded"], difference["replayed"]
            start = max(0, shared_length(was, now) - 40)
            where = f"Step {difference['step']} differs" if difference["step"] else "Differs"
            print(f"  {where}: {one_line(difference['what'])}")
            for side, text in (("recorded", was), ("replayed", now)):
                print(f"    {side}: {'...' * bool(start)}{one_line(text[start:]) or '(nothing)'}")
        if (more := len(run["differences"]) - _SHOWN) > 0:
            print(f"  And {more} more; --json lists them all.")
        elif not run["differences"]:
            print("  No difference.")
