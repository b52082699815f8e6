"""The terminal: scrollback above, then a redrawn part, the composer and the status line."""

from collections.abc import Callable
from pathlib import Path

from prompt_toolkit import ANSI, Application
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import AnyContainer, FormattedTextControl, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar, TextArea
from rich.console import RenderableType

from .._display.render import lines, plain

_RESERVED_ROWS = 3


class Screen:
    def __init__(self, history: Path, above: Callable[[int], list[str]], below: Callable[[int], list[str]]) -> None:
        """`above` and `below` give the rows around the composer, for a width."""
        self._waiting: list[RenderableType] = []
        self._above = above
        search = SearchToolbar()
        self._composer = TextArea(
            history=FileHistory(history),
            search_field=search,
            dont_extend_height=True,
            get_line_prefix=lambda line, wrap: [("bold ansicyan", "  " if line or wrap else "> ")],
        )
        self.buffer = self._composer.buffer
        self._keys = KeyBindings()
        rule = Window(height=1, char="─", style="ansibrightblack")
        panes: list[AnyContainer] = [self._pane(self._fitted), rule, self._composer, search, rule, self._pane(below)]
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # knowing the cursor's row only serves to fill the window
        self.app: Application[None] = Application(
            Layout(HSplit(panes, align=VerticalAlign.TOP), self._composer),
            key_bindings=self._keys,
            output=output,
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=self._flush,
        )
        self.app.ttimeoutlen, self.app.timeoutlen = 0.05, 0.2  # Esc alone, or the start of Alt-Enter?

    def bind(self, action: Callable[[], object], *keys: str) -> None:
        @self._keys.add(*keys, filter=has_focus(self._composer))
        def _(event: KeyPressEvent) -> None:
            action()

    def print(self, *parts: RenderableType) -> None:
        self._waiting += parts
        self.app.invalidate()

    def say(self, text: str, style: str = "dim") -> None:
        self.print("", plain("  " + text.replace("\n", "\n  "), style))

    def _flush(self, app: Application[None]) -> None:
        # Just before a redraw, so text moves into the scrollback in one step and the terminal stays in raw mode.
        if self._waiting:
            rows, self._waiting = lines(self._waiting, app.output.get_size().columns), []
            app.renderer.erase()
            app.output.write_raw("".join(f"{row}\r\n" for row in rows))
            app.output.flush()

    def _fitted(self, width: int) -> list[str]:
        room = self.app.output.get_size().rows - _RESERVED_ROWS - self.buffer.document.line_count
        return self._above(width)[-max(room, 2) :]

    def _pane(self, rows: Callable[[int], list[str]]) -> Window:
        control = FormattedTextControl(lambda: ANSI("\n".join(rows(self.app.output.get_size().columns))))
        return Window(control, dont_extend_height=True)
