"""A case, and one try of it against the target."""

import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import trio

from .._results import CaseInfo, ExchangeLine, Level
from .._transport import open_stream
from ._link import ProbedLink, Silent, same, show
from ._target import ServerUnderTest

DELIVERIES = ("whole", "bytes", "joined")
# What a case can need. The first that it does need names its profile.
_PROFILES = ("restart", "tools", "receipts", "jackline", "probe")
_KEPT_LINES = 60

Body = Callable[..., Awaitable[None]]
BodyT = TypeVar("BodyT", bound=Body)


class Skipped(Exception):
    """The case does not apply to this target."""


@dataclass(frozen=True)
class Case:
    info: CaseInfo
    needs: frozenset[str]
    deliveries: tuple[str, ...]
    body: Body
    args: tuple[Any, ...]


class Group:
    """Cases that share the middle of their ids, and what they need of the target."""

    def __init__(self, name: str, needs: str = "") -> None:
        self.name, self._needs = name, needs
        self.cases: list[Case] = []

    def case(
        self, name: str, rule: str, title: str, *args: Any, needs: str = "", level: Level = "MUST", vary: bool = True
    ) -> Callable[[BodyT], BodyT]:
        """Register a body, which gets a `ServerTrial` and `args`. Without `vary`, frames are only sent whole."""
        needed = frozenset(f"{self._needs} {needs}".split())
        profile = next((profile for profile in _PROFILES if profile in needed), "core")
        info = CaseInfo(f"server.{self.name}.{name}", level, rule, profile, title)

        def register(body: BodyT) -> BodyT:
            self.cases.append(Case(info, needed, DELIVERIES if vary else DELIVERIES[:1], body, args))
            return body

        return register


def unique() -> str:
    return f"conformance-{secrets.token_hex(8)}"


class ServerTrial:
    def __init__(self, target: ServerUnderTest, delivery: str = "whole") -> None:
        self.target, self.delivery = target, delivery
        self._links: list[ProbedLink] = []
        self._lines: deque[tuple[int, Literal["kit", "target", "note"], Any]] = deque(maxlen=_KEPT_LINES)

    async def __aenter__(self) -> "ServerTrial":
        return self

    async def __aexit__(self, *_: object) -> None:
        for link in self._links:
            await trio.aclose_forcefully(link.stream)

    def note(self, link: int, sender: Literal["kit", "target", "note"], what: Any) -> None:
        self._lines.append((link, sender, what))

    def exchange(self) -> list[ExchangeLine]:
        return [
            ExchangeLine(link, sender, what[:600] if isinstance(what, str) else show(what))
            for link, sender, what in self._lines
        ]

    async def flush(self) -> None:
        for link in self._links:
            await link.flush()

    async def open(self) -> ProbedLink:
        """Open a connection, and send nothing on it."""
        with trio.move_on_after(self.target.patience):
            while True:
                try:
                    stream = await open_stream(self.target.url, self.target.tls)
                except BlockingIOError:  # the listener's backlog is full
                    await trio.sleep(0.01)
                except OSError as error:
                    raise Silent(f"cannot connect: {error.strerror or error}") from None
                else:
                    self._links.append(ProbedLink(self, len(self._links) + 1, stream))
                    return self._links[-1]
        raise Silent("the server accepts no connection")

    async def ready(self, session_id: str = "") -> ProbedLink:
        """A connection after its handshake, attached if a session is named. Only what follows varies in delivery."""
        link = await self.open()
        link.delivery = "whole"
        await link.greet()
        if session_id:
            await link.attach(session_id)
        link.delivery = self.delivery
        return link

    async def shared(self) -> ProbedLink:
        return await self.ready(self.target.shared_session or await self.create(await self.ready()))

    async def fresh(self) -> ProbedLink:
        """Open a connection, and attach it to a new session."""
        link = await self.ready()
        link.delivery = "whole"
        await link.attach(await self.create(link))
        link.delivery = self.delivery
        return link

    async def beside(self, link: ProbedLink) -> ProbedLink:
        """Open another connection, and attach it to the session of `link`."""
        return await self.ready(link.session["sessionId"])

    def session_id(self) -> str:
        """An id that no session has. The kit removes that session in the end, should it exist by then."""
        self.target.made.add(name := unique())
        return name

    async def create(self, link: ProbedLink) -> str:
        name = self.session_id()
        same((await link.manage("create", {"id": name}))["sessionId"], name, "the new session's id")
        return name

    async def restart(self) -> None:
        if self.target.restart is None:
            raise Skipped("needs --spawn")
        await self.flush()
        self.note(0, "note", "the kit kills the server and starts it again")
        await self.target.restart()
