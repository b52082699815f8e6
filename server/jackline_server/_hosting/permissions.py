"""Who may call what. Every call passes `check`.

A member may call only the methods that say `@for_members`. Which sessions it finds is decided in the store's `owners`.
"""

from typing import NamedTuple

from jackline_protocol._services import (
    ACCESS,
    AGENT,
    CONTROL,
    DOCTOR,
    MANAGEMENT,
    PROBE,
    RECEIPTS,
    SESSIONS,
    TOOLS,
    Call,
)

from .._world import now_ms
from .errors import ServiceError
from .service import Audience, Kind


class Grant(NamedTuple):
    """What a connection may do."""

    principal: str
    role: str
    session_id: str | None = None
    expires_at: int | None = None
    token_id: str | None = None

    @property
    def member(self) -> str | None:
        """The member whose own sessions this grant is for. None for other roles, and for a guest."""
        return self.principal if self.role == "member" and self.session_id is None else None

    @property
    def is_guest(self) -> bool:
        """Whether it is a member's token for one session, which someone else owns."""
        return self.role == "member" and self.session_id is not None

    @property
    def identity(self) -> str:
        """Whose receipts and client tools are its own. A member shares none with an operator of the same name."""
        return self.principal if self.member is None else f"@{self.principal}"

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now_ms()


OWNER = Grant("local", "operator")  # whoever can open the Unix socket

# Reads that leave something behind (a fence, text that others see, a line in the log), or show who else has access.
_OPERATORS_READS = {(RECEIPTS, "resolve"), (PROBE, "stream"), (PROBE, "clear"), (PROBE, "fail"), (ACCESS, "list")}
_OPERATORS_READS |= {(DOCTOR, "describe"), (DOCTOR, "check")}  # they show the settings, and spend tokens
_OPERATORS_READS |= {(TOOLS, "next")}  # it keeps the news from another client for a moment
# All that a token for one session may call on the server target. The second kind must name that session.
_ABOUT_NO_OTHER_SESSION = {
    (CONTROL, "catalogue"),
    (CONTROL, "unsubscribe"),
    (ACCESS, "authenticate"),
    (MANAGEMENT, "detach"),
    (SESSIONS, "list"),
    (SESSIONS, "watch"),
    (TOOLS, "next"),
    (RECEIPTS, "resolve"),
}
_ABOUT_A_NAMED_SESSION = {(MANAGEMENT, "attach"), (SESSIONS, "get")}


def unauthorized(message: str) -> ServiceError:
    return ServiceError("unauthorized", message)


def check(grant: Grant | None, call: Call, kind: Kind, audience: Audience, *, on_session: bool) -> None:
    """Refuse a call that the grant does not cover. The store is never asked, so a refusal tells nothing of it."""
    if grant is OWNER:
        return
    name = (call.service_id, call.member)
    if grant is None or grant.expired:
        check_stranger(call)
        return
    if grant.role == "member":
        check_audience(grant, audience)
    elif grant.role != "operator" and (kind.is_change or name in _OPERATORS_READS):
        raise ServiceError("forbidden", "a viewer's token may only watch; this needs an operator's")
    if grant.session_id is not None and not _within_session(grant.session_id, call, on_session):
        raise ServiceError("forbidden", "this token is for one session, and that call reaches beyond it")


def check_audience(grant: Grant, audience: Audience) -> None:
    if grant.role == "member" and audience == "operators":
        raise ServiceError("forbidden", "that is not open to members; it needs an operator's token")
    if grant.is_guest and audience == "owner":
        raise ServiceError("forbidden", "that is for the session's owner, and this token is a guest's")


def check_stranger(call: Call) -> None:
    if (call.service_id, call.member) != (ACCESS, "authenticate"):
        raise unauthorized(f"this needs a valid token: the first call must be {ACCESS}.authenticate(token)")


def _within_session(session_id: str, call: Call, on_session: bool) -> bool:
    name, first = (call.service_id, call.member), next(iter(call.args), None)
    if on_session:  # it can have attached to no other
        return not (name == (AGENT, "configure") and isinstance(first, dict) and "workspace" in first)
    return name in _ABOUT_NO_OTHER_SESSION or (name in _ABOUT_A_NAMED_SESSION and first == session_id)
