"""Peers that misbehave. They write frames by hand, since the client would not."""

from contextlib import suppress

import anyio
import trio

from jackline_protocol import ServerMessageDecoder, encode_client_message
from jackline_protocol._messages import VERSION, Attachment, ClientHello, Response
from jackline_protocol._services import CONTROL, MANAGEMENT, PROBE

from .machine import MAX_UNSENT, OUTSIDE
from .network import ClientEnd
from .users import SESSION

_GONE = (ConnectionRefusedError, anyio.EndOfStream, anyio.BrokenResourceError)


class _Peer:
    def __init__(self, machine):
        self.link = machine.open_link(faulty=False)
        self.stream = ClientEnd(self.link)
        self.server = {"serverId": machine.server.server_id}
        self.attachment = None
        self._decoder = ServerMessageDecoder()
        self._sent = 0
        self.link.up.put(encode_client_message(ClientHello(VERSION)), 0)

    async def ask(self, *calls):
        """Send the calls in one write, and return the last one's response."""
        data, response = b"", None
        for target, service, member, *args in calls:
            self._sent += 1
            call = {"serviceId": service, "member": member, "args": args}
            data += encode_client_message({"type": "request", "id": str(self._sent), "target": target, "call": call})
        await self.stream.send(data)
        while response is None:
            for message in self._decoder.push(await self.stream.receive()):
                if isinstance(message, Attachment) and message.attachment:
                    attachment_id = message.attachment.attachment_id
                    self.attachment = self.server | {"sessionId": SESSION, "attachmentId": attachment_id}
                elif isinstance(message, Response) and message.id == str(self._sent):
                    response = message
        return response

    async def attach(self):
        await self.ask((self.server, MANAGEMENT, "attach", SESSION))
        if self.attachment is None:
            raise anyio.EndOfStream
        return self.attachment


async def use_stale_attachment(history, machine):
    with suppress(*_GONE), trio.move_on_after(20):
        peer = _Peer(machine)
        old = await peer.attach()
        calls = [(peer.server, MANAGEMENT, "detach"), (peer.server, MANAGEMENT, "attach", SESSION)]
        calls = calls[: history.random.randint(1, 2)]
        if history.random.random() < 0.5:  # else the call arrives while its attachment still holds
            await peer.ask(*calls)
            calls = []
        history.count("fault: call on a stale attachment")
        response = await peer.ask(*calls, (old, OUTSIDE, "act", "stale"))
        history.require(not response.ok, 5, "a call on a stale attachment was accepted")
        await peer.stream.aclose()


async def stop_reading(history, machine):
    with suppress(*_GONE), trio.move_on_after(20):
        reader, writer = _Peer(machine), _Peer(machine)
        await reader.ask((await reader.attach(), CONTROL, "subscribe", "s", PROBE, "singleton"))
        reader.link.down.blocked = True
        history.count("fault: reader stops reading")
        flood = (await writer.attach(), PROBE, "stream", 4, "x" * (MAX_UNSENT // 3))
        await writer.ask(flood)
        at_limit = reader.link.outbox.unsent
        await writer.ask(flood)
        history.require(reader.link.outbox.unsent <= at_limit, 7, "a stalled reader's queue grows past its limit")


async def send_garbage(history, machine):
    with suppress(*_GONE):
        peer = _Peer(machine)
        history.count("fault: malformed frame")
        size = history.random.randint(1, 20)
        await peer.stream.send(history.random.choice([size.to_bytes(4), b""]) + history.random.randbytes(size))
        await peer.stream.send_eof()


MISBEHAVIOURS = (use_stale_attachment, stop_reading, send_garbage)
