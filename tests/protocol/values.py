"""What the protocol tests share: the vectors, and generators of values, messages and chunkings."""

import itertools
import json
from importlib.resources import files

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SERVER_ID = "6f1c2a54-3b7e-4d09-9a41-0c5e8d7b2f10"
MAX_INTEGER = 2**53 - 1

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)


def vectors(name):
    lines = (files("jackline_conformance") / "vectors" / name).read_text(encoding="utf-8").splitlines()
    return [pytest.param(case, id=case["name"]) for case in map(json.loads, lines)]


def framed(payload):
    return len(payload).to_bytes(4) + payload


def split(data, cuts):
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(data)])]


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-MAX_INTEGER, MAX_INTEGER)
    | st.floats(-MAX_INTEGER, MAX_INTEGER)
    | st.text(max_size=40),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=4),
    max_leaves=10,
)
ids = st.text(min_size=1, max_size=30)


def _message(kind, **fields):
    return st.fixed_dictionaries({"type": st.just(kind), **fields})


_server_id = st.uuids(version=4).map(str)
_session_targets = st.fixed_dictionaries({"serverId": _server_id, "sessionId": ids, "attachmentId": ids})
targets = st.fixed_dictionaries({"serverId": _server_id}) | _session_targets
_errors = st.fixed_dictionaries({"code": ids, "message": st.text(max_size=20)})

client_messages = st.one_of(
    _message("hello", version=st.integers(0, MAX_INTEGER)),
    _message("request", id=ids, target=targets, call=values),
    _message("cancel", id=ids, target=targets),
)
server_messages = st.one_of(
    _message("hello", version=st.just(8), serverId=_server_id),
    _message("hello_error", error=_errors),
    _message("response", id=ids, ok=st.just(True)),
    _message("response", id=ids, ok=st.just(True), result=values),
    _message("response", id=ids, ok=st.just(False), error=_errors),
    _message("service_update", subscriptionId=ids, update=values),
    _message("attachment", attachment=st.none() | _session_targets),
)
