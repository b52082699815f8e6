"""The pytest plugin. Every run of pytest loads it, so it imports nothing of ours until a fixture is used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from . import BlockingRelay, ServerThread


@pytest.fixture
def jackline_serve() -> Iterator[Callable[..., "ServerThread"]]:
    """jackline_serve(script, **settings) starts a Jackline server with a scripted model, until the test ends."""
    from ._servers import ServerThread

    with ExitStack() as servers:

        def serve(*args: Any, **options: Any) -> ServerThread:
            return servers.enter_context(ServerThread(*args, **options))

        yield serve


@pytest.fixture
def jackline_relay() -> Iterator[Callable[..., "BlockingRelay"]]:
    """jackline_relay(url) starts a relay that breaks links on request, until the test ends."""
    from ._blocking import BlockingRelay

    with ExitStack() as relays:

        def relay(*args: Any, **options: Any) -> BlockingRelay:
            return relays.enter_context(BlockingRelay(*args, **options))

        yield relay
