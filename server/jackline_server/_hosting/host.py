"""What all connections of one server share."""

from collections.abc import Awaitable, Callable

import trio

from .._store import Store
from .change_runner import ChangeRunner
from .frame_memory import FrameMemory
from .limits import Limits
from .members import Hosted, find_service
from .notifier import Notifier
from .send_queue import Backlog
from .service import Service
from .session import HostedSession, ServiceFactory
from .tokens import Tokens
from .workers import Workers


class Host:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        nursery: trio.Nursery,
        is_live: Callable[[int], Awaitable[bool]],
        sweep: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.server_id = store.server_id
        self.limits = limits
        self.nursery = nursery  # owns the calls, since one with a receipt outlives its connection
        self.workers = Workers(nursery)
        self.backlog = Backlog(limits)
        self.changes = ChangeRunner(store, nursery, is_live, sweep)
        self.tokens = Tokens(store, nursery)
        self.services: dict[str, Hosted] = {}
        # Services that a session makes when they are first named. They do not see its opening.
        self.on_demand: dict[str, ServiceFactory] = {}
        self.frame_memory = FrameMemory(limits.max_server_frame_bytes)
        self.dense_thread = trio.CapacityLimiter(1)  # more threads would only take turns from the event loop
        self.connections = 0
        self.draining = False
        self.changes_in_flight = 0
        self.change_ended = Notifier()
        nursery.start_soon(self.backlog.serve)

    def end_changes(self, count: int) -> None:
        self.changes_in_flight -= count
        self.change_ended.notify()

    def provide(self, service: Service) -> None:
        self.services[service.service_id] = Hosted(service)

    def catalogue(self, session: HostedSession | None) -> list[str]:
        services = self.services if session is None else {**session.services, **self.on_demand}
        return [service_id for service_id in services if not service_id.startswith("jackline._")]

    def find(self, session: HostedSession | None, service_id: str) -> Hosted:
        if session is None:
            return find_service(self.services, service_id)
        if service_id not in session.services and service_id in self.on_demand:
            session.services[service_id] = Hosted(self.on_demand[service_id](session.public))
        return find_service(session.services, service_id)
