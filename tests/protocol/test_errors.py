"""Payloads stay out of errors: their text, their repr, their arguments and the exceptions chained to them."""

import traceback

import cbor2
import pytest

from jackline_protocol import (
    ClientMessageDecoder,
    ProtocolValidationError,
    Replica,
    ServerMessageDecoder,
    encode_client_message,
)
from jackline_protocol._errors import convert
from jackline_protocol._receipts import parse_receipt_id

from .values import SERVER_ID, framed

SECRET = "hunter2"
TARGET = {"serverId": SERVER_ID}
REQUEST = {"type": "request", "id": "1", "target": TARGET, "call": SECRET}
ENCODED = cbor2.dumps(SECRET)

BAD_MESSAGES = [
    SECRET,
    {"type": SECRET},
    {"type": [SECRET]},
    {"type": "hello", "version": SECRET},
    {"type": "hello", "version": 8, "serverId": SECRET},
    {**REQUEST, SECRET: 1},
    {**REQUEST, SECRET * 1000: 1},
    {**REQUEST, f"Expected `{SECRET}`": 1},
    {**REQUEST, "target": {**TARGET, SECRET: 1}},
    {**REQUEST, "target": {"serverId": SECRET}},
    {**REQUEST, "target": {**TARGET, "sessionId": SECRET}},
    {**REQUEST, "call": {SECRET: SECRET.encode()}},
    {**REQUEST, "call": {SECRET: float("nan")}},
    {**REQUEST, "call": {(SECRET,): 1}},
    {"type": "response", "id": SECRET, "ok": False, "result": SECRET},
    {"type": "hello_error", "error": {"code": SECRET, "message": SECRET, SECRET: 1}},
]
BAD_PAYLOADS = [
    *map(cbor2.dumps, BAD_MESSAGES),
    b"\xa2" + (ENCODED + b"\x01") * 2,
    b"\x68" + SECRET.encode() + b"\xff",
    b"\xc0" + ENCODED,
    ENCODED + ENCODED,
    b"\x82" + ENCODED,
]


def assert_discreet(function, *args):
    with pytest.raises(ProtocolValidationError) as caught:
        function(*args)
    error = caught.value
    assert error.__cause__ is None and error.__context__ is None
    fields = {name: value for name, value in vars(error).items() if name != "messages"}
    shown = f"{error} {error!r} {error.args} {fields} {traceback.format_exception(error)}"
    assert SECRET not in shown and SECRET.encode().hex() not in shown
    assert len(str(error)) <= 500
    return error


@pytest.mark.parametrize("decoder_class", [ClientMessageDecoder, ServerMessageDecoder])
@pytest.mark.parametrize("payload", BAD_PAYLOADS, ids=range(len(BAD_PAYLOADS)))
def test_a_decoder_quotes_nothing(decoder_class, payload):
    decoder = decoder_class()
    assert assert_discreet(decoder.push, framed(payload)).frame_length == len(payload)
    assert_discreet(decoder.end)


@pytest.mark.parametrize("message", [*BAD_MESSAGES, {**REQUEST, "call": SECRET + "\ud800"}], ids=lambda _: "")
def test_the_encoder_quotes_nothing(message):
    assert_discreet(encode_client_message, message)


def test_the_good_messages_that_an_error_carries_are_not_shown():
    error = assert_discreet(ClientMessageDecoder().push, encode_client_message(REQUEST) + framed(b"\xff"))
    assert error.messages[0].call == SECRET


@pytest.mark.parametrize(
    "update",
    [
        {"type": SECRET},
        {"type": "state", "member": SECRET, "sequence": 1, "ops": []},
        {"type": "state", "member": "state", "sequence": 1, "ops": [["a", [SECRET], SECRET]]},
        {"type": "state", "member": "state", "sequence": 1, "ops": [[SECRET]]},
        {"type": "replaced", "snapshot": {"members": [{"name": "x", "kind": SECRET}]}},
    ],
    ids=lambda _: "",
)
def test_a_replica_quotes_nothing(update):
    member = {"name": "state", "kind": "state", "sequence": 0, "ops": [["r", {}]]}
    replica = Replica({"serviceId": "s", "mode": "singleton", "instances": [{"members": [member]}]})
    assert_discreet(replica.apply, update)


def test_keys_of_free_maps_and_receipt_ids_are_not_quoted():
    assert_discreet(convert, {SECRET: SECRET}, dict[str, int])
    assert_discreet(parse_receipt_id, f"once:{SECRET}")


def test_an_error_names_its_layer_length_phase_and_field():
    payload = cbor2.dumps({**REQUEST, "id": 7})
    error = assert_discreet(ClientMessageDecoder().push, framed(payload))
    error.phase = "ready"
    assert str(error).startswith(f"schema error in a frame of {len(payload)} bytes (phase: ready)")
    assert "$.id" in str(error)
