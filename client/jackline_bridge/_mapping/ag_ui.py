"""AG-UI 1.0's input, messages and events, as the package `@ag-ui/client` reads and writes them."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import msgspec

from jackline import RunResult, events

from . import requests
from .reply import Call, CallChanged, Change, Reply, Step, StepChanged, decision_for, failure, wording
from .requests import Json, Shape, bad_request
from .turns import PAGE_PREFIX, Sending, Turn

RUN_LABEL = "agUiRunId"
# In the metadata of a user's message, once its answer is whole. A page that sends the message back with this mark and
# without that answer has taken the answer away, and wants another. A page that merely lost the reply has no mark.
_ANSWERED_BY = "answeredBy"

_REASONS = {"approval": "tool_call", "question": "input_required", "verdict": "confirmation"}
_DECISIONS = {"approval": ["allow", "allow_session", "allow_prefix", "deny"], "verdict": ["done", "not_done", "go_on"]}


class _Source(Shape):
    type: str
    value: str


class _Part(Shape):
    type: str
    text: str = ""
    source: _Source | None = None


class _Named(Shape):
    id: str


class _Message(Shape):
    id: str
    role: str
    content: Any = ""
    tool_calls: list[_Named] | None = None
    tool_call_id: str = ""
    error: str | None = None
    metadata: Json | None = None

    def read_parts(self) -> list[_Part]:
        if isinstance(self.content, str):
            return [_Part("text", self.content)]
        return requests.read_part(self.content, list[_Part], "a message's content")


class _Tool(Shape):
    name: str
    description: str = ""
    parameters: Json | None = None


class _Resume(Shape):
    interrupt_id: str
    status: str
    payload: Any = None


class _Payload(Shape):
    approved: bool | None = None
    decision: str | None = None
    text: str = ""


class _Body(Shape):
    thread_id: str
    run_id: str
    messages: list[_Message]
    tools: list[_Tool] = []
    resume: list[_Resume] = []


class RunRequest:
    """A `RunAgentInput`. Its `context`, `state` and `forwardedProps` are not read."""

    def __init__(self, body: bytes) -> None:
        given = requests.read_body(body, _Body)
        self.thread_id = requests.checked_id(given.thread_id, "threadId")
        self.run_id = requests.checked_id(given.run_id, "runId")
        self.tools = [_declaration(tool) for tool in given.tools]
        self._resume = {entry.interrupt_id: entry for entry in given.resume}
        self._messages = [each for each in given.messages if each.role in ("user", "assistant", "tool", "reasoning")]
        self.ids_held = {each.id for each in given.messages}
        self._asked = next((each for each in reversed(self._messages) if each.role == "user"), None)
        self.sending: Sending | None = None
        if self._asked is not None and self._asked is self._messages[-1]:
            unwanted = (self._asked.metadata or {}).get(_ANSWERED_BY)
            self.sending = Sending(_message(self._asked), "edit", unwanted is not None, str(unwanted))

    def repeated(self, turns: Sequence[Turn]) -> Turn | None:
        """Returns the turn that an earlier request with this run id began."""
        return next((turn for turn in turns if turn.labels.get(RUN_LABEL) == self.run_id), None)

    def continued(self, turns: Sequence[Turn]) -> Turn | None:
        """Returns the turn to follow for a request that has no message to send."""
        named = (turn for turn in reversed(turns) if self._asked is not None and turn.message_id == self._asked.id)
        unfinished = (turn for turn in turns if not turn.has_ended)
        return next(named, None) or next(unfinished, None) or (turns[-1] if turns else None)

    def cancels(self, question: Json) -> bool:
        return (entry := self._resume.get(question["questionId"])) is not None and entry.status == "cancelled"

    def answer_to(self, question: Json) -> tuple[str, str] | None:
        """Returns the decision and the text with which the request answers this open question, if it does."""
        if (entry := self._resume.get(question["questionId"])) is None or entry.status != "resolved":
            return None
        payload = requests.read_part(entry.payload, _Payload, "a resume entry's payload")
        if question["kind"] == "question":
            return "reply", payload.text
        if payload.decision is not None:
            return payload.decision, payload.text
        if payload.approved is None:
            raise bad_request("a resume entry's payload needs `approved` or `decision`")
        return decision_for(question["kind"], payload.approved), payload.text

    def result_of(self, call_id: str) -> tuple[str, bool] | None:
        """Returns the text of the page's result for a call, and whether it is an error."""
        for each in reversed(self._messages):
            if each.role == "tool" and each.tool_call_id == call_id:
                texts = [part.text for part in each.read_parts() if part.text] + [each.error] * bool(each.error)
                return requests.storable("\n".join(map(str, texts))), each.error is not None
        return None

    def last_call_held(self, turn: Turn) -> str | None:
        """Returns the id of the last of the turn's calls that the page already has."""
        own = [each for each in self._messages if each.id.startswith(turn.run_id)]
        held = {call.id for each in own for call in each.tool_calls or ()}
        in_order = dict.fromkeys(entry["callId"] for entry in turn.entries if entry.get("callId") in held)
        return next(reversed(in_order), None)

    def reasoning_held(self, turn: Turn) -> list[str]:
        return [each.id for each in self._messages if each.role == "reasoning" and each.id.startswith(turn.run_id)]


def _message(given: _Message) -> requests.Message:
    texts, images = [], []
    for part in given.read_parts():
        if part.type == "text":
            texts.append(part.text)
        elif part.type == "image" and part.source is not None:
            decode = requests.from_base64 if part.source.type == "data" else requests.from_data_url
            images.append(decode(part.source.value))
        else:
            raise bad_request("a message can hold only text and images")
    return requests.make_message(given.id, texts, images)


def _declaration(tool: _Tool) -> Json:
    """The page decides for itself whether to ask its user, so the server is told that no approval is needed."""
    parameters = {"type": "object"} | (tool.parameters or {})
    described = {"description": tool.description or tool.name, "parameters": parameters}
    return {"name": PAGE_PREFIX + tool.name, **described, "risk": "read", "claimsLate": True}


class EventWriter:
    """Writes one AG-UI run. It opens with a snapshot of the thread, and goes on from there in events.

    The snapshot reaches to the last call that the page already has, so that no call is announced to it twice. If the
    run is queued, the snapshot waits for its first event, and by then the `earlier` turns must be up to date.
    """

    def __init__(
        self, request: RunRequest, turn: Turn, earlier: Sequence[Turn], reply: Reply, *, scripted: bool
    ) -> None:
        self.page_calls: list[str] = []  # the ids of the calls that the run stops for
        self._request = request
        self._turn = turn
        self._earlier = earlier
        self._reply = reply
        self._scripted = scripted
        self._quiet_until = request.last_call_held(turn)
        self._is_queued = not all(each.has_ended for each in earlier)
        self._reasoning_ids = request.reasoning_held(turn)
        self._open: tuple[str, str] | None = None  # the kind and the id of the message that is being written

    def begin(self) -> Iterator[Json]:
        yield _started(self._request) | {"metadata": {"scripted": self._scripted}}
        if self._quiet_until is None and not self._is_queued:
            yield from self._opening()

    def take(self, event: events.Event) -> Iterator[Json]:
        if self._is_queued:
            self._is_queued = False
            yield from self._opening()
        for change in self._reply.take(event):
            if self._quiet_until is None:
                yield from self._events(change)
            elif self._quiet_until in self._reply.calls:
                self._quiet_until = None
                yield from self._opening()

    def end(self) -> Iterator[Json]:
        yield from self._close()
        if (result := self._reply.result) is None:
            question = self._reply.question
            pending = {"type": "success", "pendingToolCallIds": self.page_calls}
            yield _finished(
                self._request, {"type": "interrupt", "interrupts": [_interrupt(question)]} if question else pending
            )
            return
        yield self._snapshot()
        if result.stop_reason in ("complete", "aborted"):
            outcome = {"type": "success" if result.stop_reason == "complete" else "cancelled"}
            yield _finished(self._request, outcome) | {"usage": _usage(result)}
        else:
            yield {"type": "RUN_ERROR", "code": result.stop_reason, "message": failure(result), "usage": _usage(result)}

    def fail(self, code: str, message: str) -> Iterator[Json]:
        yield {"type": "RUN_ERROR", "code": code, "message": message}

    def _opening(self) -> Iterator[Json]:
        """A client puts the messages that it lacks at the end. So it is first cut back to before the first of them."""
        snapshot, held = self._snapshot(), self._request.ids_held
        start = list(takewhile(lambda message: message["id"] in held, snapshot["messages"]))
        if any(message["id"] in held for message in snapshot["messages"][len(start) :]):
            yield snapshot | {"messages": start}
        yield snapshot

    def _snapshot(self) -> Json:
        messages = [message for turn in self._earlier for message in _messages(turn, Reply.of(turn, ()))]
        messages += _messages(self._turn, self._reply)
        # A client keeps the reasoning that a snapshot without any leaves out, and would add to it. So it is emptied.
        if not any(each["role"] == "reasoning" for each in messages):
            messages += [{"id": each, "role": "reasoning", "content": ""} for each in self._reasoning_ids]
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def _events(self, change: Change) -> Iterator[Json]:
        match change:
            case events.Text(text):
                yield from self._write("TEXT_MESSAGE", _text_id(self._reply, self._reply.steps[-1]), text)
            case events.Thinking(text):
                yield from self._write("REASONING_MESSAGE", _reasoning_id(self._reply, self._reply.steps[-1]), text)
            case events.Notice(kind, text):
                yield notice(kind, text)
            case StepChanged("withdrawn", _):
                yield from self._close()
                yield self._snapshot()
            case CallChanged("made", call):
                yield from self._close()
                named, function = {"toolCallId": call.id}, _function(call)
                parent = _text_id(self._reply, self._reply.steps[-1])
                yield {"type": "TOOL_CALL_START", **named, "toolCallName": function["name"], "parentMessageId": parent}
                yield {"type": "TOOL_CALL_ARGS", **named, "delta": function["arguments"]}
                yield {"type": "TOOL_CALL_END", **named}
            case CallChanged("result", call):
                message = _result(self._reply, call)
                fields = {name: message[name] for name in ("toolCallId", "content", "role", "metadata")}
                yield {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **fields}

    def _write(self, kind: str, message_id: str, text: str) -> Iterator[Json]:
        if self._open != (kind, message_id):
            yield from self._close()
            self._open, role = (kind, message_id), "assistant" if kind == "TEXT_MESSAGE" else "reasoning"
            if role == "reasoning":
                self._reasoning_ids += [message_id] * (message_id not in self._reasoning_ids)
                yield {"type": "REASONING_START", "messageId": message_id}
            yield {"type": f"{kind}_START", "messageId": message_id, "role": role}
        yield {"type": f"{kind}_CONTENT", "messageId": message_id, "delta": text}

    def _close(self) -> Iterator[Json]:
        if self._open is not None:
            (kind, message_id), self._open = self._open, None
            yield {"type": f"{kind}_END", "messageId": message_id}
            if kind == "REASONING_MESSAGE":
                yield {"type": "REASONING_END", "messageId": message_id}


def empty_run(request: RunRequest) -> list[Json]:
    """The events for a thread that has no message yet."""
    return [_started(request), _finished(request, {"type": "success"})]


def notice(kind: str, text: str) -> Json:
    return {"type": "CUSTOM", "name": "notice", "value": {"kind": kind, "text": text}}


def _started(request: RunRequest) -> Json:
    return {"type": "RUN_STARTED", "threadId": request.thread_id, "runId": request.run_id, "protocolVersion": "1.0"}


def _finished(request: RunRequest, outcome: Json) -> Json:
    return {"type": "RUN_FINISHED", "threadId": request.thread_id, "runId": request.run_id, "outcome": outcome}


def _messages(turn: Turn, reply: Reply) -> list[Json]:
    asked = {"id": turn.message_id, "role": "user", "content": _content(turn.prompt["text"], turn.prompt["images"])}
    messages: list[Json] = [asked | {"metadata": {_ANSWERED_BY: turn.run_id}} if reply.result else asked]
    for step in reply.steps:
        if step.thinking:
            messages.append({"id": _reasoning_id(reply, step), "role": "reasoning", "content": "".join(step.thinking)})
        if step.text or step.calls:
            calls = [{"id": call.id, "type": "function", "function": _function(call)} for call in step.calls]
            said = {"id": _text_id(reply, step), "role": "assistant", "content": "".join(step.text)}
            messages.append(said | {"toolCalls": calls} if calls else said)
        messages += [_result(reply, call) for call in step.calls if call.result is not None]
    return messages


def _text_id(reply: Reply, step: Step) -> str:
    return f"{reply.run_id}-{step.number}"


def _reasoning_id(reply: Reply, step: Step) -> str:
    return f"{reply.run_id}-{step.number}-reasoning"


def _function(call: Call) -> dict[str, str]:
    return {"name": call.tool.removeprefix(PAGE_PREFIX), "arguments": msgspec.json.encode(call.arguments).decode()}


def _result(reply: Reply, call: Call) -> Json:
    result = call.result
    assert result is not None
    flags = {"isError": result.is_error, "effectUnknown": result.effect_unknown}
    message = {"id": f"{reply.run_id}-{call.id}", "role": "tool", "toolCallId": call.id, "metadata": flags}
    return (
        message
        | {"content": _content(result.text, result.images)}
        | ({"error": result.text} if result.is_error else {})
    )


def _content(text: str, images: list[dict[str, str]]) -> str | list[Json]:
    if not images:
        return text
    sources = [{"type": "data", "value": image["data"], "mimeType": image["mimeType"]} for image in images]
    return [
        *([{"type": "text", "text": text}] if text else []),
        *({"type": "image", "source": each} for each in sources),
    ]


def _interrupt(question: events.Question) -> Json:
    schema: Json = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    if question.kind in _DECISIONS:
        schema["properties"] |= {"approved": {"type": "boolean"}, "decision": {"enum": _DECISIONS[question.kind]}}
        schema["required"] = []
    return {
        "id": question.question_id,
        "reason": _REASONS[question.kind],
        "message": wording(question),
        "toolCallId": question.call_id,
        "responseSchema": schema,
        "metadata": {"kind": question.kind, "preview": question.preview},
    }


def _usage(result: RunResult) -> list[Json]:
    if (usage := result.usage) is None:
        return []
    labels = {name: label for name, label in (("provider", result.provider), ("model", result.model)) if label}
    totals = {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.input + usage.output}
    cached = {"cachedInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write}
    return [labels | totals | cached | {"reasoningTokens": usage.reasoning}]
