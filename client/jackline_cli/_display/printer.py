"""A run's events as text: the answer on stdout, and progress on stderr."""

import json
import os
import sys
from typing import Any

from jackline import events

from .._terminal import note, one_line, printable

_NOTICE_WIDTH = 500


class Printer:
    def __init__(self, *, streaming: bool = True) -> None:
        self.last_notice = ""
        self._streaming = streaming
        self._line_open = False
        self._thinking = False
        self._tools = None
        if os.isatty(2) and os.environ.get("TERM") != "dumb":
            from .tool_progress import ToolProgress  # rich is slow to load, and a script has no use for it

            self._tools = ToolProgress()

    def show(self, event: events.Event) -> None:
        was_thinking, self._thinking = self._thinking, isinstance(event, events.Thinking)
        match event:
            case events.Text(text=text):
                self._write(text.replace("\r", ""))
            case events.Thinking() if not was_thinking:
                self.aside("(thinking)")
            case events.TextWithdrawn(text=text) if self._streaming:
                self.end_line()
                note(f"(The last {len(text)} characters came from a model call that failed, and are withdrawn.)")
            case events.ToolStarted() if self._tools:
                self.end_line()
                self._tools.started(event.tool, subject(event.arguments))
            case events.ToolOutput() if self._tools:
                self._tools.output(event.text)
            case events.ToolFinished() if self._tools:
                self.end_line()
                self._tools.finished(event)
            case events.ToolStarted():
                self.end_line()
                note(f"> {one_line(f'{event.tool} {subject(event.arguments)}')}")
            case events.ToolFinished() if event.is_error or event.effect_unknown:
                self.end_line()
                outcome = "effect unknown" if event.effect_unknown else "failed"
                note(f"  {one_line(f'{event.tool} {outcome}: {event.text}')}")
            case events.Notice():
                self.end_line()
                self.last_notice = one_line(event.text, _NOTICE_WIDTH)
                note(f"Server: {self.last_notice}")
            case events.ToolFinished() | events.Question() | events.Finished():
                self.end_line()

    def aside(self, text: str) -> None:
        """A note that can come in mid-answer, and must not change the answer."""
        if self._tools:
            self._tools.clear()
        note("\n" * (self._line_open and os.path.sameopenfile(1, 2)) + text)

    def end_line(self) -> None:
        if self._tools:
            self._tools.clear()
        if self._line_open:
            self._write("\n")

    def _write(self, text: str) -> None:
        if self._streaming and text:
            sys.stdout.write(printable(text))
            sys.stdout.flush()
            self._line_open = not text.endswith("\n")


def subject(arguments: dict[str, Any]) -> str:
    for name in ("command", "pattern", "path", "question"):
        if isinstance(value := arguments.get(name), str):
            return value
    return json.dumps(arguments, ensure_ascii=False)
