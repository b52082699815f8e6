"""The service that checks and manages tokens."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from jackline_protocol._cbor import encode_cbor
from jackline_protocol._messages import Strict
from jackline_protocol._services import ACCESS

from .._hosting import (
    OWNER,
    Caller,
    PendingChange,
    Service,
    ServiceError,
    Tokens,
    for_members,
    local,
    read,
    transactional,
)
from .._store.tokens import TokenRow
from .lifecycle import Lifecycle

_MEMBER = re.compile(r"[^\W_][\w.-]*", re.ASCII)  # it names a folder
_CENTURY = 100 * 365 * 86400


class NewToken(Strict):
    role: Literal["operator", "viewer", "member"]
    session_id: str | None = None
    expires_in: Annotated[float, Meta(gt=0, le=_CENTURY)] | None = None
    principal: Annotated[str, Meta(pattern=r"^[\w.-]{1,64}\Z")] | None = None


class AccessControl(Service):
    service_id = ACCESS

    def __init__(self, tokens: Tokens, lifecycle: Lifecycle, consoles: Sequence[str]) -> None:
        self._tokens = tokens
        self._lifecycle = lifecycle
        self._consoles = consoles

    @for_members(guests=True)
    @local
    def authenticate(self, caller: Caller, token: Any = None) -> dict[str, Any]:
        """A Unix socket needs no token, but one that is given counts there too."""
        if caller.has_called:
            raise ServiceError("invalid_request", "authenticate must be the first call, and comes once")
        grant = OWNER if token is None and caller.grant is OWNER else self._tokens.verify(token)
        caller.admit(grant)
        return {
            "principal": grant.principal,
            "role": grant.role,
            "sessionId": grant.session_id,
            "expiresAt": grant.expires_at,
        }

    @transactional
    async def create(self, change: PendingChange, new: NewToken) -> dict[str, Any]:
        session = None if new.session_id is None else await self._lifecycle.find(None, new.session_id)
        row, token = self._tokens.create(change, new.role, _principal(new), session, new.expires_in)
        described = _describe(row) | {"consoles": list(self._consoles)}
        change.receipt_result = encode_cbor(described | {"token": None})
        return described | {"token": token}

    @transactional
    def revoke(self, change: PendingChange, token_id: str) -> None:
        self._tokens.revoke(change, token_id)

    @read
    def list(self) -> Sequence[dict[str, Any]]:
        return [_describe(row) for row in self._tokens.valid()]


def _principal(new: NewToken) -> str:
    if new.role != "member":
        return new.principal or OWNER.principal
    if new.session_id is not None:
        return new.principal or "guest"
    if new.principal in (None, OWNER.principal) or not _MEMBER.fullmatch(name := new.principal or ""):
        rule = "ASCII letters, digits, dots, dashes and underscores, starting with a letter or digit, and not `local`"
        raise ServiceError("service_invalid_value", f"a member's token needs a principal: {rule}")
    return name


def _describe(row: TokenRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "principal": row.principal,
        "role": row.role,
        "sessionId": row.session_id,
        "createdAt": row.created_at,
        "expiresAt": row.expires_at,
    }
