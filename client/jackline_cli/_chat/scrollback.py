"""Turns a transcript into what is printed for good, with nothing twice. No I/O."""

import json

from rich.console import RenderableType
from rich.text import Text

from jackline_journal import entries as e
from jackline_journal._transcript import PartialAnswer

from .._display.printer import subject
from .._display.questions import detail
from .._display.render import finished_length, markdown, plain, quoted, row, tool_call, tool_result
from .._terminal import one_line, printable

Parts = list[RenderableType]
_DECIDED = {
    "allow": "allowed",
    "allow_session": "allowed for this session",
    "deny": "denied",
    "reply": "replied",
    "allow_prefix": "allowed commands that begin with",
}


class Scrollback:
    def __init__(self) -> None:
        self._draft_id: str | None = None
        self._printed = 0  # of the answer under way
        self._steering: dict[str, str] = {}
        self._running: dict[str, Text] = {}
        self._previews: dict[str, str | None] = {}

    def heading(self, call_id: str) -> Text | None:
        """A call is printed with its result, so that calls which run side by side do not mix."""
        return self._running.get(call_id)

    def stream(self, partial: PartialAnswer | None) -> Parts:
        """The blocks of the answer under way that have become whole."""
        if partial is None:
            return []
        parts = self._turn_to(partial["draftId"])
        rest = self.unprinted(partial)
        if partial.get("offset", 0) <= self._printed and (length := finished_length(rest)):
            self._printed += length
            parts.append(markdown(rest[:length]))
        return parts

    def unprinted(self, partial: PartialAnswer) -> str:
        return partial["text"][max(0, self._printed - partial.get("offset", 0)) :]

    def entry(self, entry: e.AgentEntry) -> Parts:
        match entry:
            case e.User():
                self._steering.pop(entry.input_id, None)
                images = f" [{len(entry.images)} image(s)]" if entry.images else ""
                body = printable(entry.text).replace("\n", "\n  ") + images
                return ["", Text.assemble(("> ", "bold cyan"), (body, "bold"))]
            case e.Assistant():
                parts = self._turn_to(entry.draft_id)
                rest, self._printed = entry.text[self._printed :], 0
                return [*parts, markdown(rest)] if rest.strip() else parts
            case e.FailedAttempt():
                return [*self._turn_to(None), plain(f"  The model call failed: {entry.error}", "yellow")]
            case e.ToolStart():
                self._running[entry.call_id] = tool_call(entry.tool, subject(entry.arguments))
            case e.ToolEnd():
                return self._result(entry)
            case e.Question():
                return self._question(entry)
            case e.Answer():
                said = _DECIDED.get(entry.decision, entry.decision.replace("_", " "))
                return [plain(f"  └ {said}: {entry.text}" if entry.text else f"  └ {said}", "dim")]
            case e.Queued() if entry.kind == "steer":
                self._steering[entry.input_id] = entry.text
            case e.Dropped():
                return [plain(f"  This never reached the model: {self._steering.pop(entry.input_id, '')}", "yellow")]
            case e.Compaction():
                change = f"{entry.tokens_before} → {entry.tokens_after} tokens"
                return [*self._turn_to(None), "", plain(f"  The older history was summarised: {change}.", "dim")]
            case e.Notice() | e.Rewind():
                return [plain(f"  Server: {entry.text}", "dim")]
            case e.RunEnd():
                return self._turn_to(None) + _ending(entry)
        return []

    def _turn_to(self, draft_id: str | None) -> Parts:
        if draft_id == self._draft_id:
            return []
        withdrawn, self._draft_id, self._printed = self._printed, draft_id, 0
        return [plain("  The unfinished answer above is withdrawn.", "yellow")] if withdrawn else []

    def _question(self, entry: e.Question) -> Parts:
        heading = Text.assemble(("? ", "bold magenta"), (printable(entry.text), "bold"))
        if entry.kind == "question":
            return ["", heading]
        self._previews[entry.call_id] = entry.preview
        whole = detail(entry)
        return ["", heading, *quoted(whole.split("\n"), diff=entry.tool != "bash" and "\n@@ " in whole)]

    def _result(self, entry: e.ToolEnd) -> Parts:
        heading = self._running.pop(entry.call_id, None) or tool_call(entry.tool, "")
        diff = entry.diff
        if self._previews.pop(entry.call_id, None) == diff:  # it is just above
            diff = None
        failed, unknown = entry.is_error, entry.effect_unknown
        return ["", heading, *tool_result(entry.text, diff, failed=failed, unknown=unknown)]


def _ending(entry: e.RunEnd) -> Parts:
    if entry.stop_reason == "complete":
        return [] if entry.output is None else [plain(f"  Result: {json.dumps(entry.output, ensure_ascii=False)}")]
    if entry.stop_reason == "aborted":
        return [row("  Aborted.", "yellow")]
    return [plain(f"  The run ended: {entry.stop_reason}. {one_line(entry.error or '', 500)}", "red")]
