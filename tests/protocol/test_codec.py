import cbor2
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jackline_protocol import (
    ClientMessageDecoder,
    FrameDecoder,
    ProtocolValidationError,
    ServerMessageDecoder,
    encode_client_message,
    encode_server_message,
)
from jackline_protocol._codec import (
    append_update,
    encode_payload,
    request_frame,
    result_frame,
    state_update,
    update_head,
)

from .values import SERVER_ID, client_messages, framed, ids, seeded, server_messages, split, targets, values, vectors

DECODERS = {"client": ClientMessageDecoder, "server": ServerMessageDecoder}
ENCODERS = {"client": encode_client_message, "server": encode_server_message}
HELLO = {"type": "hello", "version": 8}
MIB = 1024 * 1024


def decode(sender, chunks):
    """The messages in the wire's form, and the layer that failed, if one did."""
    decoder, messages = DECODERS[sender](), []
    try:
        for chunk in chunks:
            messages += decoder.push(chunk)
        decoder.end()
    except ProtocolValidationError as error:
        return msgspec.to_builtins([*messages, *error.messages]), error.layer
    return msgspec.to_builtins(messages), None


@pytest.mark.parametrize("case", vectors("frames.jsonl"))
def test_vector_under_several_chunkings(case):
    data = bytes.fromhex(case["hex"])
    whole = decode(case["sender"], [data])
    assert whole[1] == case.get("error")
    if "messages" in case:
        assert whole[0] == case["messages"]
        assert decode(case["sender"], map(ENCODERS[case["sender"]], case["messages"])) == whole
    for size in (1, 2, 3, 5, 64):
        assert decode(case["sender"], split(data, range(0, len(data), size))) == whole


@pytest.mark.parametrize(("sender", "messages"), [("client", client_messages), ("server", server_messages)])
@seeded
@given(data=st.data())
def test_messages_survive_any_chunking(sender, messages, data):
    sent = data.draw(st.lists(messages, max_size=3))
    stream = b"".join(map(ENCODERS[sender], sent))
    cuts = data.draw(st.lists(st.integers(0, len(stream)), max_size=8))
    assert decode(sender, split(stream, cuts)) == (sent, None)
    assert decode(sender, map(ENCODERS[sender], DECODERS[sender]().push(stream))) == (sent, None)


@seeded
@given(st.lists(client_messages, min_size=1, max_size=3), st.data())
def test_a_damaged_stream_has_one_outcome_however_it_is_chunked(messages, data):
    stream = bytearray(b"".join(map(encode_client_message, messages)))
    stream[data.draw(st.integers(0, len(stream) - 1))] = data.draw(st.integers(0, 255))
    cuts = data.draw(st.lists(st.integers(0, len(stream)), max_size=8))
    assert decode("client", split(bytes(stream), cuts)) == decode("client", [bytes(stream)])


@seeded
@given(ids, targets, values)
def test_frames_joined_from_parts_equal_those_encoded_whole(name, target, value):
    payload = encode_payload(value)
    request = {"type": "request", "id": name, "target": target, "call": value}
    response = {"type": "response", "id": name, "ok": True}
    update = {"type": "service_update", "subscriptionId": name, "update": value}
    assert request_frame(name, encode_payload(target), payload) == encode_client_message(request)
    assert result_frame(name, None) == encode_server_message(response)
    assert result_frame(name, payload) == encode_server_message({**response, "result": value})
    assert framed(update_head(name) + payload) == encode_server_message(update)


BAD_FRAMES = [("length", b"\xff\xff\xff\xff"), ("encoding", framed(b"\xf7")), ("schema", framed(b"\x01"))]


@pytest.mark.parametrize(("layer", "bad"), BAD_FRAMES)
def test_good_messages_ahead_of_a_bad_frame_are_kept_and_those_behind_it_are_not(layer, bad):
    good = encode_client_message(HELLO)
    assert decode("client", [good + good + bad + good]) == ([HELLO, HELLO], layer)


@pytest.mark.parametrize(("layer", "bad"), BAD_FRAMES)
def test_a_failed_decoder_stays_failed(layer, bad):
    decoder, good = ClientMessageDecoder(), encode_client_message(HELLO)
    with pytest.raises(ProtocolValidationError) as first:
        decoder.push(good + bad)
    assert first.value.frame_length == int.from_bytes(bad[:4])
    for again in (lambda: decoder.push(good), lambda: decoder.push(b""), decoder.end):
        with pytest.raises(ProtocolValidationError) as later:
            again()
        assert (later.value.layer, list(later.value.messages)) == (layer, [])


def test_the_first_bad_frame_of_a_chunk_decides_the_layer():
    assert decode("client", [framed(b"\x01") + b"\xff\xff\xff\xff"]) == ([], "schema")


def test_a_frame_may_hold_exactly_16_mib():
    assert FrameDecoder().push(framed(bytes(16 * MIB))) == [bytes(16 * MIB)]
    with pytest.raises(ProtocolValidationError, match="length error"):
        FrameDecoder().push((16 * MIB + 1).to_bytes(4))
    with pytest.raises(ProtocolValidationError, match="length error"):
        encode_server_message({"type": "response", "id": "1", "ok": True, "result": "x" * 16 * MIB})


def test_nothing_may_follow_the_end():
    decoder = FrameDecoder()
    decoder.end()
    with pytest.raises(ProtocolValidationError, match="has ended"):
        decoder.push(framed(b"\x01"))


@pytest.mark.parametrize(
    "message",
    [
        {**HELLO, "version": -1},
        {**HELLO, "version": True},
        {**HELLO, "extra": 1},
        {"type": "cancel", "id": "", "target": {"serverId": SERVER_ID}},
        {"type": "cancel", "id": "1", "target": {"serverId": SERVER_ID + "\n"}},
        {"type": "cancel", "id": "1", "target": {"serverId": SERVER_ID, "sessionId": "s"}},
        {"type": "request", "id": "1", "target": {"serverId": SERVER_ID}, "call": b"bytes"},
        {"type": "request", "id": "1", "target": {"serverId": SERVER_ID}, "call": {1: 2}},
        {"type": "attachment", "attachment": None},
        [HELLO],
    ],
)
def test_the_encoder_refuses_what_the_decoder_refuses(message):
    with pytest.raises(ProtocolValidationError) as refused:
        encode_client_message(message)
    assert decode("client", [framed(cbor2.dumps(message))]) == ([], refused.value.layer)


@seeded
@given(ids, st.integers(0, 2**53 - 1), values)
def test_a_joined_state_update_is_the_same_bytes_as_a_whole_one(member, sequence, value):
    ops = [["r", value]]
    whole = {"type": "state", "member": member, "sequence": sequence, "ops": ops}
    assert state_update(member, sequence, ops) == encode_payload(whole)


@pytest.mark.parametrize("size", [0, 23, 24, 255, 256, 65535, 65536])
@pytest.mark.parametrize("letter", ["a", "é"])
def test_a_joined_append_is_the_same_bytes_as_a_whole_one(size, letter):
    for sequence in (size, 2**32 - 1 + size):
        whole = {"type": "state", "member": "m", "sequence": sequence, "ops": [["a", ["é", 3], letter * size]]}
        assert append_update("m", sequence, ("é", 3), letter * size) == encode_payload(whole)
