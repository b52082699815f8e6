"""The console in Chromium while another node takes its session over. The model is scripted."""

import pytest
from playwright.sync_api import expect

import jackline.sync
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess
from tests.web.browser import CHROMIUM, chromium
from tests.web.console import call, press, prompts

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
SOON = {"timeout": 30_000}


def test_a_page_follows_its_run_from_a_node_that_dies_to_the_one_that_takes_over(folder, postgres):
    script = [
        call("bash", command="echo once >> log; echo begun; sleep 60") | {"text": "**First**"},
        {"text": "*Last*"},
    ]
    flags, port = ["--database", postgres.new_database(), "--lease", 3, "--approve", "all"], free_port()
    (other := folder / "other").mkdir()
    with ServerProcess(folder, *flags, script=script) as first, chromium() as browser:
        shared = ["--data", first.data, "--workspace", first.work, "--listen", f"ws://127.0.0.1:{port}"]
        with ServerProcess(other, *flags, *shared, script=script) as second:
            with jackline.sync.connect(first.url) as client:
                client.create_session("s").prompt("Go")
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{port}/#token={token_for(second.url)}&session=s")
            expect(page.locator(".output")).to_have_text("begun", **SOON)
            expect(page.locator(".assistant strong")).to_have_text("First", **SOON)
            first.kill()
            expect(page.locator(".question")).to_contain_text("Did this take effect?", **SOON)
            press(page, "It happened")
            expect(page.locator(".assistant em")).to_have_text("Last", **SOON)
            expect(page.locator(".assistant")).to_have_text(["First", "Last"])
            page.get_by_role("link", name="Timeline").click()
            expect(page.locator(".step .badge")).to_have_text(["cut off", "judged done by a person"], **SOON)
            with jackline.sync.connect(second.url) as client:
                assert prompts(client.session("s")) == ["Go"]
    assert (first.work / "log").read_text() == "once\n"
