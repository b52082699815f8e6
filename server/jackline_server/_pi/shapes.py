"""Journal entries in the shapes that Pi's client draws."""

import re
from typing import Any

import msgspec

from jackline_journal import entries as e

Json = dict[str, Any]

# Pi's client writes text to the terminal as it comes. One character stands for one, so that offsets hold.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STOP_REASONS = {"tool_calls": "toolUse", "length": "length", "aborted": "aborted"}
_WAITS_FOR = {"approval": "approval", "question": "a reply", "verdict": "a verdict"}
_SHORTENED = "\n\n[Shortened here. `jackline export` has all of it.]"


def harmless(value: Any) -> Any:
    if isinstance(value, str):
        return _CONTROLS.sub(lambda found: " " if found[0] == "\r" else "\ufffd", value)
    if isinstance(value, list):
        return [harmless(item) for item in value]
    if isinstance(value, dict):
        return {harmless(key): harmless(item) for key, item in value.items()}
    return value


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def user_message(text: str) -> Json:
    return {"role": "user", "content": [text_block(text)]}


def assistant_message(thinking: str, text: str, stop_reason: str) -> Json:
    content = [{"type": "thinking", "thinking": thinking}, text_block(text)]
    return {"role": "assistant", "content": content, "stopReason": stop_reason}


def model_reference(model: str | None) -> Json:
    provider, _, name = (model or "none:none").partition(":")
    return {"provider": provider, "modelId": name}


def waiting(question: e.Question) -> str:
    return f"The run waits for {_WAITS_FOR[question.kind]}"


def how_to_answer(question: e.Question, command: str) -> str:
    return f"{waiting(question)}: {question.text}\nPi's client cannot answer. In another terminal, run:\n{command}"


def ending(stop_reason: str, error: str | None) -> str:
    return f"The run ended: {stop_reason}" + (f". {error}" if error else "")


def to_pi(entry: e.AgentEntry, answer_command: str, *, clipped: bool) -> Json | None:
    """None for an entry with nothing to show."""
    head = {"id": str(entry.id), "seq": entry.id, "timestamp": entry.time}
    if message := _message(entry, _SHORTENED * clipped):
        return head | {"type": "message", "message": harmless(message)}
    if remark := _remark(entry, answer_command):
        return head | {"type": "custom", "customType": harmless(remark)}  # the client shows just this name
    return None


def _message(entry: e.AgentEntry, suffix: str) -> Json | None:
    match entry:
        case e.User():
            return user_message(entry.text + suffix + "\n[image]" * len(entry.images))
        case e.Assistant():
            thinking = "\n\n".join(block.text for block in entry.thinking)
            message = assistant_message(thinking, entry.text + suffix, _STOP_REASONS.get(entry.finish, "stop"))
            message["content"] += [msgspec.to_builtins(call) | {"type": "toolCall"} for call in entry.tool_calls]
            return message
        case e.FailedAttempt():  # it takes the place of the streamed text
            return assistant_message("", "", "error") | {"errorMessage": entry.error}
        case e.ToolEnd():
            return {
                "role": "toolResult",
                "toolCallId": entry.call_id,
                "toolName": entry.tool,
                "content": [text_block(entry.text + suffix)],
                "isError": entry.is_error,
                "details": {"diff": _diff(entry.diff)} if entry.diff else {},
            }
    return None


def _remark(entry: e.AgentEntry, answer_command: str) -> str | None:
    match entry:
        case e.Question():
            return how_to_answer(entry, answer_command) + "\n"  # keeps the client's bracket off the command
        case e.Answer():
            return f"Answered: {entry.decision} {entry.text}".rstrip()
        case e.Notice() | e.Fork() | e.Rewind():
            return entry.text
        case e.Dropped():
            return f"A steering message never reached the model: {entry.reason}"
        case e.Compaction():
            return f"Compacted from {entry.tokens_before} tokens to about {entry.tokens_after}"
        case e.RunEnd() if entry.stop_reason != "complete":
            return ending(entry.stop_reason, entry.error)
    return None


def _diff(unified: str) -> str:
    """The client colours a line whose sign is followed by a space."""
    hunks = unified[unified.find("\n@@") + 1 :]
    return "\n".join("  ..." if line.startswith("@@") else f"{line[:1]} {line[1:]}" for line in hunks.splitlines())
