"""Which errors cross the wire. The others are logged, and sent as `internal_error`."""

from jackline_protocol._messages import WireError
from jackline_protocol._text import clean_text

from .._failures import log_failure
from .._store import CommitUnknown, OverLimit, SessionExists, SessionGone, SessionInUse, StoreError


class ServiceError(Exception):
    """Raised by a method to refuse a call. The caller gets `code` and `message`, and is promised nothing was done."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def over_limit(what: str, setting: str, limit: int) -> ServiceError:
    return ServiceError("limit_exceeded", f"{what}: the server's limit {setting} is {limit}")


def not_found() -> ServiceError:
    return ServiceError("session_not_found", "no session has that id")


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
        case SessionInUse():
            return WireError("session_in_use", str(error))
        case OverLimit():
            return WireError("limit_exceeded", str(error))
        case StoreError():
            return WireError("store_unavailable", clean_text(f"nothing was done: {error}"))
    log_failure(where, error)
    return WireError("internal_error", "the server met an unexpected error; its log says where")
