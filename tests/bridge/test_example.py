"""The `useChat` example in Chromium, with the bridge and the server as commands. The model is scripted."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect
from starlette.staticfiles import StaticFiles

import jackline.sync
from tests.agent.helpers import calling
from tests.bridge.conftest import serving
from tests.bridge.helpers import ENDLESS, WORDS, eventually
from tests.support.forked import Forked
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess
from tests.web.browser import CHROMIUM, chromium

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
expect.set_options(timeout=20_000)

EXAMPLE = Path(__file__).parents[2] / "examples/use_chat"
SCRIPT = [calling("bash", command="echo ran >> runs"), {"text": WORDS, "delay": 0.04}]
# As on a slow link, a resumed stream begins before the user clicks, and its events come afterwards.
REPLAY_AFTER_A_CLICK = """
const clicked = new Promise((resolve) => addEventListener("click", () => setTimeout(resolve)));
const realFetch = fetch;
window.fetch = async (url, request) => {
  const response = await realFetch(url, request);
  if (!url.endsWith("/stream") || !response.body) return response;
  const events = await response.blob();
  return new Response(events.stream().pipeThrough(new TransformStream({ start: () => clicked })), response);
};
"""


@pytest.fixture(scope="module")
def origin(node_programs, tmp_path_factory):
    """Builds the page as its own `npm start` does, and serves it."""
    programs, built = node_programs("bridge"), tmp_path_factory.mktemp("page")
    manifest = json.loads((EXAMPLE / "package.json").read_text())
    assert (
        manifest["dependencies"].items()
        <= json.loads((programs.folder / "package.json").read_text())["dependencies"].items()
    )
    shutil.copytree(EXAMPLE, built, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    (built / "node_modules").symlink_to(programs.folder / "node_modules")
    command = [word for word in manifest["scripts"]["start"].split() if not word.startswith("--serve")]
    subprocess.run(command, cwd=built, env=programs.env, check=True, capture_output=True)
    with serving(StaticFiles(directory=built, html=True)) as url:
        yield url


@pytest.fixture(scope="module")
def context():
    with chromium() as browser:
        yield browser.new_context()


class Visit:
    def __init__(self, stack, folder, page, origin, script, approve):
        self.page, self._folder, self._origin, self._port = page, folder, origin, free_port()
        self.server = stack.enter_context(ServerProcess(folder, "--approve", approve, script=script))
        self.start_bridge()
        stack.callback(self.kill_bridge)
        page.goto(f"{origin}/#c")
        page.get_by_label("Bridge").fill(f"http://127.0.0.1:{self._port}")
        page.get_by_label("Token").fill(token_for(self.server.url))
        self.press("Sign in")

    def start_bridge(self):
        log = self._folder / "bridge.log"
        flags = ["--server", self.server.url, "--port", self._port, "--origin", self._origin]
        self.bridge = Forked(["bridge", *flags], stdout=log, stderr=log)

        def listens():
            assert self.bridge.poll() is None, log.read_text()
            with socket.socket() as link:
                return link.connect_ex(("127.0.0.1", self._port)) == 0

        eventually(listens)

    def kill_bridge(self):
        self.bridge.kill()
        self.bridge.wait()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def send(self):
        self.page.get_by_label("Message").fill("Go")
        self.press("Send")

    def wait_for_mid_answer(self):
        self.page.wait_for_function("document.body.innerText.includes('word2')", polling=10)
        assert "word39" not in self.page.inner_text("body")

    def stored(self, kind):
        with jackline.sync.connect(self.server.url) as client:
            return [entry for entry in client.session("c").history().entries if entry["type"] == kind]

    def expect_all_once(self):
        expect(self.page.get_by_role("button", name="Regenerate")).to_be_visible()
        assert self.page.locator(".text").all_inner_texts() == ["Go", WORDS]
        assert self.page.locator("legend").all_inner_texts() == ["bash"]
        expect(self.page.get_by_role("alert")).to_have_count(0)
        assert (self.server.work / "runs").read_text() == "ran\n" and len(self.stored("user")) == 1
        assert "Traceback" not in (self._folder / "bridge.log").read_text()


@pytest.fixture
def visit(folder, context, origin):
    faults = []
    with ExitStack() as stack, context.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield lambda script=SCRIPT, approve="all": Visit(stack, folder, page, origin, script, approve)
    assert faults == []


def test_a_reload_in_mid_answer(visit):
    here = visit()
    here.send()
    here.wait_for_mid_answer()
    here.page.reload()
    here.expect_all_once()
    expect(here.page.get_by_text("A script plays the model.")).to_be_visible()


def test_a_message_that_is_sent_twice_because_its_reply_was_lost(visit):
    here, bodies = visit(), []

    def lose_the_first_reply(route):
        bodies.append(route.request.post_data)
        if len(bodies) > 1:
            return route.continue_()
        assert route.fetch().ok
        route.abort()

    here.page.route("**/ai-sdk/chat", lose_the_first_reply)
    here.send()
    here.expect_all_once()
    assert len(bodies) == 2 and bodies[0] == bodies[1]


def test_the_bridge_is_killed_in_mid_answer(visit):
    here = visit()
    here.send()
    here.wait_for_mid_answer()
    here.kill_bridge()
    expect(here.page.get_by_role("status")).to_contain_text("Trying again to reach the bridge")
    here.start_bridge()
    here.expect_all_once()
    expect(here.page.get_by_role("status")).to_be_hidden()


def test_the_server_is_killed_in_mid_answer(visit):
    here = visit()
    here.send()
    here.wait_for_mid_answer()
    here.server.kill()
    here.server.start()
    here.expect_all_once()
    assert here.stored("notice")[0]["kind"] == "recovered"


def test_a_tool_is_approved_after_a_reload(visit):
    here = visit(approve="ask")
    here.send()
    expect(here.page.get_by_text("Allow bash?")).to_be_visible()
    here.page.add_init_script(REPLAY_AFTER_A_CLICK)
    here.page.reload(wait_until="networkidle")
    assert not (here.server.work / "runs").exists()
    here.press("Approve")
    here.expect_all_once()


@pytest.mark.parametrize(("button", "ends"), [("Approve", ["complete"] * 2), ("Stop", ["aborted"] * 2)])
def test_a_waiting_answer_with_another_prompt_queued_behind_it(visit, button, ends):
    here = visit([*SCRIPT, {"text": "The second answer"}], approve="ask")
    here.send()
    expect(here.page.get_by_text("Allow bash?")).to_be_visible()
    with jackline.sync.connect(here.server.url) as client:
        client.session("c").prompt("Next")
    here.page.reload(wait_until="networkidle")
    here.press(button)
    expect(here.page.get_by_role("button", name="Regenerate")).to_be_visible()
    assert [end["stopReason"] for end in here.stored("run_end")] == ends
    if button == "Approve":
        assert here.page.locator(".text").all_inner_texts() == ["Go", WORDS, "Next", "The second answer"]
        assert (here.server.work / "runs").read_text() == "ran\n"


def test_a_new_message_in_place_of_an_approval(visit):
    here = visit([calling("bash", command="echo first >> runs"), *SCRIPT], approve="ask")
    here.send()
    expect(here.page.get_by_text("Allow bash?")).to_be_visible()
    here.send()
    expect(here.page.locator("legend")).to_have_count(2)
    expect(here.page.locator("article").first.locator("+ article")).to_contain_text("Stopped.")
    here.press("Approve")
    expect(here.page.get_by_role("button", name="Regenerate")).to_be_visible()
    expect(here.page.get_by_role("button", name="Stop")).to_be_hidden()
    assert (here.server.work / "runs").read_text() == "ran\n"


def test_stop_ends_the_run_and_the_page_has_what_was_stored(visit):
    here = visit([SCRIPT[0], ENDLESS])
    here.send()
    expect(here.page.get_by_text("word word")).to_be_visible()
    here.press("Stop")
    expect(here.page.get_by_text("Stopped.")).to_be_visible()
    assert here.stored("run_end")[0]["stopReason"] == "aborted"
    assert here.page.locator(".text").all_inner_texts() == ["Go", here.stored("assistant")[-1]["text"]]
    assert (here.server.work / "runs").read_text() == "ran\n"


def test_the_page_says_why_a_run_failed_also_after_a_reload_and_why_a_token_is_refused(visit):
    here = visit([{"failures": [{"kind": "fatal", "message": "No credit"}]}])
    here.send()
    expect(here.page.get_by_role("alert")).to_have_text(["No credit"])
    here.page.reload()
    expect(here.page.get_by_role("alert")).to_have_text(["No credit"])
    here.page.evaluate("sessionStorage.token = 'wrong'")
    here.page.reload()
    expect(here.page.get_by_role("alert")).to_contain_text("the token is wrong")
