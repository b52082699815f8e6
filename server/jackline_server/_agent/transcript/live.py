"""The parts of the transcript that change between commits: streamed text, tool output and the retry state."""

from jackline_journal import entries as e
from jackline_journal._transcript import PartialAnswer, PendingRetry, RunningTool
from jackline_protocol._ops import Op

from ..._hosting import State

# Characters. Past these, a text is cut to its later half.
_MAX_TEXT = 48_000
_MAX_THINKING = 8000
_MAX_OUTPUT = 4096


class Live:
    def __init__(self, state: State) -> None:
        self._state = state
        self._draft: tuple[str, str] | None = None  # the ids of the run and the draft of the answer under way
        self._shown = False  # whether `partial` holds that answer
        self._lengths = {"text": 0, "thinking": 0}
        self._tools: dict[str, int] = {}  # by call id: the length of each running tool's output, in the state's order
        self.retry: PendingRetry | None = None

    def begin(self, run_id: str, draft_id: str) -> None:
        self._draft = run_id, draft_id
        if self.retry is not None:
            self.retry = None
            self._state.set(["run", "retry"], None)

    def retrying(self, attempt: int, kind: str, error: str, at: int) -> None:
        self.retry = {"attempt": attempt, "kind": kind, "error": error[:1000], "at": at}
        self._state.set(["run", "retry"], self.retry)

    def text(self, text: str) -> None:
        while len(text) > _MAX_TEXT // 2:  # in one update, a burst would be cut before a subscriber saw it
            self._stream("text", text[: _MAX_TEXT // 2], _MAX_TEXT)
            text = text[_MAX_TEXT // 2 :]
        self._stream("text", text, _MAX_TEXT)

    def thinking(self, text: str) -> None:
        self._stream("thinking", text, _MAX_THINKING)

    def output(self, call_id: str, text: str) -> None:
        if call_id not in self._tools:
            return
        index = list(self._tools).index(call_id)
        self._tools[call_id] += len(text)
        if self._tools[call_id] <= _MAX_OUTPUT:
            self._state.append(["tools", index, "output"], text)
        else:
            tail = (self._state.value["tools"][index]["output"] + text)[-_MAX_OUTPUT // 2 :]
            self._tools[call_id] = len(tail)
            self._state.set(["tools", index, "output"], tail)

    def ops_for(self, entry: e.AgentEntry) -> list[Op]:
        """What a stored entry changes here, so that it goes out in the same update."""
        match entry:
            case e.ToolStart():
                return self.ops_for_running(entry.call_id, entry.tool)
            case e.ToolEnd() if entry.call_id in self._tools:
                index = list(self._tools).index(entry.call_id)
                del self._tools[entry.call_id]
                return [("d", ["tools", index])]
            case e.RunEnd() if self._draft is not None and self._draft[0] == entry.run_id:
                self._draft, self.retry = None, None
                return self._hide_partial()
            case e.Assistant() | e.FailedAttempt():
                return self._hide_partial()
        return []

    def ops_for_running(self, call_id: str, name: str) -> list[Op]:
        if call_id in self._tools:
            return []
        self._tools[call_id] = 0
        tool: RunningTool = {"callId": call_id, "tool": name, "output": ""}
        return [("s", ["tools", len(self._tools) - 1], tool)]

    def _hide_partial(self) -> list[Op]:
        was_shown, self._shown = self._shown, False
        return [("s", ["partial"], None)] if was_shown else []

    def _stream(self, field: str, text: str, limit: int) -> None:
        if not self._shown and self._draft is not None:
            self._shown, self._lengths = True, {"text": 0, "thinking": 0}
            run_id, draft_id = self._draft
            blank: PartialAnswer = {"runId": run_id, "draftId": draft_id, "text": "", "offset": 0, "thinking": ""}
            self._state.set(["partial"], blank)
        self._lengths[field] += len(text)
        if self._lengths[field] <= limit:
            self._state.append(["partial", field], text)
            return
        partial = self._state.value["partial"]
        tail = (partial[field] + text)[-limit // 2 :]
        ops: list[Op] = [("s", ["partial", field], tail)]
        if field == "text":
            ops.append(("s", ["partial", "offset"], partial["offset"] + self._lengths[field] - len(tail)))
        self._lengths[field] = len(tail)
        self._state.apply(ops)
