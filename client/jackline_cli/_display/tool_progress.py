"""What `ask` shows of tools when stderr is a terminal."""

import os
import sys

from rich.text import Text

from jackline import events

from . import render

_KEPT = 4096


class ToolProgress:
    def __init__(self) -> None:
        self._output = ""
        self._live_rows = 0

    def started(self, tool: str, subject: str) -> None:
        self._output = ""
        self._print([render.tool_call(tool, subject)])

    def output(self, text: str) -> None:
        self._output = (self._output + text)[-_KEPT:]
        self._live_rows = self._print(render.tool_output(self._output))

    def finished(self, event: events.ToolFinished) -> None:
        self._output = ""
        self._print(render.tool_result(event.text, event.diff, failed=event.is_error, unknown=event.effect_unknown))

    def clear(self) -> None:
        """Take the live output away, before anything else is printed."""
        if self._live_rows:
            print(f"\r\x1b[{self._live_rows}A\x1b[J", end="", file=sys.stderr, flush=True)
        self._live_rows = 0

    def _print(self, parts: list[Text]) -> int:
        rows = render.lines(parts, os.get_terminal_size(2).columns or 80)
        self.clear()
        print("".join(f"{row}\n" for row in rows), end="", file=sys.stderr, flush=True)
        return len(rows)
