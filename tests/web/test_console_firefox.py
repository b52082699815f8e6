"""The console's main path in Firefox, with a scripted model."""

import pytest

from tests.web.console import call
from tests.web.firefox import ENTER, FIREFOX, firefox


@pytest.mark.skipif(FIREFOX is None, reason="needs Firefox")
def test_sign_in_prompt_approve_reply_rename_and_reconnect(site, tmp_path):
    answer = {"text": "It is **done**.\n\n```python\nprint(1)\n```"}
    site.start(call("write", path="a.txt", content="one\n"), call("ask_human", question="Which colour?"), answer)
    with firefox(tmp_path) as tab:
        tab.goto(site.relay.origin)
        tab.click("#token")
        tab.type(site.tokens["operator"] + ENTER)
        tab.click("button", "New session")
        tab.find("textarea:focus")
        tab.type("Write it" + ENTER)
        tab.find(".question", "+one")
        tab.click(".question .primary:enabled", "Allow")
        tab.find(".question", "Which colour?")
        tab.type("Teal" + ENTER)
        tab.find(".assistant strong", "done")
        tab.find(".assistant pre", "print(1)")
        tab.click("[aria-label='Session menu']")
        tab.click(".menu button", "Rename")
        tab.type("Paint" + ENTER)
        tab.find("aside a", "Paint")
        tab.click("textarea")
        tab.type("Again")
        tab.reload()
        tab.find("textarea:focus")
        assert tab.errors == []
        site.relay.down()
        tab.find(".banner", "Connection lost")
        site.relay.up()
        tab.click("[aria-label=Send]:enabled")
        tab.find(".user", "Again")
        tab.find(".assistant", "Scripted answer.")
        tab.click("a", "Timeline")
        tab.find(".step", "write")
    assert (site.server.workspace / "a.txt").read_text() == "one\n"
