import pytest

from jackline_protocol import ProtocolValidationError, Replica


def instance(text, sequence=0, **address):
    state = {"name": "state", "kind": "state", "sequence": sequence, "ops": [["r", {"text": text}]]}
    return {"members": [state, {"name": "go", "kind": "method"}], **({"instance": address} if address else {})}


def snapshot(*instances, mode="singleton", service="s"):
    return {"serviceId": service, "mode": mode, "instances": list(instances)}


def append(sequence, text, **address):
    update = {"type": "state", "member": "state", "sequence": sequence, "ops": [["a", ["text"], text]]}
    return {**update, "instance": address} if address else update


def test_a_singleton_follows_updates_replacement_and_reset():
    replica = Replica(snapshot(instance("a", 4)))
    first = replica.states()
    replica.apply(append(5, "b"))
    assert (replica.states(), replica.sequences()) == ({"state": {"text": "ab"}}, {"state": 5})
    assert first == {"state": {"text": "a"}}
    replica.apply({"type": "unavailable"})
    assert replica.keys() == []
    replica.apply({"type": "replaced", "snapshot": instance("c", 90)})
    replica.apply(append(91, "d"))
    assert replica.states() == {"state": {"text": "cd"}}
    replica.apply({"type": "reset", "snapshot": snapshot(instance("e", 2))})
    replica.apply(append(3, "f"))
    assert replica.states() == {"state": {"text": "ef"}}


def test_keyed_instances_come_and_go():
    replica = Replica(snapshot(instance("a", key="x", generation=1), mode="keyed"))
    replica.apply({"type": "spawned", "instance": instance("b", key="y", generation=1)})
    replica.apply(append(1, "!", key="y", generation=1))
    assert [replica.states(key)["state"]["text"] for key in ("x", "y")] == ["a", "b!"]
    replica.apply({"type": "closed", "instance": {"key": "x", "generation": 1}})
    replica.apply({"type": "spawned", "instance": instance("c", key="y", generation=2)})
    assert replica.keys() == ["y"]
    with pytest.raises(ProtocolValidationError, match="no live instance"):
        replica.apply(append(1, "!", key="y", generation=1))


@pytest.mark.parametrize(
    "update",
    [
        append(4, "repeat"),
        append(6, "gap"),
        append(5, "keyed", key="x", generation=1),
        {**append(5, ""), "member": "go"},
        {**append(5, ""), "ops": [["a", ["missing"], "x"]]},
        {"type": "spawned", "instance": instance("b", key="y", generation=1)},
        {"type": "reset", "snapshot": snapshot(instance("e"), service="other")},
        {"type": "novel"},
    ],
)
def test_a_bad_update_makes_the_replica_worthless(update):
    replica = Replica(snapshot(instance("a", 4)))
    with pytest.raises(ProtocolValidationError):
        replica.apply(update)
    with pytest.raises(ProtocolValidationError, match="failed earlier"):
        replica.apply(append(5, "good"))


@pytest.mark.parametrize(
    "bad",
    [
        snapshot(instance("a"), instance("b")),
        snapshot(instance("a"), mode="keyed"),
        snapshot({"members": [{"name": "state", "kind": "state", "sequence": 0, "ops": []}]}),
    ],
)
def test_a_bad_snapshot_is_refused(bad):
    with pytest.raises(ProtocolValidationError):
        Replica(bad)
