"""Tool calls, put together from the pieces that chat completion servers stream.

Only OpenAI itself can be trusted to number the pieces, so ids, names and the JSON count as evidence too.
"""

import json
import re
from typing import Any

from msgspec import Struct, field

from jackline_journal.entries import ToolCall

from .arguments import parse_call

_MARKS = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class Function(Struct):
    name: str | None = None
    arguments: Any = None


class Piece(Struct):
    index: int | None = None
    id: str | int | None = None
    type: str | None = None
    function: Function | None = None
    extra_content: Any = None  # Gemini's signature


class _Progress(Struct):
    """How far a JSON text has come. Parsing all of it again for each piece would take quadratic time."""

    parts_read: int = 0
    depth: int = 0
    in_string: bool = False
    escape: str = ""  # a backslash that ended the last piece
    closed: bool = False
    whole: bool = False

    def read(self, parts: list[str]) -> None:
        text = self.escape + "".join(parts[self.parts_read :])
        self.parts_read, self.escape = len(parts), ""
        if not text.strip():
            return
        self.whole = False
        if self.closed:  # nothing that follows a closed value can make it valid
            return
        for mark in _MARKS.findall(text):
            if mark == "\\":
                self.escape = mark
            elif mark == '"':
                self.in_string = not self.in_string
            elif not self.in_string:
                self.depth += (mark in "{[") - (mark in "}]")
        if self.depth == 0 and not self.in_string:
            self.closed = True
            self.whole = _is_whole("".join(parts))


class _GrowingCall(Struct):
    id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    progress: _Progress = field(default_factory=_Progress)
    opaque: dict[str, Any] = field(default_factory=dict)

    def is_whole(self) -> bool:
        self.progress.read(self.parts)
        return self.progress.whole


class CallAssembler:
    def __init__(self) -> None:
        self._calls: list[_GrowingCall] = []
        self._by_index: dict[int | None, _GrowingCall] = {}
        self._by_id: dict[tuple[int | None, str], _GrowingCall] = {}

    def add(self, piece: Piece, *, whole: bool = False) -> list[str]:
        """Take a piece, which is a call of its own if `whole`. Returns the text that this added."""
        function = piece.function or Function()
        call_id, name, text = str(piece.id or ""), function.name or "", _as_text(function.arguments)
        call = self._by_id.get((piece.index, call_id)) or self._by_index.get(piece.index)
        if call is None and piece.index is None and self._calls:
            call = self._calls[-1]

        if call is None or whole:
            call = self._open()
        elif name and call.name and name != call.name:
            if piece.id or piece.type or call.parts or piece.index is None:
                call = self._open()
            else:
                name = call.name + name  # the name itself comes in pieces
        elif name and call_id and call.id and call_id != call.id and not _goes_on(call, text):
            call = self._open()
        elif text.lstrip().startswith(("{", '"{')) and call.is_whole():
            before = "".join(call.parts)
            same_call = call_id == call.id if call_id else not name
            if same_call and before in ("{}", text):  # a placeholder, or the call said once more
                call.parts, call.progress = [], _Progress()
            else:
                name = name or call.name
                call = self._open()

        added = [text]
        if name and name != call.name:
            call.name = name
            added.append(name)
        if call_id and not call.id:
            call.id = call_id
            self._by_id[piece.index, call_id] = call
            added.append(call_id)
        if text:
            call.parts.append(text)
        if piece.extra_content:
            call.opaque["extra_content"] = piece.extra_content
            added.append(_as_text(piece.extra_content))
        self._by_index[piece.index] = call
        return added

    def __len__(self) -> int:
        return len(self._calls)

    def calls(self) -> list[tuple[ToolCall, dict[str, Any]]]:
        """Each call, with the fields that its vendor wants back on it."""
        made = [call for call in self._calls if call.name or call.parts]
        return [(parse_call(call.id, call.name, "".join(call.parts)), call.opaque) for call in made]

    def _open(self) -> _GrowingCall:
        self._calls.append(_GrowingCall())
        return self._calls[-1]


def _is_whole(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return text.rstrip().endswith(("}", '}"'))


def _goes_on(call: _GrowingCall, text: str) -> bool:
    """Whether `text` continues the call in spite of its new id: some servers make one up for every piece."""
    return bool(text and call.parts) and not text.lstrip().startswith(("{", '"{'))


def _as_text(arguments: Any) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
