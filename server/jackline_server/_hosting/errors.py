"""Which errors cross the wire, and how the others are logged."""

import logging
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from jackline_protocol._messages import WireError
from jackline_protocol._text import clean_text

from .._store.errors import CommitUnknown, SessionExists, SessionGone, StoreError

if TYPE_CHECKING:
    from .._store.leases import Owner

log = logging.getLogger("jackline")


class ServiceError(Exception):
    """Raised by a method to refuse a call. The caller gets `code` and `message`, and is promised nothing was done."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class OwnedElsewhere(ServiceError):
    """Another live node has the session."""

    def __init__(self, owner: "Owner") -> None:
        super().__init__("store_unavailable", "nothing was done: another node has the session; try again")
        self.owner = owner


def over_limit(what: str, setting: str, limit: int) -> ServiceError:
    return ServiceError("limit_exceeded", f"{what}: the server's limit {setting} is {limit}")


def to_wire(error: Exception, where: str) -> WireError:
    match error:
        case ServiceError():
            return WireError(clean_text(str(error.code))[:100] or "error", clean_text(str(error.message))[:2000])
        case CommitUnknown():
            return WireError("outcome_unknown", "the store failed while it committed; resolve the request")
        case SessionGone():
            return WireError("session_not_found", str(error))
        case SessionExists():
            return WireError("session_exists", str(error))
        case StoreError():
            return WireError("store_unavailable", clean_text(f"nothing was done: {error}"))
    log_failure(where, error)
    return WireError("internal_error", "the server met an unexpected error; its log says where")


def log_failure(where: str, error: BaseException) -> None:
    """Log the type and the stack. The exception's own text may quote a payload, so it is left out."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = [
        f"{Path(frame.f_code.co_filename).name}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    log.error("%s failed with %s at %s", where, type(error).__name__, " < ".join(reversed(frames[-8:])))
