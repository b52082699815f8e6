import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

import anyio
import click

import jackline
from jackline import events
from jackline_testing import Relay

from .._exits import Failure
from .._local.background import spawn_server
from .._terminal import printable

_PROMPT = "mean.py gives the wrong answer. Fix it, and release the fix."
_BROKEN = "def mean(values):\n    return sum(values) / (len(values) + 1)\n\n\nprint(mean([2, 4, 6]))\n"
_EDIT = {"path": "mean.py", "oldText": "(len(values) + 1)", "newText": "len(values)"}
_RUN = {"command": f"{shlex.quote(sys.executable)} mean.py"}
_RELEASE = {"command": "echo 1.0.1 >> released.txt; echo Uploading; sleep 30"}
_TURNS: list[dict[str, object]] = [
    {"text": "I will read the file first.", "toolCalls": [{"name": "read", "arguments": {"path": "mean.py"}}]},
    {"text": "It divides by one too many.", "toolCalls": [{"name": "edit", "arguments": _EDIT}]},
    {"text": "Now I will run it.", "toolCalls": [{"name": "bash", "arguments": _RUN}]},
    {"text": "That is right, so I will release it.", "toolCalls": [{"name": "bash", "arguments": _RELEASE}]},
    {"text": "The mean of 2, 4 and 6 is now 4.0, and the fix is released as 1.0.1."},
]


@click.command()
def command() -> None:
    """Watch a prompt survive a cut link and a killed server. It needs no key or network, and leaves nothing behind.

    The server, the store, the tools, the cut and the kill are real. The model is scripted.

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
        start = partial(spawn_server, socket, flags, folder / "server.log", environ)
        server = start()

        def kill_and_restart() -> None:
            nonlocal server
            server.kill()
            server.wait()
            _say(f"kill -9 {server.pid}")
            server = start()
            _say(f"Process {server.pid} starts on the same store. The client reconnects by itself.")

        try:
            _say(f"Process {server.pid}. Its tools are real. Its model is scripted: no real model answers.")
            anyio.run(_story, str(socket), file.parent, kill_and_restart, backend="trio")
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


async def _story(url: str, workspace: Path, kill_and_restart: Callable[[], None]) -> None:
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
        released = workspace / "released.txt"
        async for event in _narrated(run):
            if isinstance(event, events.ToolOutput) and "Uploading" in event.text:
                _step("5. Kill the server in the middle of that command")
                await anyio.to_thread.run_sync(kill_and_restart)
            elif isinstance(event, events.Question) and event.open:
                _step("6. Running the command again could release twice, so the run asks")
                for line in filter(str.strip, event.text.splitlines()):
                    _say(line)
                _say(f"released.txt holds {released.read_text().strip()}, so we answer: done.")
                await session.answer(event.question_id, "done")
        result = await run.wait()

        _step("7. Check the session's journal and the files")
        kinds = [entry["type"] for entry in (await session.history(whole=True)).entries]
        counts = {
            "Prompts": kinds.count("user"),
            "Runs": kinds.count("run_start"),
            "Verdicts": kinds.count("answer"),
            "Fixes": (workspace / "mean.py").read_text().count("/ len(values)"),
            "Releases": len(released.read_text().splitlines()) if released.exists() else 0,
        }
        _say(" ".join(f"{name}: {count}." for name, count in counts.items()) + f" Stop reason: {result.stop_reason}.")
        if set(counts.values()) != {1} or result.stop_reason != "complete":
            raise Failure(f"the demo did not go as it should. {result.error or ''}")
        _say("The link was cut and the server was killed. Nothing was lost, and nothing ran twice.")


async def _narrated(run: jackline.Run) -> AsyncIterator[events.Event]:
    speaking = False
    async for event in run.events():
        if isinstance(event, events.Text):
            click.echo(("" if speaking else "   ") + printable(event.text), nl=False)
        elif speaking:
            click.echo()
        speaking = isinstance(event, events.Text)
        if isinstance(event, events.ToolStarted):
            _say(f"> {event.tool}: {event.arguments.get('path') or event.arguments.get('command')}")
        elif isinstance(event, events.ToolFinished):
            for line in filter(str.strip, (event.diff or event.text).splitlines()):
                click.secho(f"     {printable(line)}", fg={"+": "green", "-": "red"}.get(line[0]))
        yield event


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _say(text: str) -> None:
    click.echo(f"   {printable(text)}")
