"""Turns a transcript into what is printed for good, with nothing twice. No I/O."""

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from .._display.printer import subject
from .._display.questions import detail
from .._display.render import finished_length, markdown, plain, quoted, row, tool_call, tool_result
from .._terminal import one_line, printable

Json = dict[str, Any]
Parts = list[RenderableType]
_DECIDED = {"allow": "allowed", "allow_session": "allowed for this session", "deny": "denied", "reply": "replied"}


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

    def stream(self, partial: Json | None) -> Parts:
        """The blocks of the answer under way that have become whole."""
        if partial is None:
            return []
        parts = self._turn_to(partial["draftId"])
        rest = self.unprinted(partial)
        if partial.get("offset", 0) <= self._printed and (length := finished_length(rest)):
            self._printed += length
            parts.append(markdown(rest[:length]))
        return parts

    def unprinted(self, partial: Json) -> str:
        return str(partial["text"][max(0, self._printed - partial.get("offset", 0)) :])

    def entry(self, entry: Json) -> Parts:
        text = entry.get("text") or ""
        match entry["type"]:
            case "user":
                self._steering.pop(entry.get("inputId", ""), None)
                images = f" [{len(entry['images'])} image(s)]" if entry.get("images") else ""
                body = printable(text).replace("\n", "\n  ") + images
                return ["", Text.assemble(("> ", "bold cyan"), (body, "bold"))]
            case "assistant":
                parts = self._turn_to(entry.get("draftId"))
                rest, self._printed = text[self._printed :], 0
                return [*parts, markdown(rest)] if rest.strip() else parts
            case "failed_attempt":
                return [*self._turn_to(None), plain(f"  The model call failed: {entry.get('error')}", "yellow")]
            case "tool_start":
                self._running[entry["callId"]] = tool_call(entry["tool"], subject(entry["arguments"]))
            case "tool_result":
                return self._result(entry)
            case "question":
                return self._question(entry)
            case "answer":
                said = _DECIDED.get(entry["decision"], entry["decision"].replace("_", " "))
                return [plain(f"  └ {said}: {text}" if text else f"  └ {said}", "dim")]
            case "queued" if entry["kind"] == "steer":
                self._steering[entry["inputId"]] = text
            case "dropped":
                return [plain(f"  This never reached the model: {self._steering.pop(entry['inputId'], '')}", "yellow")]
            case "compaction":
                change = f"{entry.get('tokensBefore')} → {entry.get('tokensAfter')} tokens"
                return [*self._turn_to(None), "", plain(f"  The older history was summarised: {change}.", "dim")]
            case "notice":
                return [plain(f"  Server: {text}", "dim")]
            case "run_end":
                return self._turn_to(None) + _ending(entry)
        return []

    def _turn_to(self, draft_id: str | None) -> Parts:
        if draft_id == self._draft_id:
            return []
        withdrawn, self._draft_id, self._printed = self._printed, draft_id, 0
        return [plain("  The unfinished answer above is withdrawn.", "yellow")] if withdrawn else []

    def _question(self, entry: Json) -> Parts:
        heading = Text.assemble(("? ", "bold magenta"), (printable(entry["text"]), "bold"))
        if entry["kind"] == "question":
            return ["", heading]
        self._previews[entry["callId"]] = entry.get("preview")
        whole = detail(entry)
        return ["", heading, *quoted(whole.split("\n"), diff=entry["tool"] != "bash" and "\n@@ " in whole)]

    def _result(self, entry: Json) -> Parts:
        heading = self._running.pop(entry["callId"], None) or tool_call(entry["tool"], "")
        diff = entry.get("diff")
        if self._previews.pop(entry["callId"], None) == diff:  # it is just above
            diff = None
        failed, unknown = entry.get("isError", False), entry.get("effectUnknown", False)
        return ["", heading, *tool_result(entry.get("text", ""), diff, failed=failed, unknown=unknown)]


def _ending(entry: Json) -> Parts:
    if entry["stopReason"] == "complete":
        return []
    if entry["stopReason"] == "aborted":
        return [row("  Aborted.", "yellow")]
    return [plain(f"  The run ended: {entry['stopReason']}. {one_line(entry.get('error') or '', 500)}", "red")]
