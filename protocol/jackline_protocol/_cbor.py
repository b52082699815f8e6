"""The strict subset of CBOR: JSON's data model and nothing else."""

import io
import math
import struct
from typing import Any

import cbor2

from ._errors import ProtocolValidationError

MAX_INTEGER = 2**53 - 1
MAX_DEPTH = 64
MAX_CONTAINER_ITEMS = 1_000_000
MAX_ITEMS = 2_000_000
DENSE = 50_000  # items: more of them take tens of milliseconds to decode or encode

_unpack_double = struct.Struct(">d").unpack_from
_TRUNCATED = "the item is cut short"
_BAD_INTEGER = "an integer is beyond 2^53 - 1"
_BAD_KEY = "a map key is not text"
_TOO_DEEP = f"nesting is deeper than {MAX_DEPTH}"
_TOO_WIDE = f"a container holds more than {MAX_CONTAINER_ITEMS} items"
_BYTE_STRING = "byte strings are not allowed"

# The sizes of the most common items, whose first byte gives their size and shows that they are allowed.
_SIZE_BY_HEAD = {
    **dict.fromkeys(range(0x18), 1),  # integers below 24
    **{0x18: 2, 0x19: 3, 0x1A: 5},  # integers of up to four bytes
    **{0x60 + length: 1 + length for length in range(24)},  # short text
    **dict.fromkeys((0xF4, 0xF5, 0xF6), 1),  # false, true and null
}
_SIZES = tuple(_SIZE_BY_HEAD.get(head, 0) for head in range(256))


class _Interruptible(io.BytesIO):
    """cbor2 holds the interpreter, except while it calls Python. Through this file, other threads get their turns."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size)

    def write(self, data: Any) -> int:
        return super().write(data)


def decode_cbor(payload: bytes, *, max_items: int = MAX_ITEMS) -> Any:
    """Decode exactly one item. Whole-number floats come back as integers."""
    return decode_counted(payload, max_items)[0]


def decode_counted(payload: bytes, max_items: int) -> tuple[Any, int]:
    """Returns the decoded value, and how many items it holds at all depths."""
    needs_second_look, items = _scan(payload, max_items)
    load: Any = cbor2.loads if items <= DENSE else cbor2.load
    source = payload if items <= DENSE else _Interruptible(payload)
    try:
        value = load(source, max_depth=MAX_DEPTH, allow_duplicate_keys=False, strict_hashable_types=True)
    except cbor2.CBORDecodeError as error:
        too_deep = str(error).startswith("maximum container nesting depth")
    else:
        return _second_look(value) if needs_second_look else value, items
    # Raised out here because cbor2's error can quote a key.
    raise _refusal(_TOO_DEEP if too_deep else "text is not UTF-8, or a map key is repeated or is not text")


def encode_cbor(value: Any) -> bytes:
    """Encode one value, refusing what `decode_cbor` would refuse. Tuples count as arrays."""
    return encode_nested(value, 0)


def encode_nested(value: Any, depth: int) -> bytes:
    """Encode a value that will sit `depth` levels down in a message."""
    items = _count_items((value,), depth, MAX_ITEMS)
    if items > MAX_ITEMS - 16 * depth:  # leaves room for the envelope's own items
        raise _refusal(too_many_items(MAX_ITEMS))
    return _dump(value, items)


def encode_unless_dense(value: Any, depth: int) -> bytes | None:
    """As `encode_nested`, but it soon returns None for a value of more than `DENSE` items."""
    items = _count_items((value,), depth, DENSE)
    return _dump(value, items) if items <= DENSE else None


def is_dense_value(value: Any) -> bool:
    return _count_items((value,), 0, DENSE) > DENSE


def is_dense(data: bytes | bytearray, start: int) -> bool:
    """Whether the item that begins at `start`, which may be unfinished, has shown more than `DENSE` items."""
    try:
        _scan(data, DENSE, start)
    except ProtocolValidationError as error:
        return error.reason == too_many_items(DENSE)
    return False


def _dump(value: Any, items: int) -> bytes:
    try:
        if items <= DENSE:
            return cbor2.dumps(value)
        cbor2.dump(value, file := _Interruptible())
        return file.getvalue()
    except (UnicodeError, cbor2.CBOREncodeError):
        pass
    raise _refusal("text holds a lone surrogate")


def too_many_items(limit: int) -> str:
    return f"there are more than {limit} items in all"


def _refusal(reason: str) -> ProtocolValidationError:
    return ProtocolValidationError("encoding", reason)


def _scan(payload: bytes | bytearray, max_items: int, at: int = 0) -> tuple[bool, int]:
    """Check every item's head before anything is built, since cbor2 resolves tags and widens floats silently.

    Returns whether there is a byte string or a whole-number float, and the number of items.
    """
    unusual = False
    unread = items = 1
    try:
        while unread:
            unread -= 1
            head = payload[at]
            if size := _SIZES[head]:
                at += size
                continue
            at += 1
            if head == 0x78:
                at += payload[at] + 1
                continue
            if head >= 0xC0:
                if head != 0xFB:
                    raise _refusal("tags, short floats and simple values are not allowed")
                unusual |= _check_float(_unpack_double(payload, at)[0])
                at += 8
                continue
            argument = head & 0x1F
            if argument > 23:
                if argument > 27:
                    raise _refusal("a length is indefinite or malformed")
                start, at = at, at + (1 << (argument - 24))
                argument = int.from_bytes(payload[start:at])
            if head >= 0x80:
                if argument > MAX_CONTAINER_ITEMS:
                    raise _refusal(_TOO_WIDE)
                if head >= 0xA0:
                    argument *= 2
                unread += argument
                items += argument
                if items > max_items:
                    raise _refusal(too_many_items(max_items))
            elif head >= 0x40:
                unusual |= head < 0x60
                at += argument
            elif argument + (head >= 0x20) > MAX_INTEGER:
                raise _refusal(_BAD_INTEGER)
    except (IndexError, struct.error):
        at = len(payload) + 1
    if at != len(payload):
        raise _refusal(_TRUNCATED if at > len(payload) else "bytes follow the item")
    return unusual, items


def _check_float(number: float) -> bool:
    """Refuse a float that the protocol does not allow. Returns whether `number` is a whole number."""
    if not math.isfinite(number):
        raise _refusal("a number is not finite")
    if abs(number) > MAX_INTEGER:
        raise _refusal(_BAD_INTEGER)
    return number.is_integer()


def _second_look(value: Any) -> Any:
    byte_strings = False

    def visit(item: Any) -> Any:
        nonlocal byte_strings
        if isinstance(item, dict):
            if not all(isinstance(key, str) for key in item):
                raise _refusal(_BAD_KEY)
            return {key: visit(child) for key, child in item.items()}
        if isinstance(item, list):
            return [visit(child) for child in item]
        byte_strings |= isinstance(item, bytes)
        return int(item) if isinstance(item, float) and item.is_integer() else item

    value = visit(value)
    if byte_strings:  # only now, since a fault of encoding anywhere outranks it
        raise ProtocolValidationError("schema", _BYTE_STRING)
    return value


def _count_items(values: Any, depth: int, limit: int) -> int:
    """Check the values of one container, which sit at `depth`, and count them and theirs, up to `limit`."""
    count = len(values)
    if count > MAX_CONTAINER_ITEMS:
        raise _refusal(_TOO_WIDE)
    if depth > MAX_DEPTH and count:
        raise _refusal(_TOO_DEEP)
    if count > limit:
        return count
    for value in values:
        kind = type(value)
        if kind is str or kind is bool or value is None:
            continue
        if kind is int:
            if not -MAX_INTEGER <= value <= MAX_INTEGER:
                raise _refusal(_BAD_INTEGER)
        elif kind is dict:
            for key in value:
                if type(key) is not str:
                    raise _refusal(_BAD_KEY)
            count += len(value) + _count_items(value.values(), depth + 1, limit)
        elif kind is list or kind is tuple:
            count += _count_items(value, depth + 1, limit)
        elif kind is float:
            _check_float(value)
        elif kind is bytes or kind is bytearray:
            raise ProtocolValidationError("schema", _BYTE_STRING)
        else:
            raise _refusal(f"a value of type {kind.__name__[:60]} is outside JSON's data model")
        if count > limit:
            break
    return count
