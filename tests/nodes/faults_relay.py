"""One node's way to the database, as a TCP relay that can be cut."""

from contextlib import suppress
from urllib.parse import urlsplit

import trio

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)
_RECEIPT = b"\0\0\0\x09committed"  # a receipt's state, as a parameter with its length


class Relay:
    def __init__(self, database_url):
        self.url = database_url  # by way of the relay, once it runs
        self._address = urlsplit(database_url).hostname, urlsplit(database_url).port
        self._links = set()
        self._refusing = False
        self._flowing = trio.Event()
        self._flowing.set()
        self._on_commit = None
        self._of_a_change = False

    async def run(self, task_status):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        port = listeners[0].socket.getsockname()[1]
        self.url = self.url.replace(f":{self._address[1]}/", f":{port}/")
        await trio.serve_listeners(self._carry, listeners, task_status=task_status)

    async def reset(self, seconds):
        """Close every connection, and refuse new ones."""
        self._refusing = True
        for link in self._links:
            link.cancel()
        await trio.sleep(seconds)
        self._refusing = False

    async def silence(self, seconds):
        """Hold every byte, and deliver it late. Neither end is told."""
        self._flowing = trio.Event()
        await trio.sleep(seconds)
        self._flowing.set()

    async def lose_a_commits_answer(self, *, of_a_change):
        """The next COMMIT reaches the database, and its connection is closed in place of the answer."""
        self._of_a_change, self._on_commit = of_a_change, trio.Event()
        await self._on_commit.wait()

    async def _carry(self, node):
        if self._refusing:
            return
        doomed = has_receipt = False

        def passes_up(data):
            nonlocal doomed, has_receipt
            has_receipt = b"BEGIN" not in data and (has_receipt or _RECEIPT in data)
            if self._on_commit is not None and b"COMMIT" in data and (has_receipt or not self._of_a_change):
                self._on_commit.set()
                self._on_commit, doomed = None, True
            return True

        with suppress(OSError):
            async with await trio.open_tcp_stream(*self._address) as database, trio.open_nursery() as link:
                self._links.add(link.cancel_scope)
                link.start_soon(self._pump, node, database, passes_up, link.cancel_scope)
                link.start_soon(self._pump, database, node, lambda data: not doomed, link.cancel_scope)
            self._links.remove(link.cancel_scope)

    async def _pump(self, source, sink, passes, scope):
        with suppress(*_BROKEN):
            async for data in source:
                if not self._flowing.is_set():
                    await self._flowing.wait()
                if not passes(data):
                    break
                await sink.send_all(data)
        if not self._flowing.is_set():
            await self._flowing.wait()
        scope.cancel()
