"""One client's byte stream: the handshake, reading with back-pressure, and writing in batches."""

import itertools
import logging
from collections.abc import Sequence
from contextlib import suppress

import trio

from jackline_protocol import ClientMessageDecoder, ProtocolValidationError, encode_server_message
from jackline_protocol._cbor import too_many_items
from jackline_protocol._messages import (
    VERSION,
    Cancel,
    ClientHello,
    ClientMessage,
    HelloError,
    Request,
    ServerHello,
    WireError,
)

from .._hosting.dispatcher import Dispatcher
from .._hosting.errors import log_failure, over_limit
from .._hosting.host import Host
from .._hosting.outbox import Outbox
from .socket_stream import SocketStream

log = logging.getLogger("jackline")

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
_DECODE_ON_THREAD = 256 * 1024  # bytes
_MESSAGES_PER_TURN = 64
_COSTLY_ITEMS = 50_000  # a peer that sends this many at once then leaves as much time to the others
_LONGEST_REST = 5.0  # seconds
_ITEM_BYTES = 64  # about what an item takes in memory, though it may be one byte on the wire
_PARTING = 1.0  # seconds for last answers, and again for last bytes
_numbers = itertools.count(1)


class _Violation(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.error = WireError(code, message)


class Connection:
    __slots__ = ("_decoder", "_dispatcher", "_host", "_number", "_outbox", "_phase", "_scope", "_stream", "_writing")

    def __init__(self, host: Host, stream: trio.abc.Stream) -> None:
        self._host = host
        self._stream = stream
        self._number = next(_numbers)
        self._phase = "handshake"
        self._decoder = ClientMessageDecoder(host.limits.max_frame_bytes, host.limits.max_frame_items)
        self._outbox = Outbox(host.backlog, self._flush)
        self._dispatcher = Dispatcher(host, self._outbox)
        self._scope = trio.CancelScope()
        self._writing = False

    async def serve(self) -> None:
        host = self._host
        admitted = host.connections < host.limits.max_connections
        host.connections += admitted
        try:
            try:
                if not admitted:
                    await self._turn_away()
                self._scope.deadline = trio.current_time() + self._host.limits.handshake_timeout
                with self._scope:
                    await self._read()
                if self._scope.cancelled_caught:
                    raise _Violation(
                        "invalid_request", "no hello arrived in time: see handshake_timeout (phase: handshake)"
                    )
            except _Violation as violation:
                await self._expel(violation.error)
            self._dispatcher.close()
            with trio.move_on_after(_PARTING):
                await self._outbox.drained()
        except _GONE:
            pass
        except Exception as error:
            log_failure(f"connection {self._number}", error)
        finally:
            host.connections -= admitted
            self._flush()  # on a server's stop, this is the last chance for responses made in this turn
            self._outbox.close()
            self._dispatcher.close()
            await trio.aclose_forcefully(self._stream)

    async def _turn_away(self) -> None:
        with trio.move_on_after(_PARTING):  # closing ahead of the peer's hello would break its write, and hide why
            await self._stream.receive_some(4096)
        refusal = over_limit("too many connections", "max_connections", self._host.limits.max_connections)
        raise _Violation(refusal.code, refusal.message)

    async def _read(self) -> None:
        size = 0
        while chunk := bytes(await self._stream.receive_some(65536)):
            size += len(chunk)
            messages: Sequence[ClientMessage]
            failure, began = None, trio.current_time()
            try:
                if self._decoder._frames._completed_by(chunk) < _DECODE_ON_THREAD:
                    messages = self._decoder.push(chunk)
                else:
                    messages = await trio.to_thread.run_sync(self._decoder.push, chunk, limiter=self._host.decoding)
            except ProtocolValidationError as error:
                messages, failure = error.messages, error
            if messages:
                size += self._decoder._items * _ITEM_BYTES
                await self._handle(messages, size // len(messages))
                size = 0
            if failure is not None:
                raise self._violation(failure)
            del messages, chunk  # an idle connection keeps no payload
            if self._decoder._items >= _COSTLY_ITEMS:
                await trio.sleep(min(trio.current_time() - began, _LONGEST_REST))
        try:
            self._decoder.end()
        except ProtocolValidationError as error:
            raise self._violation(error) from None

    async def _handle(self, messages: Sequence[ClientMessage], size: int) -> None:
        outbox = self._outbox
        outbox.corked = True
        try:
            for count, message in enumerate(messages):
                if count and not count % _MESSAGES_PER_TURN:
                    await trio.lowlevel.checkpoint()
                if outbox.full:  # a peer that does not read is not read from
                    outbox.corked = False
                    self._flush()
                    await outbox.drained()
                    outbox.corked = True
                if self._phase == "handshake":
                    self._greet(message)
                elif type(message) is Request:
                    self._dispatcher.request(message, size)
                elif type(message) is Cancel:
                    self._dispatcher.cancel(message)
                else:
                    raise _Violation("invalid_request", "hello may be sent only once (phase: ready)")
        finally:
            outbox.corked = False
            self._flush()

    def _greet(self, message: ClientMessage) -> None:
        if type(message) is not ClientHello:
            raise _Violation("invalid_request", "the first message must be hello (phase: handshake)")
        if message.version != VERSION:
            raise _Violation("version", f"this server speaks version {VERSION} (phase: handshake)")
        self._phase = "ready"
        self._scope.deadline = float("inf")
        self._outbox.send(encode_server_message(ServerHello(8, self._host.server_id)))

    def _violation(self, error: ProtocolValidationError) -> _Violation:
        error.phase = self._phase
        limits, message = self._host.limits, str(error)
        if (error.frame_length or 0) > limits.max_frame_bytes:
            message += " (the server's max_frame_bytes)"
        elif error.reason == too_many_items(limits.max_frame_items):
            message += " (the server's max_frame_items)"
        return _Violation("invalid_request", message)

    async def _expel(self, error: WireError) -> None:
        log.warning("connection %d closed: %s", self._number, error.message)
        with trio.move_on_after(_PARTING):  # good frames ahead of the bad one are still answered
            while self._dispatcher.busy:
                await trio.sleep(0.005)
        self._outbox.send(encode_server_message(HelloError(error)))
        self._outbox.sealed = True

    def _flush(self) -> None:
        if self._writing or not (data := self._outbox.take()):
            return
        written = 0
        if isinstance(self._stream, SocketStream):
            try:
                written = self._stream.send_nowait(data)
            except _GONE:
                self._outbox.close()  # what the peer sent before it left is still read
                return
            self._outbox.sent(written)
        if written < len(data):
            self._writing = self._outbox.blocked = True
            self._host.nursery.start_soon(self._write, memoryview(data)[written:])

    async def _write(self, data: bytes | memoryview) -> None:
        try:
            with suppress(*_GONE):
                while data:
                    await self._stream.send_all(data)
                    self._outbox.sent(len(data))
                    data = self._outbox.take()
        finally:
            self._writing = self._outbox.blocked = False
            if data:
                self._outbox.close()
