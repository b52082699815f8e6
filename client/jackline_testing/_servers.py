"""A real server for a test, with its socket, store and workspace in one folder."""

import json
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import trio

from jackline_server import Server, Settings

Script = Sequence[Mapping[str, Any]]


def prepare(folder: Path, script: Script | None) -> str | None:
    """Make the workspace and save the script. Returns the `model` setting that plays it."""
    (folder / "work").mkdir(exist_ok=True)
    if script is None:
        return None
    (folder / "script.json").write_text(json.dumps(script))
    return f"script:{folder / 'script.json'}"


def server_in(folder: Path, script: Script | None, **options: Any) -> Server:
    parts = {name: options.pop(name) for name in ("tools", "services", "hooks", "engine") if name in options}
    if any(isinstance(each, str) for each in parts.get("tools", ())):  # then it is also the setting
        options["tools"] = [each if isinstance(each, str) else each.name for each in parts["tools"]]
        parts["tools"] = [each for each in parts["tools"] if not isinstance(each, str)]
    defaults: dict[str, Any] = {
        "listen": [str(folder / "s.sock")],
        "data": str(folder / "data"),
        "workspace": str(folder / "work"),
        "model": prepare(folder, script),
    }
    return Server(Settings(**defaults | options), **parts)


@asynccontextmanager
async def running(server: Server) -> AsyncIterator[trio.Event]:
    """Gives an event that is set if the server stops. Leaving the block cancels it, which to the store is a crash."""
    ended = trio.Event()

    async def run(task_status: trio.TaskStatus[None]) -> None:
        await server.run(task_status=task_status)
        ended.set()

    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(run)
            yield ended
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) == 1:
            raise group.exceptions[0] from None
        raise


@contextmanager
def _on_a_thread(server: Server) -> Iterator[None]:
    # Not a portal of anyio's: trio refuses its calls from a thread that runs trio too, as a test's may.
    token: Future[Any] = Future()
    started: Future[Any] = Future()
    scope = trio.CancelScope()

    async def serve() -> None:
        token.set_result(trio.lowlevel.current_trio_token())
        with scope:
            async with running(server):
                started.set_result(None)
                await trio.sleep_forever()

    with ThreadPoolExecutor(1, "jackline-server") as thread:
        ended = thread.submit(trio.run, serve)
        try:
            wait((started, ended), return_when=FIRST_COMPLETED)
            if started.done():
                yield
        finally:
            if token.done() or not ended.done():
                with suppress(trio.RunFinishedError):
                    token.result().run_sync_soon(scope.cancel)
            ended.result()


class ServerThread:
    """A server on a thread of its own, so that blocking, asyncio and trio code can all use it.

        with ServerThread([{"text": "Hello"}]) as server, jackline.sync.connect(server.url) as client: ...

    `script` is the scripted model's turns. `options` are fields of `Settings`, or the keywords of `Server`.
    """

    url: str
    workspace: Path

    def __init__(self, script: Script | None = None, **options: Any) -> None:
        if script is not None and (isinstance(script, str) or not isinstance(script, Sequence)):
            raise TypeError('the script is a list of turns, such as [{"text": "Hello"}]. Give settings as keywords.')
        self._script = [{"text": "This answer is scripted.", "repeat": True}] if script is None else script
        self._options = options
        self._life = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Not the user's temporary folder, which can be too deep for a socket's path.
            name = stack.enter_context(tempfile.TemporaryDirectory(prefix="jackline-test-", dir="/tmp"))
            self._folder = Path(name).resolve()
            self.workspace = Path(self._options.get("workspace", self._folder / "work"))
            stack.callback(self.crash)
            self.restart()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def crash(self) -> None:
        """End the server at once, with no grace for its runs or clients. Its store stays."""
        self._life.close()

    def restart(self) -> None:
        """Crash the server if it is running, and start one with the same store and address."""
        self.crash()
        server = server_in(self._folder, self._script, **self._options)
        self._life.enter_context(_on_a_thread(server))
        self.url = server.urls[0]
