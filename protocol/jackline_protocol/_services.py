"""Calls, snapshots and updates: what the envelopes carry to and from services."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from ._codec import by_tag, convert_tagged
from ._messages import Id, Message, Strict

CONTROL = "$chord.service"
DIRECTORY = "pi.session-directory"
MANAGEMENT = "pi.session-management"
RECEIPTS = "jackline.receipts"
ACCESS = "jackline.access"
SESSIONS = "jackline.sessions"
DOCTOR = "jackline.doctor"
AGENT = "jackline.agent"
TRANSCRIPT = "jackline.transcript"
TOOLS = "jackline.tools"
TOOL_CALLS = "jackline.tool-calls"
PROBE = "conformance.probe"

Mode = Literal["singleton", "keyed"]


class Address(Strict):
    key: Id
    generation: Annotated[int, Meta(ge=1)]


class Call(Strict):
    service_id: Id
    member: Id
    args: list[Any]
    instance: Address | UnsetType = UNSET


class CatalogueEntry(Strict):
    service_id: Id
    mode: Mode


class MethodMember(Strict, tag_field="kind", tag="method"):
    name: Id


class StateMember(Strict, tag_field="kind", tag="state"):
    name: Id
    sequence: Annotated[int, Meta(ge=0)]
    ops: list[Any]


class Instance(Strict):
    members: list[MethodMember | StateMember]
    instance: Address | UnsetType = UNSET


class Snapshot(Strict):
    service_id: Id
    mode: Mode
    instances: list[Instance]


class StateUpdate(Message, tag="state"):
    member: Id
    sequence: Annotated[int, Meta(ge=1)]
    ops: list[Any]
    instance: Address | UnsetType = UNSET


class Unavailable(Message, tag="unavailable"):
    pass


class Replaced(Message, tag="replaced"):
    snapshot: Instance


class Spawned(Message, tag="spawned"):
    instance: Instance


class Closed(Message, tag="closed"):
    instance: Address


class Reset(Message, tag="reset"):
    snapshot: Snapshot


Update = StateUpdate | Unavailable | Replaced | Spawned | Closed | Reset
_UPDATES = by_tag(StateUpdate, Unavailable, Replaced, Spawned, Closed, Reset)


def parse_update(value: Any) -> Update:
    update: Update = convert_tagged(value, _UPDATES)
    return update
