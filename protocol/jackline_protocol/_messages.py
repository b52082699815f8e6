"""The envelopes that frames carry."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

VERSION = 8

Id = Annotated[str, Meta(min_length=1)]
ServerId = Annotated[str, Meta(pattern=r"^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}\Z")]


class Strict(Struct, rename="camel", forbid_unknown_fields=True):
    """A map with exactly its declared keys."""


class Message(Strict, tag_field="type"):
    pass


class Target(Strict):
    """The server, or one attachment to one of its sessions."""

    server_id: ServerId
    session_id: Id | UnsetType = UNSET
    attachment_id: Id | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.session_id is UNSET) != (self.attachment_id is UNSET):
            raise ValueError("Expected `sessionId` and `attachmentId` together")


class SessionTarget(Strict):
    server_id: ServerId
    session_id: Id
    attachment_id: Id


class WireError(Strict):
    code: Id
    message: str


class ClientHello(Message, tag="hello"):
    version: Annotated[int, Meta(ge=0)]


class Request(Message, tag="request"):
    id: Id
    target: Target
    call: Any


class Cancel(Message, tag="cancel"):
    id: Id
    target: Target


class ServerHello(Message, tag="hello"):
    version: Literal[8]
    server_id: ServerId


class HelloError(Message, tag="hello_error"):
    error: WireError


class Response(Message, tag="response"):
    id: Id
    ok: bool
    result: Any = UNSET
    error: WireError | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.ok != (self.error is UNSET) or not (self.ok or self.result is UNSET):
            raise ValueError("Expected `error` when `ok` is false, and `result` only when it is true")


class ServiceUpdate(Message, tag="service_update"):
    subscription_id: Id
    update: Any


class Attachment(Message, tag="attachment"):
    attachment: SessionTarget | None


ClientMessage = ClientHello | Request | Cancel
ServerMessage = ServerHello | HelloError | Response | ServiceUpdate | Attachment
