"""The control service that every target has."""

from typing import Annotated, Any

from msgspec import Meta

from jackline_protocol._codec import encode_payload
from jackline_protocol._errors import ProtocolValidationError
from jackline_protocol._frames import MAX_FRAME_LENGTH
from jackline_protocol._services import CONTROL, Mode

from .caller import Caller
from .errors import ServiceError
from .host import Host
from .members import Encoded
from .permissions import check_audience
from .service import Service, audience_of, for_members, local, read
from .session import HostedSession

# The id is repeated in every update, so a long one would multiply the server's work.
SubscriptionId = Annotated[str, Meta(min_length=1, max_length=1024)]


class Control(Service):
    service_id = CONTROL

    def __init__(self, host: Host, session: HostedSession | None) -> None:
        self._host = host
        self._session = session
        self._on_session = session is not None

    @for_members(guests=True)
    @read
    def catalogue(self) -> list[dict[str, str]]:
        return [{"serviceId": service_id, "mode": "singleton"} for service_id in self._host.catalogue(self._session)]

    @for_members(guests=True)
    @local
    def subscribe(self, caller: Caller, subscription_id: SubscriptionId, service_id: str, mode: Mode) -> Any:
        """Never waits, so no update can fall between the snapshot and its response."""
        hosted = self._host.find(self._session, service_id)
        assert caller.grant is not None
        check_audience(caller.grant, audience_of(type(hosted.service)))
        if mode != "singleton":
            raise ServiceError("service_mode_mismatch", "that service is a singleton")
        subscription = caller.subscribe(subscription_id, hosted, on_session=self._on_session)
        snapshot = {"serviceId": service_id, "mode": mode}
        try:
            encoded = encode_payload({**snapshot, "instances": [hosted.snapshot()]})
        except ProtocolValidationError:
            encoded = None
        if encoded is not None and len(encoded) < MAX_FRAME_LENGTH - 4096:
            return Encoded(encoded)
        subscription.catch_up(available=False)
        return {**snapshot, "instances": []}

    @for_members(guests=True)
    @local
    def unsubscribe(self, caller: Caller, subscription_id: str) -> None:
        caller.unsubscribe(subscription_id, on_session=self._on_session)
