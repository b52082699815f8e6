"""Inputs that once broke a parser."""

import json
import tracemalloc

import pytest

from jackline_protocol._ops import Document
from jackline_server._agent.models.openai_stream import ChatReader
from jackline_server._agent.models.responses_stream import ResponseReader

from .streams import as_bytes, call_piece, read_stream

_DONE = ["message", "[DONE]"]


@pytest.mark.parametrize("opening", ['{"code":"', "[", "}"])
def test_arguments_in_many_pieces_are_not_parsed_again_for_each(opening, monkeypatch):
    events = [call_piece(opening, "write"), *[call_piece("{}")] * 500, _DONE]
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text, **options: parsed.append(len(text)) or loads(text, **options))
    (call,) = read_stream(ChatReader, as_bytes(events)).tool_calls
    assert call.malformed == opening + "{}" * 500
    assert sum(parsed) <= 2 * len(call.malformed)


@pytest.mark.parametrize("twice", [False, True], ids=["plain", "encoded twice"])
def test_a_call_with_no_id_is_told_from_the_next_wherever_it_is_cut(twice):
    arguments = {"code": '{}\\"}{[\\', "more": [{}, {"a": "]"}]}
    text = json.dumps(json.dumps(arguments) if twice else arguments)
    for cut in range(1, len(text)):
        events = [call_piece(text[:cut], "f"), call_piece(text[cut:]), call_piece('{"b":1}'), _DONE]
        assert [call.arguments for call in read_stream(ChatReader, as_bytes(events)).tool_calls] == [
            arguments,
            {"b": 1},
        ]


@pytest.mark.parametrize("odd", [{"summary": ["\ud83d"]}, {"content": "\ud83d"}, {"\ud83d": 1}], ids=ascii)
def test_half_a_surrogate_pair_in_the_wrong_place_of_an_item_is_a_model_error(odd):
    item = {"type": "response.output_item.done", "output_index": 0, "item": {"type": "reasoning", **odd}}
    events = [["message", item], ["message", {"type": "response.completed"}]]
    assert read_stream(ResponseReader, as_bytes(events)) is None


def test_a_new_path_id_costs_the_same_however_many_there_are():
    document = Document({})
    document.apply([["#", number, ["old"]] for number in range(3000)])
    tracemalloc.start()
    try:
        document.apply([["#", 3000, ["new"]], ["s", 3000, 1], ["s", 0, 2]])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert document.value == {"new": 1, "old": 2}
    assert peak < 30_000  # a copy of the table takes five times that
