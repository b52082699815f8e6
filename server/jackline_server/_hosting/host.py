"""What all connections of one server share."""

import trio

from .._store.store import Store
from .changes import Changes
from .limits import Limits
from .members import Hosted
from .outbox import Backlog
from .service import Service
from .tokens import Tokens


class Host:
    def __init__(self, store: Store, limits: Limits, nursery: trio.Nursery) -> None:
        self.server_id = store.server_id
        self.limits = limits
        self.nursery = nursery  # owns the calls, since one with a receipt outlives its connection
        self.backlog = Backlog(limits)
        self.changes = Changes(store, nursery)
        self.tokens = Tokens(store.epoch, nursery)
        self.services: dict[str, Hosted] = {}
        self.decoding = trio.CapacityLimiter(1)  # more threads would only take turns from the event loop
        self.connections = 0
        self.draining = False
        self.changes_in_flight = 0
        nursery.start_soon(self.backlog.serve)

    def provide(self, service: Service) -> None:
        self.services[service.service_id] = Hosted(service)
