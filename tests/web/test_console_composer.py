"""What is written in the console: steering, queueing and images. In Chromium, with a scripted model."""

import base64
import io

from PIL import Image
from playwright.sync_api import expect

from tests.web.console import box, call, entries, press, prompts, say, until_waiting


def test_stream_steer_and_abort(site, visit):
    page = visit(site.start({"text": "**Slowly** " + "word " * 2000, "delay": 0.05}))
    assert "token" not in page.url
    say(page, "Go")
    expect(page.locator(".partial strong")).to_have_text("Slowly")
    expect(page.locator(".partial")).to_contain_text("word word word")
    say(page, "Turn left")
    expect(page.locator(".queued")).to_contain_text("Turn leftStored. It reaches the model")
    box(page).press("Escape")
    expect(page.get_by_role("log")).to_contain_text("Stopped.")
    expect(page.locator(".partial")).to_be_empty()


def test_a_stopped_steer_and_a_withdrawn_prompt_keep_their_text_and_can_be_sent_again(site, visit):
    session = site.start(call("bash", command="true"))
    until_waiting(session.prompt("Go"))
    page = visit(session)
    long = "Then this. " * 40 + "The end."
    box(page).fill(long)
    box(page).press("Alt+Enter")
    press(page, "Withdraw")
    expect(page.locator(".unheard")).to_have_text(f"{long}Withdrawn. The model never saw this.Send again")
    expect(page.get_by_role("log")).not_to_contain_text("Stopped")
    say(page, "Turn left")
    expect(page.locator(".queued")).to_contain_text("Turn left")
    press(page, "Stop")
    expect(page.get_by_role("log")).to_contain_text("Stopped")
    page.reload()
    expect(page.locator(".unheard").nth(1)).to_contain_text("Turn leftThe run ended first. The model never saw this.")
    for row in page.locator(".unheard").all():
        row.get_by_role("button", name="Send again").click()
    expect(page.locator(".user")).to_have_text(["Go", long, "Turn left"])
    expect(page.get_by_role("button", name="Send again")).to_have_count(0)
    viewer = visit(session, "viewer")
    expect(viewer.locator(".unheard")).to_have_count(2)
    expect(viewer.get_by_role("button", name="Send again")).to_have_count(0)


def test_after_a_reload_only_a_message_that_was_not_sent_again_is_offered(site, visit):
    session = site.start(call("bash", command="true"))
    run = until_waiting(session.prompt("Go"))
    long = "Then this. " * 3000  # the transcript shortens it
    for text in (long, "Go"):
        run.steer(text)
    run.abort()
    run.wait()
    page = visit(session)
    rows = page.locator(".unheard")
    expect(rows).to_have_count(2)
    rows.first.get_by_role("button", name="Send again").click()
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    page.reload()
    expect(rows.locator(".outcome")).to_contain_text(["It was sent again.", "Send again"])
    expect(page.get_by_role("button", name="Send again")).to_have_count(1)


def test_a_steer_whose_run_has_ended_goes_again_as_a_prompt(site, visit):
    session = site.start(call("bash", command="true"))
    run = until_waiting(session.prompt("Go"))
    page = visit(session)
    with site.relay.frozen():
        run.abort()
        run.wait()
        say(page, "Turn left")
    expect(page.locator(".refused")).to_contain_text("Turn leftNot sent. The run had ended.")
    press(page, "Send again")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert prompts(session) == ["Go", "Turn left"]


def test_a_message_that_the_browser_cannot_keep_stays_in_the_box(site, visit):
    page = visit(session := site.start())
    page.evaluate("""() => {
      for (let size = 2 ** 22, name = 0; size >= 1; ) {
        try { localStorage.setItem(name++, "x".repeat(size)); } catch { size /= 2; }
      }
    }""")
    say(page, "Deploy")
    expect(page.get_by_role("alert")).to_contain_text("no room")
    expect(box(page)).to_have_value("Deploy")
    page.evaluate("localStorage.clear()")
    press(page, "Send")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert prompts(session) == ["Deploy"]


def test_a_draft_can_still_be_copied_when_someone_removes_its_session(site, visit):
    page = visit(session := site.start())
    box(page).fill("A long\nthought")
    site.client.remove_session(session.id)
    expect(page.locator("main")).to_contain_text("This session is gone")
    assert page.locator("main pre").text_content() == "A long\nthought"


def test_holding_enter_on_allow_does_not_send_the_draft(site, visit):
    session = site.start(call("bash", command="true"))
    until_waiting(session.prompt("Go"))
    page = visit(session)
    box(page).fill("Half a thou")
    allow = page.get_by_role("button", name="Allow", exact=True)
    expect(allow).to_be_enabled()
    allow.focus()
    for _ in range(2):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert (box(page).input_value(), prompts(session)) == ("Half a thou", ["Go"])


HAND_OVER = """(box, [type, data]) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], "a.png", { type: "image/png" }));
  const init = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
  box.dispatchEvent(type === "paste" ? new ClipboardEvent(type, init) : new DragEvent(type, init));
}"""


def picture(size, kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", size, "teal").save(file, kind)
    return file.getvalue()


def test_images_are_pasted_dropped_and_attached_and_outlast_a_reload(site, visit):
    page = visit(session := site.start())
    pasted, misnamed = picture((8, 8)), picture((9, 9), "JPEG")
    for count, (how, data) in enumerate([("paste", pasted), ("paste", picture((5, 5))), ("drop", misnamed)], 1):
        box(page).evaluate(HAND_OVER, [how, base64.b64encode(data).decode()])
        expect(page.locator(".tray img")).to_have_count(count)
    with page.expect_file_chooser() as chooser:
        press(page, "Attach images")
    files = {"wide.png": picture((4000, 100)), "notes.png": b"Not an image"}
    chooser.value.set_files([{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()])
    expect(page.get_by_role("alert")).to_contain_text("notes.png is not an image")
    press(page, "Remove image 2")
    page.reload()
    press(page, "Send")
    expect(page.locator(".user img")).to_have_count(3)
    expect(page.locator(".tray img")).to_have_count(0)
    sent = [(image["mimeType"], base64.b64decode(image["data"])) for image in entries(session, "user")[0]["images"]]
    assert sent[:2] == [("image/png", pasted), ("image/jpeg", misnamed)]
    assert Image.open(io.BytesIO(sent[2][1])).size == (2000, 50)
