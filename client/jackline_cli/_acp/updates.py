"""Turns a run's events, and stored entries, into ACP's session updates. No I/O."""

import posixpath
from collections.abc import Iterator
from typing import Any

import msgspec
from acp import schema

from jackline import events
from jackline_journal import entries as e

from .._display.questions import detail
from .._terminal import one_line
from .content import changes, text_block, verbatim

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
)

_KINDS: dict[str, schema.ToolKind] = {
    "read": "read",
    "list": "search",
    "search": "search",
    "write": "edit",
    "edit": "edit",
    "bash": "execute",
}
_STORED: dict[type[e.Entry], type[events.Event]] = {
    e.ToolStart: events.ToolStarted,
    e.ToolEnd: events.ToolFinished,
    e.Question: events.Question,
    e.Notice: events.Notice,
}
_LIVE_OUTPUT = 4096  # each update replaces the last, so only the end is sent


def aside(text: str) -> schema.AgentMessageChunk:
    """Words that are not the model's."""
    return _message(f"\n\n**Jackline:** {text}\n\n")


def user_words(entry: e.User | e.Queued) -> Iterator[Update]:
    yield schema.UserMessageChunk(session_update="user_message_chunk", content=text_block(entry.text))
    for image in entry.images:
        block = schema.ImageContentBlock(type="image", data=image.data, mime_type=image.mime_type)
        yield schema.UserMessageChunk(session_update="user_message_chunk", content=block)


def ending(reason: str | None, error: str | None) -> str:
    return f"The run stopped ({reason})" + (f": {error}" if error else ".")


class Teller:
    """Makes the updates of one run, and remembers which of its calls the editor has been told of."""

    def __init__(self, run_id: str | None, workspace: str) -> None:
        self.run_id = run_id
        self._workspace = workspace
        self._titles: dict[str, str] = {}  # of the calls that the editor has been told of, and that have not ended
        self._outputs: dict[str, str] = {}

    def event(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.Text(text):
                yield _message(text)
            case events.Thinking(text):
                yield _thought(text)
            case events.TextWithdrawn(text):  # ACP cannot take text back
                yield aside(f"Disregard the last {len(text):,} characters above: that answer is withdrawn.")
            case events.Notice(text=text) if text:
                yield aside(text)
            case events.Question():
                yield from self._announce(event.call_id, event.tool, event.arguments)
                yield self._progress(event.call_id, status="pending")
            case events.ToolStarted():
                yield from self._announce(event.call_id, event.tool, event.arguments)
                yield self._progress(event.call_id, status="in_progress")
            case events.ToolOutput(call_id, text=text) if call_id in self._titles:
                self._outputs[call_id] = (self._outputs.get(call_id, "") + text)[-_LIVE_OUTPUT:]
                yield self._progress(call_id, content=verbatim(self._outputs[call_id]))
            case events.ToolFinished():
                yield from self._announce(event.call_id, event.tool, {})
                yield self._result(event)

    def entry(self, entry: e.AgentEntry) -> Iterator[Update]:
        match entry:
            case e.User():
                yield from user_words(entry)
            case e.Assistant():
                yield from (_thought(block.text) for block in entry.thinking if block.text)
                if entry.text:
                    yield _message(entry.text)
            case e.RunEnd() if entry.stop_reason != "complete":
                yield aside(ending(entry.stop_reason, entry.error))
            case _ if type(entry) in _STORED:
                yield from self.event(msgspec.convert(msgspec.to_builtins(entry), _STORED[type(entry)]))

    def proposal(self, question: events.Question) -> schema.ToolCallUpdate:
        """What an approval is about. Its arguments are whole, because a person decides on them."""
        kind = _KINDS.get(question.tool, "other")
        shown = detail(question)
        content = changes(question.preview, self._workspace) if question.preview and kind == "edit" else verbatim(shown)
        return schema.ToolCallUpdate(
            tool_call_id=self.call_id(question.call_id),
            title=_title(question.tool, question.arguments),
            kind=kind,
            raw_input=question.arguments,
            content=[*content],
        )

    def call_id(self, call_id: str) -> str:
        """ACP wants it unique in the session, and some models count from the start in each run."""
        return f"{self.run_id}:{call_id}"

    def _announce(self, call_id: str, tool: str, arguments: dict[str, Any]) -> Iterator[Update]:
        if call_id not in self._titles:
            self._titles[call_id] = _title(tool, arguments)
            paths = [arguments["path"]] if tool in _KINDS and isinstance(arguments.get("path"), str) else []
            yield schema.ToolCallStart(
                session_update="tool_call",
                tool_call_id=self.call_id(call_id),
                title=self._titles[call_id],
                kind=_KINDS.get(tool, "other"),
                status="pending",
                raw_input=arguments,
                locations=[schema.ToolCallLocation(path=posixpath.join(self._workspace, path)) for path in paths],
            )

    def _result(self, result: events.ToolFinished) -> Update:
        title = self._titles.pop(result.call_id)
        self._outputs.pop(result.call_id, None)
        return self._progress(
            result.call_id,
            title=f"Effect unknown: {title}" if result.effect_unknown else title,  # ACP has no such status
            status="failed" if result.is_error or result.effect_unknown else "completed",
            content=[*changes(result.diff or "", self._workspace), *verbatim(result.text)],
        )

    def _progress(self, call_id: str, **fields: Any) -> Update:
        return schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=self.call_id(call_id), **fields)


def _title(tool: str, arguments: dict[str, Any]) -> str:
    subject = next((arguments[name] for name in ("command", "pattern", "path", "question") if name in arguments), "")
    return one_line(f"{tool} {subject}".strip(), 200)


def _message(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=text_block(text))


def _thought(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text_block(text))
