"""The bounds that keep one peer from hurting another."""

from typing import Annotated

from msgspec import Meta, Struct

from jackline_protocol._cbor import MAX_ITEMS
from jackline_protocol._frames import MAX_FRAME_LENGTH

MIB = 1024 * 1024
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]


class Limits(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    max_frame_bytes: Annotated[int, Meta(ge=4096, le=MAX_FRAME_LENGTH)] = MAX_FRAME_LENGTH
    max_frame_items: Annotated[int, Meta(ge=64, le=MAX_ITEMS)] = MAX_ITEMS
    max_calls: Count = 1024
    max_call_bytes: Count = 64 * MIB
    max_subscriptions: Count = 256
    max_unsent_bytes: Count = 4 * MIB
    max_server_unsent_bytes: Count = 256 * MIB
    handshake_timeout: Seconds = 5.0
    idle_timeout: Seconds = 60.0
    grace_period: Annotated[float, Meta(ge=0)] = 10.0
