"""What a service is: a plain class whose public methods and states are its members."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, TypeVar, overload

_AUDIENCE = "_jackline_audience"

F = TypeVar("F", bound=Callable[..., Any])
Audience = Literal["operators", "owner", "guests"]  # each includes those before it


class Kind(enum.Enum):
    READ = enum.auto()
    LOCAL = enum.auto()
    TRANSACTIONAL = enum.auto()
    EXTERNAL = enum.auto()

    def __init__(self, _: int) -> None:
        self.is_change = self.name in ("TRANSACTIONAL", "EXTERNAL")


def _declare(kind: Kind, method: F) -> F:
    method.__dict__["_jackline_kind"] = kind
    return method


def kind_of(method: Callable[..., Any]) -> Kind:
    return getattr(method, "_jackline_kind", Kind.EXTERNAL)


def read(method: F) -> F:
    """Declare that a method changes nothing that lasts. It takes no receipt and may overtake other calls."""
    return _declare(Kind.READ, method)


def local(method: F) -> F:
    """Declare that a method changes only its own connection."""
    return _declare(Kind.LOCAL, method)


def transactional(method: F) -> F:
    """Declare that a method's whole effect is what it appends to its `Change` parameter.

    The entries and the receipt commit together. The method decides, and leaves its own state to `on_entries`.
    """
    return _declare(Kind.TRANSACTIONAL, method)


@overload
def for_members(target: F, /) -> F: ...
@overload
def for_members(*, guests: bool) -> Callable[[F], F]: ...
def for_members(target: Any = None, /, *, guests: bool = False) -> Any:
    """Let the member who owns a session call a method. On a service's class, it opens only the states.

    With `guests=True`, a member's token for that one session may too.
    """

    def declare(declared: F) -> F:
        setattr(declared, _AUDIENCE, "guests" if guests else "owner")
        return declared

    return declare if target is None else declare(target)


def audience_of(declared: object) -> Audience:
    """A subclass does not inherit it, since it may have states of its own."""
    audience: Audience = vars(declared).get(_AUDIENCE, "operators")
    return audience


class Service:
    """Subclass this. Arguments are checked against the annotations, and methods may be sync or async.

    A method with no decorator is external: it may do anything, and with a receipt it runs at most once. All methods
    run on the event loop, so blocking work belongs in `trio.to_thread`.
    """

    service_id: ClassVar[str]

    def __init__(self, session: object) -> None:
        """Called with the `Session` each time that it is opened, perhaps twice: start no work here."""

    def on_entries(self, entries: Sequence[dict[str, Any]]) -> None:
        """Fold journal entries, those of other services too: stored ones at opening, then each commit's."""

    def save_checkpoint(self) -> Any:
        """A JSON value that stands for all entries folded so far. With None, each opening folds the whole journal."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Start from a saved checkpoint. If this raises, the session is rebuilt from the whole journal."""

    async def on_open(self) -> None:
        """The journal is folded, and no call has arrived yet. Resume unfinished work here."""

    async def on_drain(self) -> None:
        """The server is stopping. It waits for this to return, up to its grace period."""
