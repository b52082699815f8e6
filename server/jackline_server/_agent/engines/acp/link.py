"""An agent's process, and JSON-RPC over its stdio. It is read only during a turn, so an idle one needs no task."""

import json
import secrets
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

import msgspec
import trio

from jackline_protocol._text import clean_text

from ...tools.processes import unattended
from ...tools.reaper import end_marked
from ...tools.workspace import Workspace
from ..turn import EngineError

_MAX_LINE = 32 * 1024 * 1024
_METHOD_NOT_FOUND, _AUTH_REQUIRED = -32601, -32000


class RpcError(msgspec.Struct):
    code: int = 0
    message: str = ""
    data: Any = None


class RpcMessage(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    error: RpcError | None = None


class Refused(EngineError):
    """The agent answered a request with an error, and can take further requests."""


def _decode(line: bytearray) -> RpcMessage:
    try:
        return msgspec.json.decode(line, type=RpcMessage)
    except ValueError:  # JavaScript leaves half of an emoji where it cuts a text short
        mended = clean_text(json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False))
        return msgspec.json.decode(mended, type=RpcMessage)


class AgentLink:
    def __init__(self, process: trio.Process, mark: str, log: Path) -> None:
        assert process.stdin is not None and process.stdout is not None
        self.process = process
        self._input, self._output = process.stdin, process.stdout
        self._mark = mark
        self._log = log
        self._buffer = bytearray()
        self._searched = 0
        self._last_id = 0

    @classmethod
    async def start(
        cls, command: list[str], workspace: Workspace, server_mark: str, environment: dict[str, str]
    ) -> "AgentLink":
        log = workspace.output_folder / "stderr.log"
        mark = f"{server_mark}:agent-{secrets.token_hex(6)}"
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("wb") as stderr:
                process = await workspace.program(command, mark, unattended(environment)).start(
                    stdin=PIPE, stdout=PIPE, stderr=stderr
                )
        except OSError as error:
            raise EngineError(f"The agent could not be started: {error}. Check the server's --agent.") from None
        return cls(process, mark, log)

    async def send(self, **message: Any) -> None:
        with suppress(trio.BrokenResourceError):  # the next read says that it is gone
            await self._input.send_all(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")

    async def begin(self, method: str, params: dict[str, Any]) -> None:
        self._last_id += 1
        await self.send(id=self._last_id, method=method, params=params)

    def result(self, message: RpcMessage) -> dict[str, Any] | None:
        """Returns the result if `message` answers the latest request, or else None. An error raises `Refused`."""
        if message.method is not None or message.id != self._last_id:
            return None
        if (fault := message.error) is not None:
            detail = "" if fault.data is None else f" ({msgspec.json.encode(fault.data).decode()[:1000]})"
            advice = " Sign in by running the agent yourself, as the server's user." * (fault.code == _AUTH_REQUIRED)
            raise Refused(f"The agent says: {fault.message[:1000]}{detail}.{advice}")
        return message.result or {}

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Send a request and return its result. Updates that come meanwhile, such as a replay, are dropped."""
        await self.begin(method, params)
        while (result := self.result(message := await self.receive())) is None:
            await self.decline(message)
        return result

    async def decline(self, message: RpcMessage) -> None:
        if message.method is not None and message.id is not None:
            await self.send(id=message.id, error={"code": _METHOD_NOT_FOUND, "message": "Method not found"})

    async def receive(self) -> RpcMessage:
        while True:
            await trio.lowlevel.checkpoint()
            if (end := self._buffer.find(b"\n", self._searched)) >= 0:
                line, self._searched = self._buffer[:end], 0
                del self._buffer[: end + 1]
                with suppress(ValueError, RecursionError):  # some agents print banners
                    return _decode(line)
            elif len(self._buffer) > _MAX_LINE:
                raise EngineError(f"The agent sent a message of over {_MAX_LINE:,} bytes.")
            else:
                self._searched = len(self._buffer)
                await self._fill()

    async def _fill(self) -> None:
        while True:
            with trio.move_on_after(1):  # a child of a dead agent may hold the pipe open
                if not (chunk := await self._output.receive_some()):
                    break
                self._buffer += chunk
                return
            if self.process.poll() is not None:
                break
        with trio.move_on_after(1):
            await self.process.wait()
        raise EngineError(
            f"The agent ended (exit status {self.process.returncode}). The next prompt starts it again. "
            f"Its stderr is in {self._log} on the server."
        )

    async def aclose(self) -> None:
        """End the agent, and whatever its tools left running."""
        with trio.CancelScope(shield=True):
            await self._input.aclose()
            await end_marked({self._mark})
            await self._output.aclose()
            self.process.poll()  # reaps it
