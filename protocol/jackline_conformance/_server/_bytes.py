"""Frames that our own encoder would refuse to make."""

import struct
from typing import Any

import cbor2

from jackline_protocol._services import CONTROL

OTHER_SERVER = "00000000-0000-4000-8000-000000000000"
MAX_FRAME = 16 * 1024 * 1024


class Raw(bytes):
    """CBOR that goes into a message as it is."""


def raw(digits: str) -> Raw:
    return Raw(bytes.fromhex(digits))


def double(number: float) -> Raw:
    return Raw(struct.pack(">Bd", 0xFB, number))


def cbor(value: Any) -> bytes:
    if isinstance(value, Raw):
        return value
    if isinstance(value, dict):
        return _head(5, len(value)) + b"".join(cbor(key) + cbor(item) for key, item in value.items())
    if isinstance(value, list):
        return _head(4, len(value)) + b"".join(map(cbor, value))
    return cbor2.dumps(value)


def _head(major: int, count: int) -> bytes:
    number = cbor2.dumps(count)
    return bytes([major << 5 | number[0]]) + number[1:]


def frame(message: Any) -> bytes:
    payload = cbor(message)
    return len(payload).to_bytes(4, "big") + payload


def call(service: str, member: str, *args: Any) -> dict[str, Any]:
    return {"serviceId": service, "member": member, "args": list(args)}


def request(**changes: Any) -> dict[str, Any]:
    """A valid request with the id "x". It names no real server, so it has no effect even if it is let through."""
    return {"type": "request", "id": "x", "target": {"serverId": OTHER_SERVER}, "call": None} | changes


def without(message: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in message.items() if name != key}


HELLO: dict[str, Any] = {"type": "hello", "version": 8}
CATALOGUE = call(CONTROL, "catalogue")
