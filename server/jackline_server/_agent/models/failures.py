"""What a vendor's error means for the loop, and for the person who reads it."""

import errno
import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from .base import Culprit, FailureKind, ModelError


def _any_of(*wordings: str) -> str:
    """A pattern. It is compiled when an error first needs it, since all of them would slow every start."""
    return "(?i)" + "|".join(wordings)


_OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size|context_?window_?exceeded",
    r"maximum (context|model|prompt|allowed input) length",
    r"(exceed|longer than|larger than|greater than)[a-z' ]{0,40}context (length|size|window|limit)",
    r"context (length|size|window) (is only|(has been )?exceed)|configured context size",
    r"(prompt|input) (is )?too long|prompt exceeds max",
    r"(input|prompt) token count.{0,40} exceeds",
    r"exceeded model token limit|token limit exceeded|too many (input )?tokens(?!, please wait| per)",
    r"reduce the length of the (messages|prompt|input)|range of input length",
    r"input tokens exceed|`inputs` tokens \+ `max_new_tokens`",
)
_TOO_MANY_BYTES = _any_of(
    r"request_too_large|(entity|payload|body) (is )?too large|(body|payload size) exceeds",
    r"too many images|too much media|(number of|at most \d+) image",
)
_NO_CREDIT = _any_of(
    r"insufficient[_ ](quota|balance|credits?|funds)|billing_(hard_limit|not_active)|credit balance is too low",
    r"credits (are|have been) (depleted|exhausted)|out of (budget|credits)|budget (has been )?exceeded",
    r"spend(ing)?[ _](cap|limit)|specified API usage limits|usage[ _]limit[ _](has been )?(reached|exceeded)",
    r"(daily|weekly|monthly) (usage |token |request )?(limit|quota|allowance)|RequestsPerDay|free-models-per-day",
)
_BAD_KEY = _any_of(r"API[ _]key (not valid|invalid|expired)|API_KEY_INVALID|(pass a valid|incorrect) API key")
_STALE_REASONING = _any_of(
    r"invalid.{0,20}signature.{0,20}thinking|thinking.{0,60}(cannot be modified|signature)|`redacted_thinking` block",
    r"(invalid|corrupt)[a-z]* thought.signature|thought.signature is not valid",
    r"encrypted[_ ]content|required (following|'reasoning') item|'rs_\w+' not found",
)
_GARBLED_CALL = _any_of(r'"code":\s*"tool_use_failed"')  # Groq blames the request, but the next answer may be sound
_NO_SUCH_MODEL = _any_of(r"model '[^']+' not found")
_ABOUT_IMAGES = _any_of(r"(?<![a-z])(images?|vision|multi-?modal|media)(?![a-z])")
_NOT_SUPPORTED = _any_of(r"not support|unsupported|no endpoints|is missing data required")
# An error inside a stream has no status of its own, but its type or code often stands for one.
_IMPLIED_STATUS = {
    "invalid_request_error": 400,
    "invalid_api_key": 401,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "model_not_found": 404,
    "not_found_error": 404,
    "request_too_large": 413,
    "invalid_prompt": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def classify(body: str, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """The failure that an error response stands for or, with no `status`, an error event."""
    error, headers = _error_object(body), headers or {}
    said = str(error.get("message") or error.get("detail") or body).strip()
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):  # the server behind OpenRouter
        behind = _error_object(raw := str(metadata["raw"])).get("message") or raw
        said += f" ({metadata.get('provider_name') or 'its provider'}: {behind})"
    code = status or _implied_status(error)
    kind, what, remedy = _meaning(body, code)
    culprit = _culprit(f"{said} {error.get('code')} {error.get('type')} {error.get('param')}", code, kind)
    if culprit == "size":
        kind, what, remedy = "overflow", "The request is too large for the model server", "send fewer or smaller images"
    elif culprit or (kind == "transient" and headers.get("x-should-retry") == "false"):
        kind = "fatal"
    elif kind != "overflow" and headers.get("x-should-retry") == "true":
        kind = "transient"
    heading = f"{what} (HTTP {status})" if status else what
    message = f"{heading}; {remedy}." + (f" It said: {said}" if said else "")
    return ModelError(kind, message, raw=body or None, retry_after=_retry_after(headers), culprit=culprit)


def is_shortage(error: BaseException) -> bool:
    """Whether this machine is out of descriptors or memory, which passes as other work ends."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


def _meaning(body: str, status: int) -> tuple[FailureKind, str, str]:
    if status == 402 or re.search(_NO_CREDIT, body):
        return "blocked", "The model's account is out of credit or quota", "add credit, wait, or use another key"
    if status == 429:  # ahead of overflow, since a rate limit also speaks of too many tokens
        return "transient", "The model server is limiting requests", "try again later"
    if status in (401, 403) or re.search(_BAD_KEY, body):
        return "blocked", "The model server refused access", "check the API key, and that it may use this model"
    if re.search(_OVERFLOW, body):
        return "overflow", "The conversation is too long for the model", "compact it or start a new session"
    if re.search(_GARBLED_CALL, body):
        return "transient", "The model wrote a tool call that its server could not read", "try again"
    # Some servers answer 500 or 404 when a model takes no images.
    if not (re.search(_ABOUT_IMAGES, body) and re.search(_NOT_SUPPORTED, body)):
        if status >= 500 or status in (408, 409):
            return "transient", "The model server failed", "try again later"
        if status == 404 and re.search(_NO_SUCH_MODEL, body):
            return "fatal", "The model server has no such model", "check --model, or for Ollama run `ollama pull`"
        if status in (404, 405) or status < 400:
            advice = "check --model and --base-url (often ends in /v1)"
            return "fatal", "The model server has no such model or path", advice
    return "fatal", "The model server rejected the request", "change the request or the model"


def _culprit(words: str, status: int, kind: FailureKind) -> Culprit | None:
    if kind != "blocked" and (status == 413 or (status == 400 and re.search(_TOO_MANY_BYTES, words))):
        return "size"
    if kind != "fatal":
        return None
    if re.search(_STALE_REASONING, words):
        return "reasoning"
    return "image" if status != 415 and re.search(_ABOUT_IMAGES, words) else None


def _error_object(body: str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(value, list) and value:  # as Gemini sends it
        value = value[0]
    if isinstance(value, dict):
        value = value.get("error") or value
    return value if isinstance(value, dict) else {"message": value}


def _implied_status(error: dict[str, Any]) -> int:
    for field in ("code", "status", "type"):
        label = str(error.get(field))
        if re.fullmatch(r"[45][0-9][0-9]", label):
            return int(label)
        if label in _IMPLIED_STATUS:
            return _IMPLIED_STATUS[label]
    return 500


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds

    from email.utils import mktime_tz, parsedate_tz  # slow to import, and seldom needed

    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
