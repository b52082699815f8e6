"""What a vendor's error means for the loop, and for the person who reads it."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from .base import FailureKind, ModelError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large"
    r"|maximum (context|model|prompt) length"
    r"|(exceed|longer than|larger than|greater than)[a-z' ]{0,40}context (length|size|window|limit)"
    r"|context (length|size|window) (is only|(has been )?exceeded)"
    r"|(prompt|input) (is )?too long",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_(hard_limit|not_active)|credit balance is too low|specified API usage limits",
    re.IGNORECASE,
)

# An error inside a stream has no status of its own, but its type or code often stands for one.
_IMPLIED_STATUS = {
    "invalid_request_error": 400,
    "invalid_api_key": 401,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "model_not_found": 404,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def classify(body: str, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """The failure that an error response stands for or, with no `status`, an error event."""
    error = _error_object(body)
    said = str(error.get("message") or error.get("detail") or body).strip()
    kind, what, remedy = _meaning(body, status or _implied_status(error))
    heading = f"{what} (HTTP {status})" if status else what
    message = f"{heading}; {remedy}." + (f" It said: {said}" if said else "")
    return ModelError(kind, message, raw=body or None, retry_after=_retry_after(headers or {}))


def _meaning(body: str, status: int) -> tuple[FailureKind, str, str]:
    if status == 402 or _NO_CREDIT.search(body):
        return "blocked", "The model's account is out of credit", "add credit or use another key"
    if status == 429:  # ahead of overflow, since a rate limit also speaks of too many tokens
        return "transient", "The model server is limiting requests", "try again later"
    if status in (401, 403):
        return "blocked", "The model server refused access", "check the API key, and that it may use this model"
    if _OVERFLOW.search(body):
        return "overflow", "The conversation is too long for the model", "compact it or start a new session"
    if status >= 500 or status == 408:
        return "transient", "The model server failed", "try again later"
    if status in (404, 405) or status < 400:
        return "fatal", "The model server has no such model or path", "check --model and --base-url (often ends in /v1)"
    return "fatal", "The model server rejected the request", "change the request or the model"


def _error_object(body: str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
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
