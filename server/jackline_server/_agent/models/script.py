"""A stand-in for a model: it plays turns from a file, for demos and tests."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta, Struct

from jackline_journal.entries import Thinking, Usage
from jackline_protocol._advice import explain_invalid
from jackline_protocol._text import clean_text, decode_saved_text

from .arguments import parse_call
from .base import FailureKind, Finish, ModelError, Provider, ProviderRequest, Reply

SUMMARY = "This summary is scripted: no model read the conversation."

_Seconds = Annotated[float, Meta(ge=0, le=86_400)]
_Tokens = Annotated[int, Meta(ge=0, lt=2**32)]
_WORDS = re.compile(r"\s*\S+|\s+")
_GAP = re.compile(r"[\s,]*")
_NOT_JSON = {"`": "the Markdown fence", "/": "the comment", "#": "the comment"}


class _ScriptStruct(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _ScriptedCall(_ScriptStruct):
    name: str
    arguments: dict[str, Any] | str = {}  # text is read as a model's would be, so it can be malformed
    id: str | None = None


class _ScriptedFailure(_ScriptStruct):
    kind: Literal[FailureKind, "stall"]
    message: str = "The script fails here on purpose."
    text: str = ""
    retry_after: _Seconds | None = None


class _ScriptedUsage(_ScriptStruct):
    input: _Tokens = 0
    output: _Tokens = 0
    cache_read: _Tokens = 0
    cache_write: _Tokens = 0
    reasoning: _Tokens = 0


class _ScriptedTurn(_ScriptStruct):
    text: str = ""
    thinking: str = ""
    tool_calls: list[_ScriptedCall] = []
    finish: Finish | None = None
    usage: _ScriptedUsage = msgspec.field(default_factory=_ScriptedUsage)
    delay: _Seconds = 0
    failures: list[_ScriptedFailure] = []
    repeat: bool = False


class _Position(Struct):
    purpose: str
    turn: int
    attempt: int


class ScriptProvider(Provider):
    """Keeps no state: the request says which turn and attempt to play, so every session starts at the top."""

    name = "script"

    def __init__(self, source: str | os.PathLike[str] | Sequence[Mapping[str, Any]]) -> None:
        if isinstance(source, str | os.PathLike):
            label, self.model = os.fspath(source), clean_text(Path(source).name)
            values = _read(Path(source))
        else:
            label = self.model = "inline"
            values = ((f"turn {number}", value) for number, value in enumerate(source, 1))
        try:
            self._turns = _check(list(values))
        except ValueError as error:
            raise ValueError(f"script {label}: {error}") from None

    def encode(self, request: ProviderRequest) -> bytes:
        return encode_plainly(request)

    async def stream(self, body: bytes, reply: Reply) -> None:
        await trio.lowlevel.checkpoint()
        at = msgspec.json.decode(body, type=_Position)
        turn = _ScriptedTurn(text=SUMMARY) if at.purpose == "summary" else self._turn(at.turn)
        if at.attempt < len(turn.failures):
            failure = turn.failures[at.attempt]
            await _say(failure.text, reply.on_text, reply, turn.delay)
            if failure.kind == "stall":
                await trio.sleep_forever()
            raise ModelError(failure.kind, clean_text(failure.message), retry_after=failure.retry_after)

        if turn.thinking:
            await _say(turn.thinking, reply.on_thinking, reply, turn.delay)
            reply.thinking.append(Thinking(text=clean_text(turn.thinking)))
        await _say(turn.text, reply.on_text, reply, turn.delay)
        for number, call in enumerate(turn.tool_calls):
            text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            call_id = f"call_{at.turn}_{number}" if call.id is None else call.id
            reply.tool_calls.append(parse_call(call_id, call.name, text))
        reply.usage = Usage(**msgspec.structs.asdict(turn.usage), cost=0.0)
        reply.raw_stop_reason = reply.finish = turn.finish or ("tool_calls" if turn.tool_calls else "stop")

    def _turn(self, index: int) -> _ScriptedTurn:
        if index >= len(self._turns) and not self._turns[-1].repeat:
            remedy = 'start a new session, add turns, or give the last one "repeat": true'
            raise ModelError("fatal", f"The script {self.model} has no turn {index + 1}; {remedy}.")
        return self._turns[min(index, len(self._turns) - 1)]


def encode_plainly(request: ProviderRequest) -> bytes:
    """The request in no vendor's terms. Fields that version 1 lacked are left out when empty, so its hashes hold."""
    body = msgspec.to_builtins(request)
    for part in (body, *body["messages"]):
        for name in ("window", "blocks", "route", *["images"] * ("call_id" in part)):
            if not part.get(name):
                part.pop(name, None)
    return msgspec.json.encode(body)


async def _say(text: str, emit: Callable[[str], None], reply: Reply, delay: float) -> None:
    for number, word in enumerate(_WORDS.findall(clean_text(text))):
        await trio.sleep(delay if number else 0)
        reply.on_activity()
        emit(word)


def _check(values: list[tuple[str, Any]]) -> list[_ScriptedTurn]:
    if not values:
        raise ValueError('it holds no turns; write one on each line, such as {"text": "Hello"}')
    turns = []
    for place, value in values:
        try:
            turns.append(msgspec.convert(value, _ScriptedTurn))
        except msgspec.ValidationError as error:
            raise ValueError(f"{place}: {explain_invalid(error, _ScriptedTurn)}") from None
        except UnicodeEncodeError as error:  # msgspec encodes a key, and text where it expects something else
            half = ascii(error.object[error.start])
            raise ValueError(
                f"{place}: {half} is half a surrogate pair, which only free text can hold; remove it"
            ) from None
        if turns[-1].repeat and len(turns) < len(values):
            raise ValueError(f"{place}: only the last turn can repeat")
    return turns


def _read(path: Path) -> Iterator[tuple[str, Any]]:
    """Each turn of a file, with the line where it starts."""
    try:
        text = decode_saved_text(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    at, end, line = 0, len(text), 1
    start: int | None = None
    decode = json.JSONDecoder().raw_decode
    try:
        if text.lstrip().startswith("["):
            json.loads(text)  # checks the commas, which the walk below only skips
            at, end = text.index("[") + 1, text.rindex("]")
        while (gap := _GAP.match(text, at)) and gap.end() < end:
            line += text.count("\n", start, gap.end())
            start = gap.end()
            value, at = decode(text, start)
            yield f"line {line}", value
    except json.JSONDecodeError as error:
        # The parser notices an unclosed turn only on a later line, so name where the turn starts as well.
        hint = f" (the turn starts on line {line})" if start is not None and error.lineno != line else ""
        found = text[error.pos : error.pos + 1]
        if found in ("]", "}") and text[: error.pos].rstrip().endswith(","):
            hint += f"; remove the comma before {found!r}"
        elif cause := _NOT_JSON.get(found):
            hint += f"; remove {cause}"
        raise ValueError(f"line {error.lineno}: not valid JSON: {error.msg}{hint}") from None
    except RecursionError:
        raise ValueError(f"line {line}: nested too deeply") from None
