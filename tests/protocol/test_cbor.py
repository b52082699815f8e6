import datetime

import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jackline_protocol import ProtocolValidationError, decode_cbor, encode_cbor

from .values import MAX_INTEGER, seeded, values


def nested(depth, innermost):
    for _ in range(depth):
        innermost = [innermost]
    return innermost


def accepts(function, argument):
    try:
        function(argument)
    except ProtocolValidationError:
        return False
    return True


@seeded
@given(values)
def test_values_round_trip_and_are_plain_cbor(value):
    encoded = encode_cbor(value)
    assert decode_cbor(encoded) == cbor2.loads(encoded) == value


@seeded
@given(values, st.data())
def test_whatever_damaged_bytes_decode_to_can_be_encoded(value, data):
    damaged = bytearray(encode_cbor(value))
    at = data.draw(st.integers(0, len(damaged) - 1))
    damaged[at : at + 1] = data.draw(st.binary(max_size=3))
    try:
        decoded = decode_cbor(bytes(damaged))
    except ProtocolValidationError:
        return
    assert decode_cbor(encode_cbor(decoded)) == decoded == cbor2.loads(damaged)


@pytest.mark.parametrize(
    ("value", "allowed"),
    [
        (MAX_INTEGER, True),
        (-MAX_INTEGER, True),
        (MAX_INTEGER + 1, False),
        (-MAX_INTEGER - 1, False),
        (2**64, False),
        (float(MAX_INTEGER), True),
        (float(2**53), False),
        (float("nan"), False),
        (float("inf"), False),
        (b"", False),
        ({1}, False),
        (datetime.date(2020, 1, 1), False),
        *[({key: 1}, False) for key in (1, 1.5, 2.0, True, None, b"k", (), ("k",))],
        *[([{"deep": {key: 1}}], False) for key in (0, None)],
        (nested(64, 1), True),
        (nested(65, 1), False),
        (nested(64, []), True),
        (nested(64, {}), True),
        (nested(65, []), False),
        (nested(64, {"k": 1}), False),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_encoder_and_decoder_draw_the_same_line(value, allowed):
    assert accepts(encode_cbor, value) is allowed
    assert accepts(decode_cbor, cbor2.dumps(value)) is allowed


@pytest.mark.parametrize(
    ("widths", "allowed"),
    [([1_000_000], True), ([1_000_001], False), ([999_999, 999_998], True), ([999_999, 999_999], False)],
)
def test_item_limits(widths, allowed):
    value = [[None] * width for width in widths]
    assert accepts(encode_cbor, value) is allowed
    assert accepts(decode_cbor, cbor2.dumps(value)) is allowed


def test_very_deep_input_and_cycles_are_refused_without_overflowing_the_stack():
    cycle = []
    cycle += [cycle, cycle]
    assert not accepts(encode_cbor, cycle)
    assert not accepts(decode_cbor, b"\x81" * 100_000 + b"\x00")


def test_whole_floats_become_integers_and_booleans_stay_booleans():
    assert list(map(type, decode_cbor(cbor2.dumps([2.0, 2.5, True, 1])))) == [int, float, bool, int]
