"""Approvals, verdicts and the model's questions. In Chromium, with a scripted model."""

import pytest
from playwright.sync_api import expect

from tests.web.console import box, call, entries, press, prompts, say, until_waiting


def test_a_restart_during_a_command_asks_for_a_verdict_that_says_what_it_does(site, visit):
    page = visit(site.start(call("bash", command="echo x >> runs; echo begun; sleep 30"), approve="all"))
    say(page, "Run it")
    expect(page.locator(".output")).to_have_text("begun")
    site.server.crash()
    expect(page.locator(".banner")).to_contain_text("Connection lost")
    site.server.restart()
    press(page, "It did not happen: run it again")
    expect(page.locator(".question")).to_have_count(0)
    expect(page.locator(".output").last).to_have_text("begun")
    site.server.crash()
    site.server.restart()
    press(page, "It happened")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    expect(page.locator(".user")).to_have_text("Run it")
    assert (site.server.workspace / "runs").read_text() == "x\nx\n"


def test_the_message_box_answers_the_models_question(site, visit):
    session = site.start(call("ask_human", question="Which colours?"))
    page = visit(session)
    say(page, "Paint it")
    expect(page.locator(".question")).to_contain_text("Which colours?")
    assert page.locator("main").inner_text().count("Which colours?") == 1
    box(page).fill("Teal\n  and amber")
    press(page, "Reply")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert [answer["text"] for answer in entries(session, "answer")] == ["Teal\n  and amber"]
    assert prompts(session) == ["Paint it"]
    assert page.locator("main").inner_text().count("Which colours?") == 1
    expect(box(page)).to_be_focused()


def begin_before_the_question(site, visit, text):
    session = site.start(call("bash", command="true"), call("ask_human", question="Which colour?"))
    until_waiting(session.prompt("Go"))
    page = visit(session)
    box(page).press_sequentially(text)
    session.answer(entries(session, "question")[0]["questionId"], "allow")
    expect(page.locator(".question")).to_contain_text("Which colour?")
    return session, page


def replies(session):
    return [answer["text"] for answer in entries(session, "answer") if answer["decision"] == "reply"]


def test_a_steer_that_was_begun_before_a_question_stays_a_steer(site, visit):
    session, page = begin_before_the_question(site, visit, "Turn")
    box(page).press_sequentially(" left")
    page.reload()
    expect(page.get_by_text("so it is not your reply")).to_be_visible()
    box(page).press("Enter")
    expect(page.locator(".queued")).to_contain_text("Turn leftStored. It reaches the model")
    box(page).press_sequentially("Teal")
    page.reload()
    expect(page.get_by_role("button", name="Reply", exact=True)).to_be_enabled()
    box(page).press("Enter")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert (replies(session), prompts(session)) == (["Teal"], ["Go", "Turn left"])


@pytest.mark.parametrize("retyped", [False, True], ids=["sent as the reply", "typed over"])
def test_a_draft_from_before_a_question_can_become_the_reply(site, visit, retyped):
    session, page = begin_before_the_question(site, visit, "Turn left" if retyped else "Teal")
    if retyped:
        say(page, "Teal")
    else:
        press(page, "Send as reply")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert (replies(session), prompts(session)) == (["Teal"], ["Go"])


@pytest.mark.parametrize(("lines", "width"), [(3000, 30), (1100, 1000)], ids=["3,000 lines", "over a megabyte"])
def test_all_of_a_long_write_can_be_read_before_it_is_allowed(site, visit, lines, width):
    content = "".join(f"{'x' * width} line {number}\n" for number in range(1, lines + 1))
    session = site.start(call("write", path="long.txt", content=content))
    until_waiting(session.prompt("Write it"))
    page = visit(session)
    expect(page.get_by_role("button", name="Allow", exact=True)).to_be_enabled()
    numbers = page.locator(".question").evaluate(r"card => card.innerText.match(/(?<= line )\d+/g).map(Number)")
    assert numbers == list(range(1, lines + 1))


def test_a_second_tap_does_not_allow_the_next_command(site, visit):
    session = site.start(call("bash", command="echo one"), call("bash", command="echo two"))
    page = visit(session)
    say(page, "Go")
    allow = page.get_by_role("button", name="Allow", exact=True)
    expect(allow).to_be_enabled()
    # In the page, so that a busy machine cannot stretch the half second.
    allow.evaluate("""async (first) => {
      first.click();
      const asked = () => document.querySelector(".question")?.textContent ?? "";
      while (!asked().includes("echo two")) await new Promise(requestAnimationFrame);
      await new Promise((wake) => setTimeout(wake, 500));
      document.querySelector(".question .primary").click();
    }""")
    press(page, "Deny")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert [answer["decision"] for answer in entries(session, "answer")] == ["allow", "deny"]


def test_a_standing_approval_lets_run_what_its_button_says(site, visit):
    commands = ["echo one", "echo one more", "echo two; true", "date"]
    session = site.start(*(call("bash", command=command) for command in commands))
    page = visit(session)
    say(page, "Go")
    press(page, "Allow commands that begin with “echo one” in this session")
    expect(page.locator(".question")).to_contain_text("echo two")
    expect(page.locator(".standing button")).to_have_count(1)
    press(page, "Allow every command in this session")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    assert [asked["preview"] for asked in entries(session, "question")] == ["echo one", "echo two; true"]
    assert [start["arguments"]["command"] for start in entries(session, "tool_start")] == commands


def test_deciding_by_keyboard_returns_the_focus_to_the_message_box(site, visit):
    session = site.start(call("bash", command="echo one"), call("bash", command="echo two"))
    page = visit(session)
    say(page, "Go")
    allow = page.get_by_role("button", name="Allow", exact=True)
    expect(allow).to_be_enabled()
    allow.press("Enter")
    expect(box(page)).to_be_focused()
    expect(page.locator(".question")).to_contain_text("echo two")
    page.get_by_label("Reason").fill("Not that")
    page.get_by_label("Reason").press("Enter")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    expect(box(page)).to_be_focused()
    expect(box(page)).to_have_value("")
    assert [(each["decision"], each["text"]) for each in entries(session, "answer")] == [
        ("allow", ""),
        ("deny", "Not that"),
    ]
