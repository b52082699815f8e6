"""What is fuzzed. A check takes any bytes, raises on a fault, and returns whether the parser accepted them."""

import copy
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import cbor2

from jackline_protocol import ProtocolValidationError, Replica, decode_cbor, encode_cbor
from jackline_protocol._ops import Document
from jackline_server._agent.models.anthropic_stream import MessageReader
from jackline_server._agent.models.ollama import OllamaReader
from jackline_server._agent.models.openai_stream import ChatReader
from jackline_server._agent.models.responses_stream import ResponseReader

from . import documents, texts
from .frames import DECODERS, canonical, judge, mutated_frame, mutated_payload
from .mutations import loose_cbor, mutate_value, words_of
from .streams import ANTHROPIC, OLLAMA, OPENAI, RESPONSES, mutated_stream, read_stream


class Target(NamedTuple):
    check: Callable[[bytes], bool]
    sample: Callable[[Random], bytes]


def check_frames(data):
    """How a stream is cut into chunks changes nothing."""
    step, accepted = 1 + sum(data[-2:]) % 40, False
    for sender in DECODERS:
        whole = judge(sender, [data])
        assert judge(sender, [data[at : at + step] for at in range(0, len(data), step)]) == whole
        accepted |= whole[0] == "accepted"
    return accepted


def sample_frames(rng):
    sender = rng.choice(list(DECODERS))
    return b"".join(mutated_frame(rng, sender) for _ in range(rng.choice((1, 1, 2, 3))))


def check_cbor(data):
    """What is accepted means what it means in plain CBOR, and can be sent on unchanged."""
    try:
        value = decode_cbor(data)
    except ProtocolValidationError:
        return False
    assert value == cbor2.loads(data)
    assert canonical(decode_cbor(encode_cbor(value))) == canonical(value)
    return True


_STATE = {"text": "a😀b", "list": [1, "x", {"0": "y"}], "map": {"0": "z"}}
_BATCHES = [
    [["#", 0, ["text"]], ["a", 0, "c"], ["t", 1]],
    [["a", ["map", 0], "1"]],
    [["a", ["map", "0"], "2"]],
    [["a", 0, "d"]],
    [["m", ["list"], [2, 0, 1]], ["p", 1, 1, [[]]], ["s", ["list", 0, "k"], {}], ["d", ["list", 1]]],
    [["r", {"text": ""}], ["a", ["text"], "e"]],
]
_OP_WORDS = words_of([_STATE, _BATCHES])


def check_ops(data):
    """A batch applies whole or not at all, changes no value read earlier, and works the same if nobody looks."""
    try:
        batches = decode_cbor(data)
    except ProtocolValidationError:
        return False
    if not isinstance(batches, list):
        return False
    member = {"name": "state", "kind": "state", "sequence": 0, "ops": [["r", _STATE]]}
    replica = Replica({"serviceId": "s", "mode": "singleton", "instances": [{"members": [member]}]})
    watched, accepted = Document(_STATE), True
    for sequence, ops in enumerate(batches, 1):
        before = watched.value
        kept = copy.deepcopy(before)
        try:
            replica.apply({"type": "state", "member": "state", "sequence": sequence, "ops": ops})
        except ProtocolValidationError:
            accepted = False
        try:
            watched.apply(ops if isinstance(ops, list) else [None])
            assert accepted
        except ProtocolValidationError:
            assert not accepted and watched.value == kept
        assert before == kept
        if not accepted:
            break
    assert replica.states() == {"state": watched.value}
    return accepted


def sample_ops(rng):
    return loose_cbor(rng, mutate_value(rng, _BATCHES[: rng.randint(1, len(_BATCHES))], _OP_WORDS), 0)


def _model_target(reader_type, streams):
    return Target(lambda data: read_stream(reader_type, data) is not None, lambda rng: mutated_stream(rng, streams))


TARGETS = {
    "frames": Target(check_frames, sample_frames),
    "cbor": Target(check_cbor, lambda rng: mutated_payload(rng, rng.choice(list(DECODERS)))),
    "ops": Target(check_ops, sample_ops),
    "openai": _model_target(ChatReader, OPENAI),
    "anthropic": _model_target(MessageReader, ANTHROPIC),
    "responses": _model_target(ResponseReader, RESPONSES),
    "ollama": _model_target(OllamaReader, OLLAMA),
    "events": Target(texts.check_events, texts.sample_events),
    "command": Target(texts.check_command, texts.sample_command),
    "export": Target(documents.check_export, documents.sampler(documents.EXPORTS)),
    "pi": Target(documents.check_pi_session, documents.sampler(documents.PI_SESSIONS)),
    "bridge": Target(documents.check_request, documents.sampler(documents.REQUESTS)),
    "schema": Target(documents.check_schema, documents.sampler(documents.SCHEMAS)),
}
