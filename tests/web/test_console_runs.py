"""What the console shows of a run: its calls, changes, result, images and timeline. The model is scripted."""

import base64
import io
import random

from PIL import Image
from playwright.sync_api import expect

import jackline.sync
from tests.support.network import token_for
from tests.web.console import call, press, say

DONE = {"text": "Done."}


def noise(side):
    """A PNG that does not compress, so that a large one is left out of a shortened entry."""
    Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side * side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_an_edit_that_fails_before_approval_shows_its_path(site, visit):
    session = site.start(call("edit", path="missing.py", oldText="a", newText="b"))
    session.prompt("Edit").wait()
    page = visit(session)
    expect(page.locator(".tool summary")).to_have_text("editmissing.pyFailed")


def test_changes_are_reviewed_and_undone_by_those_who_may(site, visit):
    session = site.start(call("bash", command="echo new > a.txt; echo made > b.txt"), approve="all")
    (file := site.server.workspace / "a.txt").write_text("old\n")
    session.prompt("Change").wait()
    site.tokens["guest"] = token_for(site.socket, "member", sessionId=session.id)
    guest, viewer, page = visit(session, "guest"), visit(session, "viewer"), visit(session)
    for each in viewer, page:
        each.bring_to_front()
        each.get_by_text("2 files changed").click()
        expect(each.locator(".changes .diff :is(.removed, .added)")).to_have_text(["-old", "+new", "+made"])
    expect(viewer.get_by_role("button", name="Undo")).to_have_count(0)
    expect(guest.locator(".changes details")).to_have_count(0)

    file.write_text("by hand\n")
    press(page, "Undo these changes")
    expect(page.locator(".undo .bad")).to_contain_text("Nothing was undone, because of these files.")
    expect(page.locator(".undo .bad")).to_contain_text("Changed since the run: a.txt")
    assert (file.read_text(), file.with_name("b.txt").exists()) == ("by hand\n", True)
    file.write_text("new\n")
    press(page, "Undo these changes")
    expect(page.locator(".undo").first).to_contain_text("Undone.")
    assert (file.read_text(), file.with_name("b.txt").exists()) == ("old\n", False)


def test_the_error_that_ends_a_run_is_shown_once_and_a_retried_one_stays(site, visit):
    session = site.start(DONE | {"failures": [{"kind": "transient", "retryAfter": 0}, {"kind": "fatal"}]})
    error = session.prompt("Fail").wait().error
    page = visit(session)
    notes = page.get_by_role("log").locator(".note")
    expect(notes).to_have_text([f"A model call gave no answer. {error}", f"The run failed. {error}"])
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".step summary code")).to_have_text([error, ""])
    expect(page.locator(".steps .bad")).to_have_text(f"Run ended: error: {error}")


def test_a_typed_result_is_shown(site, visit):
    session = site.start(call("final_answer", city="```\n<b>", people=3))
    session.call("jackline.agent", "prompt", {"text": "Count", "outputSchema": {"type": "object"}})
    expect(visit(session).locator(".result pre")).to_have_text('{ "city": "```\\n<b>", "people": 3 }')


def test_a_call_says_that_it_waits_for_a_client(site, visit):
    @jackline.tool(risk="read")
    def look_up(word: str) -> str:
        """Look a word up."""
        return "found"

    session = site.start(call("look_up", word="rope"))
    session.configure(tools=[look_up])
    page = visit(session)
    say(page, "Look")
    expect(page.locator(".tool .status")).to_have_text("Waiting for a client")
    with jackline.sync.connect(site.socket, tools=[look_up]):
        expect(page.locator(".tool .status.done")).to_be_visible()


def test_images_are_shown_in_messages_and_results(site, visit):
    session = site.start(call("read", path="seen.png"))
    (site.server.workspace / "seen.png").write_bytes(noise(150))
    images = [{"data": base64.b64encode(noise(side)).decode(), "mimeType": "image/png"} for side in (8, 200)]
    session.call("jackline.agent", "prompt", {"text": "Look", "images": images})
    page = visit(session)
    page.set_viewport_size({"width": 900, "height": 900})
    expect(page.locator(".user img").last).to_have_js_property("naturalWidth", 200)
    expect(page.locator(".tool img")).to_have_js_property("naturalWidth", 150)
    expect(page.get_by_text("Show all")).to_have_count(0)


def test_the_timeline_tells_a_crash_steers_a_denial_and_the_end_of_long_output(site, visit):
    commands = ["echo begun; sleep 30", "rm -r src", "seq 1500"]
    session = site.start(*(call("bash", command=command) for command in commands))
    page = visit(session)
    run = session.prompt("Work")

    def answer(decision, then=lambda: None):
        question = next(event for event in questions if isinstance(event, jackline.events.Question))
        then()
        session.answer(question.question_id, decision)

    questions = run.events()
    answer("allow")
    expect(page.locator(".output")).to_have_text("begun")
    site.server.crash()
    site.server.restart()
    answer("done")
    answer("deny", lambda: [run.steer(text) for text in ("Left", "Right")])
    answer("allow")
    run.wait()
    page.get_by_role("link", name="Timeline").click()
    steps = page.locator(".step")
    expect(steps.nth(0).locator(".badge")).to_have_text(["allowed by a person", "cut off", "judged done by a person"])
    expect(steps.nth(1).locator(".badge")).to_have_text(["denied by a person"])
    expect(page.locator(".steer")).to_have_text(["SteerLeft", "SteerRight"])
    steps.nth(2).locator("summary").click()
    output = steps.nth(2).locator("pre").last
    expect(output).to_contain_text("1499 1500")
    expect(output).to_contain_text("characters left out")
    press(page, "Shortened. Show all")
    expect(output).to_contain_text("749 750 751")
