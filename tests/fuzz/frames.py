"""Mutated frames, and what our decoders make of them."""

import msgspec

from jackline_protocol import ClientMessageDecoder, ProtocolValidationError, ServerMessageDecoder

from .mutations import loose_cbor, mutate_bytes, mutate_value, words_of

DECODERS = {"client": ClientMessageDecoder, "server": ServerMessageDecoder}

_SERVER = {"serverId": "3f2b8c1e-7a4d-4e9b-8c55-0d1f6a7b9e20"}
_SESSION = {**_SERVER, "sessionId": "s", "attachmentId": "a"}
_ERROR = {"code": "cancelled", "message": "é"}
MESSAGES = {
    "client": [
        {"type": "hello", "version": 8},
        {"type": "request", "id": "1", "target": _SERVER, "call": {"member": "m", "args": [-300, 1.5, None]}},
        {"type": "request", "id": "2", "target": _SESSION, "call": ["😀"]},
        {"type": "cancel", "id": "2", "target": _SESSION},
    ],
    "server": [
        {"type": "hello", "version": 8, **_SERVER},
        {"type": "hello_error", "error": _ERROR},
        {"type": "response", "id": "1", "ok": True},
        {"type": "response", "id": "1", "ok": True, "result": {"n": [70000, 0.25, False]}},
        {"type": "response", "id": "1", "ok": False, "error": _ERROR},
        {"type": "service_update", "subscriptionId": "u", "update": {"ops": [["a", ["text", 0], "hi"]]}},
        {"type": "attachment", "attachment": _SESSION},
        {"type": "attachment", "attachment": None},
    ],
}
_WORDS = words_of(MESSAGES)


def mutated_payload(rng, sender):
    """Never the plain encoding of the message that it started from."""
    message = rng.choice(MESSAGES[sender])
    plain = payload = _PLAIN[id(message)]
    while payload == plain:
        value = message
        for _ in range(rng.choice((0, 1, 1, 1, 2))):
            value = mutate_value(rng, value, _WORDS)
        payload = plain if value is message else None
        oddness = rng.choice((0, 0, 0.15))
        if payload is None or oddness:
            payload = loose_cbor(rng, value, oddness)
        if rng.random() < 0.15:
            payload = mutate_bytes(rng, payload)
    return payload


_PLAIN = {id(message): loose_cbor(None, message, 0) for messages in MESSAGES.values() for message in messages}


def mutated_frame(rng, sender):
    payload = mutated_payload(rng, sender)
    prefix = len(payload).to_bytes(4)
    return (mutate_bytes(rng, prefix) if rng.random() < 0.03 else prefix) + payload


def judge(sender, chunks):
    """The verdict on a whole stream ("accepted", or the layer that refused it) and the messages read until then."""
    decoder, messages, verdict = DECODERS[sender](), [], "accepted"
    try:
        for chunk in chunks:
            messages += decoder.push(chunk)
        decoder.end()
    except ProtocolValidationError as error:
        messages += error.messages
        verdict = error.layer
    return [verdict, msgspec.to_builtins(messages, builtin_types=[bytes])]


def canonical(value):
    """For comparing values, since `==` takes 1, 1.0 and true for the same."""
    return msgspec.msgpack.encode(value, order="sorted")
