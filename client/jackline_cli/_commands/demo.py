import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import anyio
import click

import jackline
from jackline import events
from jackline_testing import Relay

from .._exits import Failure
from .._local.background import spawn_server
from .._terminal import printable

_PROMPT = "mean.py gives the wrong answer. Fix it."
_BROKEN = "def mean(values):\n    return sum(values) / (len(values) + 1)\n\n\nprint(mean([2, 4, 6]))\n"
_EDIT = {"path": "mean.py", "oldText": "(len(values) + 1)", "newText": "len(values)"}
_RUN = {"command": f"{shlex.quote(sys.executable)} mean.py"}
_TURNS: list[dict[str, object]] = [
    {"text": "I will read the file first.", "toolCalls": [{"name": "read", "arguments": {"path": "mean.py"}}]},
    {"text": "It divides by one too many.", "toolCalls": [{"name": "edit", "arguments": _EDIT}]},
    {"text": "Now I will run it.", "toolCalls": [{"name": "bash", "arguments": _RUN}]},
    {"text": "Fixed: the mean of 2, 4 and 6 is now 4.0."},
]


@click.command()
def command() -> None:
    """Watch a prompt survive a cut link. It needs no key or network, and leaves nothing behind.

    The server, the store, the tools and the cut are real. The model is scripted.

    \b
    Example:
      jackline demo
    """
    # Not the user's temporary folder, which can be too deep for a socket's path.
    with tempfile.TemporaryDirectory(prefix="jackline-demo-", dir="/tmp") as name:
        folder = Path(name)
        file, socket, script = folder / "work/mean.py", folder / "server.sock", folder / "script.json"
        file.parent.mkdir()
        file.write_text(_BROKEN)
        script.write_text(json.dumps([turn | {"delay": 0.04} for turn in _TURNS]))
        flags = ["--data", str(folder / "data"), "--workspace", str(file.parent), "--config", os.devnull]
        flags += ["--model", f"script:{script}", "--approve", "all"]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("JACKLINE_")}

        _step("1. Start a server on a temporary store")
        server = spawn_server(socket, flags, folder / "server.log", environ)
        try:
            _say(f"Process {server.pid}. Its tools are real. Its model is scripted: no real model answers.")
            anyio.run(_story, str(socket), file, backend="trio")
        except jackline.JacklineError as error:
            raise Failure(str(error)) from None
        finally:
            server.kill()
            server.wait()
    click.echo(f'\nWith a real model: export OPENAI_API_KEY=...; {_own_name()} ask "What does this project do?"')


def _own_name() -> str:
    """After `make demo`, the command is not on the PATH."""
    script = Path(sys.executable).with_name("jackline")
    if shutil.which("jackline") or not script.exists():
        return "jackline"
    return shlex.quote(str(script))


async def _story(url: str, file: Path) -> None:
    async with Relay(url) as relay, jackline.connect(relay.url) as client:
        session = await client.create_session()

        _step("2. Send a prompt, and cut the link before the reply comes")
        _say(f'"{_PROMPT}"')
        relay.lose_reply("prompt")
        try:
            await session.prompt(_PROMPT)
        except jackline.OutcomeUnknown as lost:
            _say(f"The client says: outcome unknown ({lost.reason}). Sending it again could run it twice.")
            _step("3. Reconnect, and ask the server what became of that request")
            receipt = await lost.resolve()
        else:
            raise Failure("the link was not cut")
        _say(f"The receipt says: {receipt.status}. So the prompt is not sent again.")

        _step("4. Follow the run, which went on without us (scripted model)")
        run = session.run(receipt.result["runId"])
        await _narrate(run)
        result = await run.wait()

        _step("5. Check the session's journal and the file")
        kinds = [entry["type"] for entry in (await session.history(whole=True)).entries]
        prompts, runs, changed = kinds.count("user"), kinds.count("run_start"), file.read_text() != _BROKEN
        _say(f"Prompts: {prompts}. Runs: {runs}. Stop reason: {result.stop_reason}. mean.py changed: {changed}.")
        if (prompts, runs, result.stop_reason, changed) != (1, 1, "complete", True):
            raise Failure(f"the demo did not go as it should. {result.error or ''}")
        _say("The link was cut, and the prompt ran once.")


async def _narrate(run: jackline.Run) -> None:
    speaking = False
    async for event in run.events():
        if isinstance(event, events.Text):
            click.echo(("" if speaking else "   ") + printable(event.text), nl=False)
        elif speaking:
            click.echo()
        speaking = isinstance(event, events.Text)
        if isinstance(event, events.ToolFinished):
            _say(f"> {event.tool}")
            for line in filter(str.strip, (event.diff or event.text).splitlines()):
                click.secho(f"     {printable(line)}", fg={"+": "green", "-": "red"}.get(line[0]))


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _say(text: str) -> None:
    click.echo(f"   {printable(text)}")
