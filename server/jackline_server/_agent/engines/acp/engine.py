"""The engine behind `--agent`: one process of the agent for each session, kept between runs."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import trio

from jackline_journal.entries import StopReason

from ...tools.processes import vendor_variables
from ...tools.workspace import Workspace
from ..turn import EngineError, Turn
from .link import AgentLink, Refused, RpcMessage
from .updates import Updates

_VERSION = 1
_MAX_IDLE = 8
_START_PATIENCE = 120.0  # seconds; `npx` may have to fetch the agent
_CANCEL_PATIENCE = 3.0
_PENDING_PATIENCE = 0.5
_PERMISSION = "session/request_permission"
_CANCELLED = {"outcome": {"outcome": "cancelled"}}
_STOPS: dict[str, StopReason] = {
    "end_turn": "complete",
    "max_tokens": "length",
    "max_turn_requests": "max_turns",
    "refusal": "blocked",
    "cancelled": "aborted",
}


# A shell changes the last four as it goes, which is no reason to start the agent again.
_NOT_PASSED = re.compile(r"JACKLINE_.*|_|PWD|OLDPWD|SHLVL")


class _Capabilities(msgspec.Struct, rename="camel"):
    load_session: bool | None = None
    prompt_capabilities: dict[str, Any] | None = None
    session_capabilities: dict[str, Any] | None = None


@dataclass
class _RunningAgent:
    link: AgentLink
    place: list[str]  # the session and workspace that it serves
    environment: dict[str, str] = field(repr=False)
    session_id: str = ""
    takes_images: bool = False
    in_order: bool = False  # no request or half-written message is outstanding
    asking: RpcMessage | None = None


class AcpEngine:
    """Runs turns on an outside agent. The constructor raises `ValueError` for a command that cannot work."""

    def __init__(self, command: str, server_mark: Callable[[], str]) -> None:
        try:
            program, *arguments = shlex.split(command)
        except ValueError:
            raise ValueError('agent must be a command with its quotes closed, such as "gemini --acp"') from None
        if (found := shutil.which(os.path.expanduser(program))) is None:
            raise ValueError(f"agent: the program {program} was not found; install it, or give its whole path")
        self.__name__ = os.path.basename(program)
        self._command = [os.path.abspath(found), *arguments]
        self._server_mark = server_mark
        self._idle: dict[str, _RunningAgent] = {}  # the longest idle first

    async def __call__(self, turn: Turn) -> StopReason:
        environment = await _environment(turn)
        agent = self._idle.pop(turn.session_id, None)
        try:
            if agent is not None and not (_still_serves(agent, turn) and agent.environment == environment):
                await agent.link.aclose()
                agent = None
            if agent is None:
                workspace = Workspace(turn.workspace, turn.folder)
                link = await AgentLink.start(self._command, workspace, self._server_mark(), environment)
                agent = _RunningAgent(link, _place(turn), environment)
                with trio.fail_after(_START_PATIENCE):
                    await _open(agent, turn)
            return await _prompt(agent, turn)
        except trio.TooSlowError:
            raise EngineError("The agent did not answer as it started. Does --agent have its flag for ACP?") from None
        except msgspec.ValidationError as error:
            raise EngineError(f"The agent sent a message that is not ACP: {error}") from None
        finally:
            if agent is not None and agent.in_order:
                self._idle[turn.session_id] = agent
                agent = self._idle.pop(next(iter(self._idle))) if len(self._idle) > _MAX_IDLE else None
            if agent is not None:
                await agent.link.aclose()

    async def forget(self, session_id: str) -> None:
        """End the session's idle agent, which is out of date because the session went on elsewhere."""
        if (agent := self._idle.pop(session_id, None)) is not None:
            await agent.link.aclose()

    async def aclose(self) -> None:
        async with trio.open_nursery() as nursery:
            while self._idle:
                nursery.start_soon(self._idle.popitem()[1].link.aclose)


async def _environment(turn: Turn) -> dict[str, str]:
    """With the keys for models, which an agent needs as the built-in one does."""
    found = await turn._work.loans.environment()  # noqa: SLF001
    variables = found.variables if found.is_lent else vendor_variables() | dict(found.variables)
    return {name: value for name, value in variables.items() if not _NOT_PASSED.fullmatch(name)}


def _place(turn: Turn) -> list[str]:
    return [turn.session_id, str(turn.workspace)]


def _saved(turn: Turn) -> str | None:
    """Returns the id of the agent's own session, unless it was saved for another session, as in a fork's folder."""
    with suppress(OSError, ValueError):
        *place, session_id = msgspec.json.decode((turn.folder / "acp.json").read_bytes(), type=list[str])
        return session_id if place == _place(turn) else None
    return None


def _still_serves(agent: _RunningAgent, turn: Turn) -> bool:
    return agent.link.process.poll() is None and _saved(turn) == agent.session_id


async def _open(agent: _RunningAgent, turn: Turn) -> None:
    hello = await agent.link.request("initialize", {"protocolVersion": _VERSION, "clientCapabilities": {}})
    if (version := hello.get("protocolVersion")) != _VERSION:
        raise EngineError(f"The agent speaks version {str(version)[:20]} of ACP, and this server version {_VERSION}.")
    able = msgspec.convert(hello.get("agentCapabilities") or {}, _Capabilities)
    agent.takes_images = bool((able.prompt_capabilities or {}).get("image"))
    resumes = (able.session_capabilities or {}).get("resume") is not None
    where = {"cwd": str(turn.workspace), "mcpServers": []}
    why = "It has no session of its own for this one."
    if (saved := _saved(turn)) is not None:
        why = "It cannot load a session."
        if able.load_session or resumes:
            try:
                method = "session/load" if able.load_session else "session/resume"
                await agent.link.request(method, {"sessionId": saved, **where})
            except Refused as refusal:
                why = f"Its session could not be loaded. {refusal}"
            else:
                agent.session_id = saved
                return await turn.note("The agent was started again, and loaded its session as it had last saved it.")
    agent.session_id = msgspec.convert((await agent.link.request("session/new", where)).get("sessionId"), str)
    if turn.interrupted or await turn.history():
        await turn.note(f"The agent starts afresh, and remembers nothing above this message. {why}")
    await trio.Path(turn.folder / "acp.json").write_bytes(msgspec.json.encode([*agent.place, agent.session_id]))


async def _prompt(agent: _RunningAgent, turn: Turn) -> StopReason:
    text = turn.text
    if turn.interrupted:
        text = f"{turn.interrupted} Check what is already done, and go on with this request:\n\n{text}"
    blocks = [{"type": "text", "text": text}]
    if agent.takes_images:
        blocks += [{"type": "image", "data": image.data, "mimeType": image.mime_type} for image in turn.images]
    elif turn.images:
        await turn.note("This agent takes no images, so it got only the text.")
    agent.in_order = False
    await agent.link.begin("session/prompt", {"sessionId": agent.session_id, "prompt": blocks})
    updates = Updates(turn)
    try:
        result = await _follow(agent, updates)
        await updates.presume_started()
    except EngineError as error:
        agent.in_order = isinstance(error, Refused)
        await updates.presume_started()
        raise
    except trio.Cancelled:
        with trio.move_on_after(_CANCEL_PATIENCE, shield=True), suppress(EngineError):
            await _cancel(agent)
        raise
    agent.in_order = True
    if (reason := str(result.get("stopReason"))) not in _STOPS:
        raise EngineError(f"The agent stopped for a reason that ACP does not have: {reason[:100]}")
    return _STOPS[reason]


async def _follow(agent: _RunningAgent, updates: Updates) -> dict[str, Any]:
    link = agent.link
    while True:
        with trio.move_on_after(_PENDING_PATIENCE if updates.pending else math.inf) as silence:
            message = await link.receive()
        if silence.cancelled_caught:
            await updates.presume_started()
            continue
        params = message.params or {}
        if (result := link.result(message)) is not None:
            return result
        if message.method == "session/update" and params.get("sessionId") == agent.session_id:
            await updates.apply(msgspec.convert(params.get("update"), dict[str, Any]))
        elif message.method == _PERMISSION:
            agent.asking = message
            await link.send(id=message.id, result={"outcome": await updates.permit(params)})
            agent.asking = None
        else:
            await link.decline(message)


async def _cancel(agent: _RunningAgent) -> None:
    """Cancel the prompt, and wait for the agent to confirm. The caller ends an agent that takes too long."""
    link, message, agent.asking = agent.link, agent.asking or RpcMessage(), None
    await link.send(method="session/cancel", params={"sessionId": agent.session_id})
    with suppress(Refused):
        while link.result(message) is None:
            if message.method == _PERMISSION:
                await link.send(id=message.id, result=_CANCELLED)
            else:
                await link.decline(message)
            message = await link.receive()
    agent.in_order = True
