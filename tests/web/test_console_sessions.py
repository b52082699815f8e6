"""The console's list, settings, menu and notifications. In Chromium, with a scripted model."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.web.console import call, choose, entries, press, until_waiting


def test_the_list_puts_waiting_first_then_activity_and_can_be_searched(site, visit):
    waiting = site.start(call("bash", command="true"))
    until_waiting(waiting.prompt("The oldest"))
    failed = site.client.create_session(name="Broken", max_turns=1, approve="none")
    for number in range(130):
        site.client.create_session(f"id-{number}", name="Nightly build" if number < 3 else f"Task {number}")
    page = visit(waiting)
    rows = page.get_by_role("navigation", name="Sessions").get_by_role("link")
    expect(rows).to_have_count(100)
    failed.prompt("Go").wait()
    expect(rows.nth(0)).to_have_text(re.compile("The oldest.*Waiting"))
    expect(rows.nth(1)).to_have_text(re.compile("Broken.*Out of turns"))
    expect(page).to_have_title("(1) The oldest · Jackline")
    press(page, "Show more")
    expect(rows).to_have_count(132)
    page.get_by_label("Search sessions").fill("BUILD night")
    expect(rows.locator("code")).to_have_text(["id-2", "id-1", "id-0"])
    page.get_by_label("Search sessions").fill("id-129")
    page.get_by_label("Search sessions").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Task 129")


def test_a_session_that_waits_is_listed_behind_a_thousand_newer_ones(site, visit):
    until_waiting(site.start(call("bash", command="true")).prompt("The oldest"))
    with ThreadPoolExecutor(16) as threads:  # so that they share commits
        list(threads.map(lambda _: site.client.create_session(), range(1000)))
    page = visit()
    page.goto(f"{site.relay.origin}/#token={site.tokens['viewer']}")
    expect(page.locator("aside a").first).to_contain_text("The oldest")


def test_the_list_is_pushed_and_never_polled(site, context):
    site.start()
    with context.new_page() as page:
        sent = []
        page.on("websocket", lambda link: link.on("framesent", lambda frame: sent.append(frame)))
        page.goto(f"{site.relay.origin}/#token={site.tokens['viewer']}")
        expect(page.locator("aside a")).to_have_count(1)
        site.client.create_session(name="Pushed")
        expect(page.locator("aside a").first).to_contain_text("Pushed")
    assert any(b"watch" in frame for frame in sent)
    assert not any(b"list" in frame for frame in sent)


def test_a_session_is_renamed_forked_and_removed(site, visit):
    session = site.start()
    session.prompt("Hello").wait()
    page, other_tab = visit(session), visit(session)
    choose(page, "Rename")
    page.get_by_label("Name", exact=True).fill("Greeting")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Greeting")
    choose(page, "Fork")
    press(page, "Fork")
    expect(page.get_by_role("heading", level=1)).to_have_text("Greeting (fork)")
    expect(page.locator(".user")).to_have_text("Hello")
    page.go_back()
    expect(page.locator(".session-id")).to_have_text(session.id)
    choose(page, "Remove")
    press(page, "Remove")
    expect(page.locator("aside a b")).to_have_text(["Greeting (fork)"])
    expect(page.locator(".welcome")).to_be_visible()
    other_tab.bring_to_front()
    expect(other_tab.locator("main")).to_contain_text("This session is goneIt was removed.")
    other_tab.reload()
    expect(other_tab.locator("main")).to_contain_text("There is no such session.")


def test_the_model_and_settings_are_chosen_and_only_changes_are_stored(site, visit):
    page = visit(session := site.start())
    press(page, "Scripted model")
    page.get_by_label("Model", exact=True).fill("nonsense")
    page.get_by_label("Thinking").select_option("High")
    page.get_by_text("Limits and more").click()
    page.get_by_label("US dollars in a run").fill("0.5")
    page.get_by_label("The model may ask you").select_option("No")
    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Cannot use the model")
    page.get_by_label("Model", exact=True).fill("ollama:tiny")  # named, and never called
    press(page, "Save")
    press(page, "ollama:tiny")
    page.get_by_label("Model", exact=True).fill("")
    press(page, "Save")
    expect(page.locator(".model")).to_have_text("Scripted model")
    chosen = {"model": "ollama:tiny", "thinking": "high", "maxCost": 0.5, "askHuman": False}
    assert [entry["settings"] for entry in entries(session, "config")][-2:] == [chosen, {"model": None}]


RECORD_NOTIFICATIONS = """() => {
  window.shown = [];
  window.Notification = class extends Notification {
    constructor(...given) { super(...given); shown.push(this); }
  };
}"""


def test_a_run_out_of_sight_notifies_when_it_waits_and_when_it_ends(site, visit, context):
    in_sight = site.start(call("ask_human", question="Which?"))
    context.grant_permissions(["notifications"], origin=site.relay.origin)
    page = visit(in_sight)
    page.evaluate(RECORD_NOTIFICATIONS)
    press(page, "Notify me when a run waits or ends")
    expect(page.get_by_role("button", pressed=True)).to_be_visible()
    until_waiting(in_sight.prompt("Here"))
    away = site.client.create_session(name="Away")
    until_waiting(away.prompt("There"))
    expect(page).to_have_title(re.compile(r"\(2\)"))
    away.answer(entries(away, "question")[0]["questionId"], "reply", "That")
    expect(page).to_have_title(re.compile(r"\(1\)"))
    expect(page.get_by_role("link", name="Away")).not_to_contain_text("Running")
    shown = page.evaluate("shown.map(({ title, body }) => [title, body])")
    assert shown == [["Away", "The run is waiting."], ["Away", "The run is done."]]
    page.evaluate("shown[0].dispatchEvent(new Event('click'))")
    expect(page.get_by_role("heading", level=1)).to_have_text("Away")
