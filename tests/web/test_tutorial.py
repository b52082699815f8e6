import socket
import time

from playwright.sync_api import expect

from tests.support.network import free_port
from tests.support.walkthrough import reading
from tests.web.console import press, say


def until_listening(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


def test_the_tutorials_page_keeps_its_approval_through_a_kill_and_a_reload(context, folder):
    server_port, site_port = free_port(), free_port()
    with reading("ui.md", folder, [(8765, server_port), (8000, site_port)]) as reader, context.new_page() as page:
        reader.follow(1, 2, 3)
        until_listening(server_port)
        link = reader.follow(4).strip()
        until_listening(site_port)
        page.goto(link)
        state = page.locator("#state")
        expect(state).to_have_text("idle")
        say(page, "Note that I need rope")
        expect(page.locator("#preview")).to_contain_text("+Buy rope")

        blocks = reader.blocks_of(5)
        for status in ("reconnecting", "waiting"):
            next(blocks)
            expect(state).to_have_text(status)
        page.reload()
        press(page, "Allow")
        expect(page.locator("#log")).to_have_text(
            "user: Note that I need rope\nassistant: I will write that down.\n"
            "assistant: The note is saved. This answer is scripted."
        )
        expect(page.locator("#problem")).to_be_empty()
        assert list(blocks) == ["Buy rope\n"]
        reader.follow()
