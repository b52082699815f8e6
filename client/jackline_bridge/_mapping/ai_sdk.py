"""The AI SDK's UI messages and their stream, as the package `ai` 7 reads and writes them."""

from collections.abc import Container, Iterator
from typing import Any, Literal

import msgspec

from jackline import events

from . import requests
from .reply import Call, CallChanged, Change, Reply, Step, StepChanged, decision_for, failure, is_approval, wording
from .requests import Json, Shape, bad_request
from .turns import Sending, Turn

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
LAST_LINE = b"data: [DONE]\n\n"

_FINISH_REASONS = {"complete": "stop", "length": "length", "blocked": "content-filter", "aborted": "other"}
# An approval is only yes or no, so the two decisions that say more come as its reason.
_DECISIONS_BY_REASON = {("approval", True, "allow_session"), ("verdict", False, "done")}


class _Approval(Shape):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(Shape):
    type: str
    text: str = ""
    url: str = ""
    state: str = ""
    tool_call_id: str = ""
    output: Any = None
    approval: _Approval | None = None


class _Message(Shape):
    id: str
    role: str
    parts: list[Any]

    def read_parts(self) -> list[_Part]:
        return requests.read_part(self.parts, list[_Part], "a message")


class _Body(Shape):
    id: str
    messages: list[_Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class ChatRequest:
    """What `DefaultChatTransport` posts. It either has a message to send, or continues the answer `continued_run`."""

    def __init__(self, body: bytes) -> None:
        given = requests.read_body(body, _Body)
        self.chat_id = requests.checked_id(given.id, "a chat's id")
        if not given.messages or given.messages[-1].role not in ("user", "assistant"):
            raise bad_request("the last message must be the user's, or an answer that is to go on")
        last, answers = given.messages[-1], [each for each in given.messages if each.role == "assistant"]
        named = next((each for each in answers if each.id == given.message_id), None)
        self._answer = named or (answers[-1] if answers else None)
        self._parts = self._answer.read_parts() if self._answer else []
        self.sending: Sending | None = None
        self.continued_run, self.steps_held = "", 0
        if self._answer is not None and (named or last.role == "assistant"):
            self.continued_run = self._answer.id
            self.steps_held = sum(part.type == "step-start" for part in self._parts)
        else:
            regenerates, names_last = given.trigger == "regenerate-message", given.message_id == last.id
            if_changed: Literal["edit", "refuse"] = "edit" if regenerates or names_last else "refuse"
            self.sending = Sending(_message(last), if_changed, regenerates, None if names_last else given.message_id)

    def answer_to(self, question: Json) -> tuple[str, str] | None:
        """Returns the decision and the text with which the request answers this open question, if it does."""
        if self._answer is None or self._answer.id != question["runId"]:
            return None
        kind = question["kind"]
        for part in self._parts:
            if kind == "question" and (part.tool_call_id, part.state) == (question["callId"], "output-available"):
                return "reply", requests.as_text(part.output)
            if (given := part.approval) and given.id == question["questionId"] and given.approved is not None:
                if (kind, given.approved, given.reason) in _DECISIONS_BY_REASON:
                    return str(given.reason), ""
                return decision_for(kind, given.approved), given.reason or ""
        return None


def _message(given: _Message) -> requests.Message:
    parts = given.read_parts()
    images = [requests.from_data_url(part.url) for part in parts if part.type == "file"]
    return requests.make_message(given.id, [part.text for part in parts if part.type == "text"], images)


class ChunkWriter:
    """Writes one answer, whose message id is the run's id.

    A page that continues an answer keeps what it has of it. So the steps that it holds are passed over, apart from
    the last, which is reset and written again.
    """

    def __init__(self, reply: Reply, *, scripted: bool, steps_held: int = 0) -> None:
        self._reply = reply
        self._scripted = scripted
        self._steps_held = steps_held
        self._open_part: str | None = None  # "text" or "reasoning"
        self._part_id = ""

    def begin(self) -> Iterator[Json]:
        yield {"type": "start", "messageId": self._reply.run_id, "messageMetadata": self._metadata()}

    def take(self, event: events.Event) -> Iterator[Json]:
        for change in self._reply.take(event):
            if len(self._reply.steps) >= self._steps_held:
                yield from self._chunks(change)

    def end(self) -> Iterator[Json]:
        yield from self._close_part()
        if self._reply.steps:
            yield {"type": "finish-step"}
        result = self._reply.result
        reason = "tool-calls" if result is None else _FINISH_REASONS.get(result.stop_reason or "", "error")
        if result is not None and result.stop_reason == "aborted":
            yield {"type": "abort"}
        yield {"type": "finish", "finishReason": reason, "messageMetadata": self._metadata()}
        if result is not None and reason == "error":  # last, because a reader stops at an error
            yield from self.fail("", failure(result))

    def fail(self, code: str, message: str) -> Iterator[Json]:
        yield {"type": "error", "errorText": message}

    def _metadata(self) -> Json:
        return _metadata(self._reply, self._scripted)

    def _chunks(self, change: Change) -> Iterator[Json]:
        match change:
            case events.Text(text):
                yield from self._write("text", text)
            case events.Thinking(text):
                yield from self._write("reasoning", text)
            case events.Notice(kind, text):
                yield {"type": "data-notice", "data": {"kind": kind, "text": text}, "transient": True}
            case StepChanged("begun", step) if step.number != self._steps_held:
                yield from self._close_part()
                if step.number > 1:
                    yield {"type": "finish-step"}
                yield {"type": "start-step"}
            case StepChanged(_, step):
                self._open_part = None
                yield {"type": "reset-step"}
                for kind, words in _words(step):
                    yield from self._write(kind, words)
            case CallChanged(what, call):
                yield from self._close_part()
                yield from self._call_chunks(what, call)

    def _write(self, kind: str, text: str) -> Iterator[Json]:
        part_id = f"{kind}-{len(self._reply.steps)}"
        if self._open_part != kind:
            yield from self._close_part()
            self._open_part, self._part_id = kind, part_id
            yield {"type": f"{kind}-start", "id": part_id}
        yield {"type": f"{kind}-delta", "id": part_id, "delta": text}

    def _close_part(self) -> Iterator[Json]:
        if self._open_part is not None:
            yield {"type": f"{self._open_part}-end", "id": self._part_id}
            self._open_part = None

    def _call_chunks(self, what: str, call: Call) -> Iterator[Json]:
        named, executed = {"toolCallId": call.id}, {"providerExecuted": not _is_for_the_page(call, self._reply)}
        approval = _approval(call)
        if what == "made":
            yield {"type": "tool-input-available", **named, "toolName": call.tool, "input": call.arguments, **executed}
        elif what == "asked" and approval:
            details = {"reason": approval["requestReason"], "approvalDescriptor": approval["descriptor"]}
            yield {"type": "tool-approval-request", **named, "approvalId": approval["id"], **details}
        elif what == "answered" and approval:
            given: Json = {name: approval[name] for name in ("approved", "reason") if name in approval}
            yield {"type": "tool-approval-response", "approvalId": approval["id"], **given}
        elif what == "output":
            yield {"type": "tool-output-available", **named, "output": call.output, "preliminary": True}
        elif what == "result":
            state, fields = _outcome(call)
            yield {"type": f"tool-{state}", **named, **fields, **executed}
            yield from _files(call.result.images if call.result else [])


def history(turn: Turn, answerable: Container[str], *, scripted: bool) -> list[Json]:
    """Returns the turn's two messages. The second has what is stored so far, and a resumed stream replaces it."""
    text = [{"type": "text", "text": turn.prompt["text"]}] if turn.prompt["text"] else []
    reply = Reply.of(turn, answerable)
    parts = [part for step in reply.steps for part in _parts(step, reply)]
    return [
        {"id": turn.message_id, "role": "user", "parts": [*_files(turn.prompt["images"]), *text]},
        {"id": turn.run_id, "role": "assistant", "parts": parts, "metadata": _metadata(reply, scripted)},
    ]


def _parts(step: Step, reply: Reply) -> Iterator[Json]:
    yield {"type": "step-start"}
    for kind, words in _words(step):
        named = {"id": f"reasoning-{step.number}"} if kind == "reasoning" else {}
        yield {"type": kind, **named, "text": words, "state": "done"}
    for call in step.calls:
        approval = _approval(call)
        if call.result is not None:
            state, fields = _outcome(call)
        elif approval and call.answer is not None:
            state, fields = "approval-responded", {}
        else:
            is_asked = approval and call.question is reply.question
            state, fields = "approval-requested" if is_asked else "input-available", {}
        if approval and (approval.get("approved") or not state.endswith(("-available", "-error"))):  # as `ai` requires
            fields["approval"] = approval
        about = {"toolCallId": call.id, "input": call.arguments, "providerExecuted": not _is_for_the_page(call, reply)}
        yield {"type": f"tool-{call.tool}", "state": state, **about, **fields}
        yield from _files(call.result.images if call.result else [])


def _words(step: Step) -> list[tuple[str, str]]:
    return [(kind, "".join(words)) for kind, words in (("reasoning", step.thinking), ("text", step.text)) if words]


def _is_for_the_page(call: Call, reply: Reply) -> bool:
    """The model's open question is a call that the page completes, with `addToolOutput`."""
    return reply.question is not None and (reply.question.kind, reply.question.call_id) == ("question", call.id)


def _approval(call: Call) -> Json | None:
    if (question := call.question) is None or question.kind == "question":
        return None
    descriptor = {"kind": question.kind, "preview": question.preview}
    approval: Json = {"id": question.question_id, "requestReason": wording(question), "descriptor": descriptor}
    if call.answer is not None:
        approval["approved"] = is_approval(call.answer)
        if call.answer.text:
            approval["reason"] = call.answer.text
    return approval


def _outcome(call: Call) -> tuple[str, Json]:
    assert call.result is not None
    if call.answer is not None and call.answer.decision == "deny":  # not a verdict's no: that call may have run
        return "output-denied", {}
    if call.result.is_error:
        return "output-error", {"errorText": call.result.text}
    return "output-available", {"output": call.result.text}


def _files(images: list[dict[str, str]]) -> list[Json]:
    return [{"type": "file", "mediaType": image["mimeType"], "url": requests.data_url(image)} for image in images]


def _metadata(reply: Reply, scripted: bool) -> Json:
    if (result := reply.result) is None:
        return {"status": "waiting" if reply.question else "running", "scripted": scripted}
    facts = {"stopReason": result.stop_reason, "error": result.error, "model": result.model}
    scripted = result.provider == "script" if result.provider else scripted
    return {"status": "ended", "scripted": scripted, **facts, "usage": msgspec.to_builtins(result.usage)}
