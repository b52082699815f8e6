"""The plain values that the client hands out. Fields that a newer server adds are ignored."""

from typing import Any, Literal

from msgspec import Struct

from jackline_journal.entries import Usage

LOCAL_PRINCIPAL = "local"  # that of the Unix socket, where no token is needed


class _Value(Struct, frozen=True, rename="camel"):
    pass


class ConnectionState(_Value, frozen=True):
    """`reason` says why the last link ended, or why the last try failed."""

    status: Literal["connecting", "connected", "reconnecting", "closed"]
    reason: str | None = None


class Access(_Value, frozen=True):
    """What a token allows. `role` is operator, viewer or member, and `expires_at` is in epoch milliseconds."""

    principal: str
    role: str
    session_id: str | None = None
    expires_at: int | None = None

    @property
    def is_guest(self) -> bool:
        """Whether it is a member's token for one session, which someone else owns."""
        return self.role == "member" and self.session_id is not None

    @property
    def identity(self) -> str:
        """The name under which the server keeps its keys and tools: `@ann` for the member `ann`, else the principal."""
        return f"@{self.principal}" if self.role == "member" and not self.is_guest else self.principal


class SessionInfo(_Value, frozen=True):
    """Times are epoch milliseconds. A plain Pi server gives only the first two fields."""

    session_id: str
    created_at: int
    updated_at: int | None = None
    name: str | None = None
    status: str | None = None
    incarnation: str | None = None
    labels: dict[str, str] = {}
    stop_reason: str | None = None  # of its last run
    failed: bool = False  # it is idle, and its last run was neither complete nor aborted
    owner: str = "local"  # the member who owns it, or else "local"

    def __hash__(self) -> int:
        return hash((self.session_id, self.created_at))


class Page(_Value, frozen=True):
    """Entries in ascending order, and whether there are `more` in the direction of paging."""

    entries: list[dict[str, Any]]
    more: bool


class RunResult(_Value, frozen=True):
    """`status` is queued, running, waiting or ended. `stop_reason` is None until the run has ended."""

    run_id: str
    status: str
    stop_reason: str | None = None
    text: str = ""
    error: str | None = None
    raw_error: str | None = None
    raw_stop_reason: str | None = None
    provider: str | None = None
    model: str | None = None
    usage: Usage | None = None
    output: Any = None  # the typed result, if one was asked for and the run is complete


class FileChange(_Value, frozen=True):
    """`path` is relative to the workspace, and ends in a slash for a folder. `kind` is added, modified or removed.

    `diff` is in git's format. It is empty if that cannot show the change, and None if the file is too large.
    """

    path: str
    kind: str
    diff: str | None = None


class Receipt(_Value, frozen=True):
    """What became of one attempt: committed, not_committed, key_used or unknown."""

    status: str
    result: Any = None
    erased: bool = False  # it was committed, and its result went with its session


class UnknownRequest(_Value, frozen=True):
    """A change that may or may not have happened."""

    request_id: str
    key: str
    server_id: str
    session_id: str | None
    service: str
    member: str
    args: list[Any]
    attachment_id: str | None = None
    reason: str = "the client stopped before it had an answer"
    principal: str = LOCAL_PRINCIPAL
    incarnation: str | None = None  # tells its session from a later one with the same id
    replaces: str | None = None  # the id of the attempt that `finish` sent this one in place of

    def __repr__(self) -> str:  # without `args`, since a repr ends up in logs
        return f"<UnknownRequest {self.request_id} {self.service}.{self.member}: {self.reason}>"


class Evidence(_Value, frozen=True):
    """One thing that happened on a link. `time` is on the event loop's clock. It never holds a payload."""

    time: float
    session_id: str | None
    kind: str
    details: dict[str, Any]
