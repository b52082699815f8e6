"""Where a session is served: the one seam between a lone server and a node among several.

`Routing` is the lone server's answer to each question, which is always "here". A node is built with the cluster's
subclass instead, and nothing else in the network, hosting or the services differs between the two.
"""

from typing import Protocol

from jackline_protocol._messages import WireError

from .._hosting import Caller, Dispatcher, Host, HostedSession, Peer
from .._store import Store, journal, staging
from .._store.journal import SessionRow


class LocalSessions(Protocol):
    """What routing may ask of the registry."""

    async def open(self, session_id: str) -> HostedSession: ...

    def removed(self, session_id: str, incarnation: str) -> None: ...


class Routing:
    def __init__(self, store: Store) -> None:
        self._store = store

    # Asked by the network

    def reaches_store(self) -> bool:
        return True

    async def refusal(self) -> WireError | None:
        """Why a new connection cannot be served now, if it cannot."""
        return None

    def dispatcher(self, host: Host, peer: Peer) -> Dispatcher:
        """What takes a new connection's requests."""
        return Dispatcher(Caller(host, peer))

    # Asked by hosting and the services

    async def attach(self, caller: Caller, session_id: str, here: LocalSessions) -> None:
        caller.attach(await here.open(session_id))

    async def is_live(self, epoch: int) -> bool:
        """Whether an epoch other than the store's own can still commit."""
        return False

    # Asked by the registry

    async def take(self, session_id: str) -> SessionRow | None:
        """Get the right to open a session. Returns None if there is no such session."""
        return await self._store.read(lambda db: journal.find_session(db, session_id))

    async def give_up(self, incarnation: str) -> None:
        """Undo `take`. It takes effect ahead of any `take` that is called later."""

    async def hands_over(self, session: HostedSession) -> bool:
        """The server is stopping, and this session's work has paused. Returns whether to give the session up now."""
        return False

    async def abandoned(self) -> list[str]:
        """The incarnations whose folders and staged entries nobody needs."""
        return await self._store.read(staging.removed)

    def is_current(self, row: SessionRow) -> bool:
        """Whether the row has the summary of its session, which is not open here."""
        return not row.active

    def wants_a_client(self) -> None:
        """A session wants a client, and none listens here."""
