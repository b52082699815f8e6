import pytest

from jackline_cli._chat.scrollback import Scrollback
from jackline_cli._display.render import lines

ANSWER = (
    "# Plan\nFirst\nline.\n\n1. a\n\n2. b\n\n```py\nx = 1\n\ny = 2\n```\n| a |\n|---|\n| 1 |\n\n> q\n\nEnd\n---\nBye"
)


@pytest.mark.parametrize("step", [1, 7, 40])
def test_an_answer_looks_the_same_however_it_was_streamed(step):
    entry = {"type": "assistant", "draftId": "d", "text": ANSWER}
    streamed, parts = Scrollback(), []
    for end in range(0, len(ANSWER), step):
        parts += streamed.stream({"draftId": "d", "text": ANSWER[:end], "offset": 0})
    assert parts
    assert lines(parts + streamed.entry(entry), 60) == lines(Scrollback().entry(entry), 60)


def test_printed_text_of_a_failed_call_is_withdrawn():
    scrollback = Scrollback()
    scrollback.stream({"draftId": "d", "text": "One.\n\nTwo.\n", "offset": 0})
    assert "withdrawn" in lines(scrollback.entry({"type": "failed_attempt", "error": "cut"}), 80)[0]
    assert lines(scrollback.entry({"type": "assistant", "draftId": "e", "text": "Anew."}), 80) == ["", "  Anew."]
