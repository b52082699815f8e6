"""The bounds that keep one peer from hurting another."""

from typing import Annotated

from msgspec import Meta, Struct

from jackline_protocol._cbor import MAX_ITEMS
from jackline_protocol._frames import MAX_FRAME_LENGTH

MIB = 1024 * 1024
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
Dollars = Annotated[float, Meta(gt=0)]


def about(description: str) -> Meta:
    return Meta(description=description)


class Limits(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    max_connections: Annotated[Count, about("Connections open at once.")] = 16_384
    max_unauthenticated: Annotated[Count, about("Network connections that have shown no token yet.")] = 512
    max_frame_bytes: Annotated[int, Meta(ge=4096, le=MAX_FRAME_LENGTH), about("Bytes in a frame.")] = MAX_FRAME_LENGTH
    max_frame_items: Annotated[int, Meta(ge=64, le=MAX_ITEMS), about("Items in a frame.")] = MAX_ITEMS
    max_calls: Annotated[Count, about("Calls in flight on a connection.")] = 1024
    max_call_bytes: Annotated[Count, about("Memory for a connection's calls in flight, in bytes.")] = 64 * MIB
    max_subscriptions: Annotated[Count, about("Subscriptions on a connection.")] = 256
    max_unsent_bytes: Annotated[Count, about("Unsent updates for a connection, before it is resynced.")] = 4 * MIB
    max_server_unsent_bytes: Annotated[Count, about("Unsent updates for all connections together.")] = 256 * MIB
    max_server_frame_bytes: Annotated[Count, about("Unfinished frames of all connections together.")] = 256 * MIB
    member_max_sessions: Annotated[Count, about("Sessions that a member owns.")] = 100
    member_max_runs: Annotated[Count, about("A member's runs that are under way or queued.")] = 8
    member_max_bytes: Annotated[Count, about("Bytes in the journals of a member's sessions.")] = 1024 * MIB
    member_max_daily_cost: Annotated[Dollars | None, about("US dollars that a member spends in a UTC day.")] = None
    handshake_timeout: Annotated[Seconds, about("Seconds for a new connection to say hello and show its token.")] = 5.0
    idle_timeout: Annotated[Seconds, about("Seconds before an unused session leaves memory.")] = 60.0
    grace_period: Annotated[float, Meta(ge=0), about("Seconds that running tools get when the server stops.")] = 10.0
