"""Signing in to the console, and what each role is offered. In Chromium, with a scripted model."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.network import token_for
from tests.web.console import call, choose, press, say


def test_sign_in_and_prompt_on_a_phone(site, visit):
    site.start()
    page = visit()
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_label("Access token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("token")
    expect(page.get_by_role("alert")).not_to_contain_text("jackline token create")
    page.get_by_label("Access token").fill(site.tokens["operator"])
    press(page, "Sign in")
    press(page, "New session")
    say(page, "Hello " + "x" * 300)
    expect(page.locator(".session-id")).to_have_text(page.url.partition("session=")[2])
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    expect(page.locator(".usage")).to_contain_text("1.2K in, 7 out · $0.00")
    assert page.locator(".scroller").evaluate("e => e.scrollWidth <= innerWidth")
    page.get_by_label("All sessions").click()
    expect(page.get_by_role("link", name="Hello")).to_be_visible()


def test_a_whole_link_is_taken_as_a_token(site, visit):
    session = site.start()
    page = visit()
    page.get_by_label("Access token").fill(f" {site.relay.origin}/#token={site.tokens['viewer']}&session={session.id}")
    press(page, "Sign in")
    expect(page.locator(".session-id")).to_have_text(session.id)
    assert "token" not in page.url
    press(page, "Sign out")
    page.reload()
    expect(page.get_by_label("Access token")).to_be_empty()


@pytest.mark.parametrize("query", ["", "?anew"], ids=["in the page", "in a new page"])
def test_a_bad_link_leaves_the_good_token(site, visit, query):
    page = visit(site.start())
    page.goto(f"{site.relay.origin}/{query}#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("That link did not work, so you are signed in as before.")
    page.reload()
    expect(page.locator("aside")).to_contain_text("Connected as operator")


def test_a_token_for_another_session_opens_that_one(site, visit):
    page = visit(site.start())
    other = site.client.create_session(name="Other")
    press(page, "Sign out")
    page.get_by_label("Access token").fill(token_for(site.socket, sessionId=other.id))
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Other")
    expect(page.locator(".menu button")).to_have_text(["Settings", "Summarise the context"])


def test_a_viewer_watches_an_operator_approve_and_reply(site, visit):
    content = ("word " * 200 + "\n") * 25 + "the very end\n"
    session = site.start(call("write", path="long.txt", content=content), call("ask_human", question="Which colour?"))
    operator, viewer = visit(session), visit(session, "viewer")
    say(operator, "Write it")
    for page in operator, viewer:
        expect(page.locator(".question .added").last).to_have_text("+the very end")
    expect(viewer.locator("aside [aria-current=true]")).to_contain_text("Waiting")
    expect(viewer.locator("main > header")).to_contain_text("Waiting for someone else")
    expect(operator.locator("main > header")).to_contain_text("Waiting for you")
    expect(viewer.locator(".decision, textarea, button.model, .menu button, aside .new")).to_have_count(0)
    press(operator, "Allow")
    expect(operator.locator(".question")).to_contain_text("Which colour?")
    say(operator, "Teal")
    expect(viewer.locator(".assistant")).to_have_text("Scripted answer.")
    expect(viewer.locator(".tool").last).to_contain_text("Teal")
    assert (site.server.workspace / "long.txt").read_text() == content
    expect(viewer.get_by_role("log")).not_to_contain_text("the very end")
    press(viewer, "Shortened. Show all")
    expect(viewer.get_by_role("log")).to_contain_text("+the very end")


def test_a_member_has_its_own_sessions_and_a_guest_is_offered_only_the_models_questions(site, visit):
    operators = site.start(call("write", path="a", content="x"), call("ask_human", question="Which colour?"))
    member = visit()
    member.goto(f"{site.relay.origin}/#token={token_for(site.socket, 'member', principal='ann')}")
    expect(member.locator("aside")).to_contain_text("No sessions yet")
    press(member, "New session")
    own = SimpleNamespace(id=member.locator(".session-id").text_content())
    site.tokens["guest"] = token_for(site.socket, "member", sessionId=own.id)
    guest = visit(own, "guest")
    expect(guest.locator("aside")).to_contain_text("Connected as guest")
    expect(guest.get_by_role("button", name="New session")).to_have_count(0)
    say(guest, "Write it")
    expect(guest.locator(".question")).to_contain_text("The session's owner must answer this.")
    expect(guest.locator(".decision, button.model, .menu button")).to_have_count(0)
    choose(member, "Settings")
    expect(member.get_by_label("Changes and commands")).to_have_text("Default (ask first)Allow noneAsk first")
    expect(member.get_by_label("Workspace")).to_have_count(0)
    press(member, "Cancel")
    press(member, "Allow")
    expect(guest.locator(".question")).to_contain_text("Which colour?")
    say(guest, "Teal")
    for page in member, guest:
        expect(page.locator(".assistant")).to_have_text("Scripted answer.")
        page.get_by_role("link", name="Timeline").click()
        expect(page.locator(".steps")).to_contain_text("Run ended: complete")
        page.goto(f"{site.relay.origin}/#session={operators.id}")
        expect(page.locator("main")).to_contain_text("This session cannot be opened")
