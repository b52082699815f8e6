"""Stand-ins for the model and the tools, which play one take of a recording."""

import re
from collections import defaultdict, deque
from typing import Any, NamedTuple

import msgspec

from jackline_journal._recording import RECORDING_ENDS, RecordedCall, Take, call_key
from jackline_journal._words import ASK_HUMAN
from jackline_journal.entries import ToolCall

from ..models.base import ToolSpec
from ..models.script import ScriptProvider
from ..tools.base import CallContext, Tool, ToolError, ToolOutcome, Verification
from ..tools.toolbox import Toolbox


class RecordedModel(ScriptProvider):
    """Plays a take in a session that holds `answers` already."""

    def __init__(self, take: Take, answers: int) -> None:
        super().__init__([*take.script(), {"failures": [{"kind": "fatal", "message": RECORDING_ENDS}]}])
        self.model = "recording"
        self._answers = answers

    def _turn(self, index: int) -> Any:
        return super()._turn(index - self._answers)


class _Playback(Tool[RecordedCall]):
    def __init__(self, name: str) -> None:
        self.name = name

    async def run(self, context: CallContext, arguments: RecordedCall) -> ToolOutcome:
        result = arguments.result
        assert result is not None
        found = result.verification
        return ToolOutcome(
            result.text,
            is_error=result.is_error,
            effect_unknown=result.effect_unknown,
            images=result.images,
            diff=result.diff,
            verification=Verification(**msgspec.structs.asdict(found)) if found else None,
        )


class RecordedTools(Toolbox):
    """Offers the recorded tools, and answers each call with the result that the same call had.

    With `live`, built-in tools really run, except for a call that did not run in the recording, such as a denied one.
    `moved` is the recorded workspace and its copy.
    """

    def __init__(self, take: Take, *, live: bool, allow_new: bool, moved: tuple[str, str], confined: bool) -> None:
        super().__init__([], confined=confined)
        self._builtin = Toolbox([], confined=confined)
        if take.tools or take.settings.get("tools") == []:  # else the recording does not say which it had
            self.specs = [ToolSpec(**tool) for tool in take.tools]
        self._built_in = ({spec.name for spec in self.specs} & self.tools.keys()) - take.client_tools
        self._live = {name: self.tools[name] for name in self._built_in if live}
        self._allow_new, self._moved = allow_new, moved
        names = [spec.name for spec in self.specs] + [exchange.call.name for exchange in take.exchanges]
        self.tools = {name: _Playback(name) for name in names} | self._live
        self._waiting: dict[str, deque[RecordedCall]] = defaultdict(deque)
        for exchange in take.exchanges:
            self._waiting[call_key(exchange.call)].append(exchange)

    def for_run(self, chosen: object, output: dict[str, Any] | None) -> Toolbox:
        return self

    def has(self, name: str) -> bool:
        return name in self.tools

    def has_builtin(self, name: str | None = None) -> bool:
        return bool(self._built_in) if name is None else name in self._built_in

    def meant(self, name: str) -> str:
        return name if name in self.tools else super().meant(name)  # a recorded refusal is played as it was

    def arguments_meant(self, call: ToolCall) -> dict[str, Any]:
        return call.arguments if self._waiting.get(call_key(call)) else super().arguments_meant(call)

    def _as_meant(self, call: ToolCall) -> ToolCall:
        return msgspec.structs.replace(call, arguments=self._builtin.arguments_meant(call))

    def check(self, call: ToolCall) -> Any:
        waiting = self._waiting[call_key(call)]
        exchange = waiting.popleft() if waiting else None
        may_run = exchange.started if exchange else self._allow_new or call.name in self.reading
        if may_run and call.name in self._live:
            return self._builtin.check(_relocated(self._as_meant(call), *self._moved))
        if exchange is None or exchange.result is None:
            raise ToolError("The recording holds no result for this call, and it was not run.")
        if call.name == ASK_HUMAN and not exchange.result.is_error:
            return _Asked(exchange.result.text)
        if not exchange.started or call.name == ASK_HUMAN:
            raise ToolError(exchange.result.text)
        return exchange


class _Asked(NamedTuple):
    question: str  # the recorded reply, which whoever drives the replay gives back


def _relocated(call: ToolCall, old: str, new: str) -> ToolCall:
    """Points a call's absolute paths at the copy of the workspace. Only whole names match: /work is not /workshop."""
    path = re.compile(rf"(?<![\w./-]){re.escape(old)}(?![\w.-])")
    arguments = {
        name: path.sub(lambda _: new, value)
        if old and name in ("path", "command") and isinstance(value, str)
        else value
        for name, value in call.arguments.items()
    }
    return msgspec.structs.replace(call, arguments=arguments)
