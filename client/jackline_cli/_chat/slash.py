"""The commands that begin with a slash."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rich.table import Table

import jackline
from jackline_journal._transcript import TranscriptState

from .._changes import chosen_run, not_in_patch, unfinished_step, why_no_run
from .._connecting import command_line
from .._display.render import quoted, row
from .live import cost
from .screen import Screen

COMMANDS = {
    "/sessions": "list sessions; with an id or its beginning, go to that one",
    "/new": "begin another session",
    "/model": "show the model; with PROVIDER:NAME, change it",
    "/compact": "summarise the older history, with instructions if you like",
    "/diff": "show what the last run that changed files did to them",
    "/undo": "take back those changes; a second /undo brings them back",
    "/fork": "go on in a copy of this session, with a name if you like",
    "/usage": "show tokens and cost",
    "/discard": "drop the messages that are held as outcome unknown",
    "/help": "show keys and commands",
    "/quit": "leave; a run goes on",
}
_KEYS = {
    "Enter": "send, steer a run, or answer its question",
    "Alt-Enter": "new line (also Ctrl-J)",
    "Esc": "abort the run",
    "Up, Ctrl-R": "earlier messages",
    "Ctrl-C": "put the draft away; with no draft, abort the run; when idle, leave",
    "Ctrl-D": "leave, keeping the draft",
}
_LISTED = 20
_DIFF_LINES = 500
_DIFF_WIDTH = 1000


def parse(text: str) -> tuple[str, str] | None:
    """A path such as /etc/hosts is no command, and nor is anything after a leading space."""
    found = re.fullmatch(r"(/[a-z]+)(?:\s+(.*))?", text, re.DOTALL)
    return (found[1], (found[2] or "").strip()) if found else None


def matching(text: str) -> dict[str, str]:
    return {name: about for name, about in COMMANDS.items() if text and name.startswith(text)}


def listing(items: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, about in items.items():
        table.add_row(row(f"  {name}", "cyan"), row(about, "dim"))
    return table


@dataclass
class Slash:
    client: jackline.Client
    session: jackline.Session
    screen: Screen
    new_settings: dict[str, Any]
    server: str | None

    async def run(self, name: str, argument: str, state: TranscriptState) -> jackline.Session | None:
        """Returns the session to go to, if any."""
        match name:
            case "/sessions" if argument:
                return await self._find(argument)
            case "/sessions":
                found = await self.client.sessions(limit=_LISTED)
                self.screen.print("", listing({info.session_id: self._about(info) for info in found}))
            case "/new":
                return await self.client.create_session(**self.new_settings)
            case "/fork":
                return await self.session.fork(name=argument or None)
            case "/model":
                settings = await self.session.configure(model=argument) if argument else state["settings"]
                self.screen.say(f"Model: {settings.get('model') or 'none'}")
            case "/compact":
                await self.session.compact(argument or None)
            case "/diff" | "/undo" if (run := await chosen_run(self.session, argument or None)) is not None:
                await (self._show_changes(run) if name == "/diff" else run.undo())  # an undo's notice names the files
                for line in unfinished_step(state, argument or None):
                    self.screen.say(line)
            case "/diff" | "/undo":
                self.screen.say(why_no_run(state))
            case "/usage":
                self.screen.print("", listing(_usage(state)))
            case _:
                self.screen.print("", listing(_KEYS | COMMANDS))
        return None

    async def _show_changes(self, run: jackline.Run) -> None:
        changes = await run.changes()
        found = "".join(change.diff or "" for change in changes).replace("\r\n", "\n").split("\n")[:-1]
        self.screen.print("", *quoted([line[:_DIFF_WIDTH] for line in found[:_DIFF_LINES]], diff=True))
        if len(found) > _DIFF_LINES:
            whole = command_line("diff", self.server, self.session.id, run=run.id)
            self.screen.say(f"{len(found) - _DIFF_LINES:,} more lines: {whole}")
        for line in islice(not_in_patch(changes), _LISTED) if changes else ["That run changed no file."]:
            self.screen.say(line)

    def _about(self, info: jackline.SessionInfo) -> str:
        return f"{'this one' if info.session_id == self.session.id else info.status or '':8}  {info.name or ''}"

    async def _find(self, start: str) -> jackline.Session:
        ids = [info.session_id for info in await self.client.sessions() if info.session_id.startswith(start)]
        if len(ids) > 1 and start not in ids:
            raise ValueError(f"{len(ids)} sessions begin with {start}. Type more of the id.")
        return await self.client.session(ids[0] if len(ids) == 1 else start)


def _usage(state: TranscriptState) -> dict[str, str]:
    usage, context = state["usage"], state["context"]
    return {
        "Input": f"{usage.get('input', 0):,} tokens, {usage.get('cacheRead', 0):,} of them from the cache",
        "Output": f"{usage.get('output', 0):,} tokens, {usage.get('reasoning', 0):,} of them reasoning",
        "Context": f"{context['tokens']:,} tokens" + (f" of {context['window']:,}" if context["window"] else ""),
        "Cost": f"{cost(usage)} for answers, {cost(state['failedUsage'])} for failed attempts",
    }
