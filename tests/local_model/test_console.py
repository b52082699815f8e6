"""The console in Chromium, with a real model whose link breaks in the middle of an answer."""

import os
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import jackline.sync
from tests.local_model.llama import llama_url  # noqa: F401
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess
from tests.web.browser import CHROMIUM, TcpRelay, chromium
from tests.web.console import box, say

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
PATIENTLY = {"timeout": 150_000}


def letters(text):
    return re.sub("[^A-Za-z]", "", text)


@pytest.mark.timeout(400)
def test_an_answer_that_is_cut_off_is_withdrawn_and_the_next_attempt_is_shown_once(folder, llama_url):  # noqa: F811
    port = free_port()
    with TcpRelay(urlsplit(llama_url).port) as relay, chromium() as browser:
        flags = ["--listen", f"ws://127.0.0.1:{port}", "--model", "openai:smol"]
        server = ServerProcess(folder, *flags, env=os.environ | {"OPENAI_BASE_URL": f"{relay.origin}/v1"})
        with server, jackline.sync.connect(server.url) as client:
            session = client.create_session(tools=[], instructions="You tell long stories.")
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{port}/#token={token_for(server.url)}&session={session.id}")
            say(page, "Tell me a long story about the sea.")
            begun = page.locator(".partial .blocks > *").first
            begun.wait_for(**PATIENTLY)
            relay.down()
            expect(page.get_by_role("log")).to_contain_text("A model call gave no answer.", **PATIENTLY)
            expect(page.locator(".partial")).to_be_empty()
            relay.up()
            begun.wait_for(**PATIENTLY)
            box(page).press("Escape")
            expect(page.get_by_role("log")).to_contain_text("Stopped.", **PATIENTLY)

            entries = session.history().entries
            assert next(entry for entry in entries if entry["type"] == "failed_attempt")["text"]
            (answer,) = (entry["text"] for entry in entries if entry["type"] == "assistant")
            shown = re.compile("^[^A-Za-z]*" + "[^A-Za-z]*".join(letters(answer)) + "[^A-Za-z]*$")
            expect(page.locator(".assistant")).to_have_text(shown, **PATIENTLY)
