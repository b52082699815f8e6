import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jackline_protocol import ProtocolValidationError
from jackline_protocol._ops import Document

from .values import seeded, values, vectors

START = {"text": "a😀", "list": [1, "x", {"k": "v"}], "map": {"inner": ["é"]}}
small = st.sampled_from([None, 1, "", "é😀", [], ["x", 2], {}, {"k": {"text": "t"}}]).map(copy.deepcopy)


@pytest.mark.parametrize("case", vectors("deltas.jsonl"))
def test_vector(case):
    document = Document()
    *batches, last = case["batches"]
    for batch in batches:
        document.apply(batch)
    if case.get("error"):
        with pytest.raises(ProtocolValidationError):
            document.apply(last)
    else:
        document.apply(last)
        assert document.value == case["value"]


def places(node, path=()):
    yield list(path), node
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*path, key))


def edit_model(draw, model):
    """Change the plain model in place, and return the op that says the same."""
    path, node = draw(st.sampled_from(list(places(model))))
    parent = model
    for step in path[:-1]:
        parent = parent[step]
    verbs = {str: "aaat", list: "+pm", dict: "+"}.get(type(node), "") + ("sd" if path else "")
    match draw(st.sampled_from(verbs)):
        case "a":
            text = draw(st.text("ab😀", max_size=3))
            parent[path[-1]] += text
            return ["a", path, text]
        case "t":
            count = draw(st.integers(0, len(node)))
            parent[path[-1]] = node[count:]
            return ["t", path, sum(1 + (ord(character) > 0xFFFF) for character in node[:count])]
        case "s":
            value = parent[path[-1]] = draw(small)
            return ["s", path, copy.deepcopy(value)]
        case "d":
            del parent[path[-1]]
            return ["d", path]
        case "+" if isinstance(node, list):
            node.append(draw(small))
            return ["s", [*path, len(node) - 1], copy.deepcopy(node[-1])]
        case "+":
            key = draw(st.sampled_from(["k", "0", ""]))
            node[key] = draw(small)
            return ["s", [*path, key], copy.deepcopy(node[key])]
        case "p":
            index, count, items = draw(st.tuples(st.integers(0, 4), st.integers(0, 4), st.lists(small, max_size=2)))
            node[index : index + count] = copy.deepcopy(items)
            return ["p", path, index, count, items]
        case "m":
            order = list(draw(st.permutations(range(len(node)))))
            node[:] = [node[index] for index in order]
            return ["m", path, order]


def shorten(draw, ops, known_paths):
    """The same batch, with paths left out or replaced by ids at random."""
    short, previous = [], None
    for verb, path, *operands in ops:
        if path == previous and draw(st.booleans()):
            short.append([verb, *operands])
        elif draw(st.booleans()):
            if path not in known_paths:
                short.append(["#", len(known_paths), path])
                known_paths.append(path)
            short.append([verb, known_paths.index(path), *operands])
        else:
            short.append([verb, path, *operands])
        previous = path
    return short


@seeded
@given(st.data())
def test_ops_in_every_form_agree_with_a_plain_model_and_old_values_never_change(data):
    model, document = copy.deepcopy(START), Document(copy.deepcopy(START))
    known_paths, seen = [], []
    for size in data.draw(st.lists(st.sampled_from([0, 1, 1, 1, 2, 5]), min_size=4, max_size=12)):
        ops = [edit_model(data.draw, model) for _ in range(size)]
        document.apply(shorten(data.draw, ops, known_paths))
        if data.draw(st.booleans()):
            seen.append((document.value, copy.deepcopy(model)))
    assert document.value == model
    assert all(value == expected for value, expected in seen)


@seeded
@given(st.sampled_from("rsdatpm#"), st.lists(st.sampled_from([["text"], ["list"], 0, 1]) | values, max_size=4))
def test_a_batch_applies_whole_or_not_at_all(verb, operands):
    document = Document(copy.deepcopy(START))
    with pytest.raises(ProtocolValidationError):
        document.apply([["a", ["text"], "!"], [verb, *operands], ["t", ["no", "such", "path"], 1]])
    assert document.value == START


def test_appends_to_one_key_named_in_two_ways_keep_their_order():
    document = Document({"0": ""})
    for step, text in [(0, "a"), ("0", "b"), (0, "c")]:
        document.apply([["a", [step], text]])
    assert document.value == {"0": "abc"}


@pytest.mark.parametrize("order", [[0, 0, 1], [0, 1], [0, 1, 3], [0, True, 2]])
def test_a_move_must_be_a_permutation(order):
    with pytest.raises(ProtocolValidationError):
        Document([1, 2, 3]).apply([["m", [], order]])
