"""The console when its link breaks. In Chromium, with a scripted model."""

import pytest
from playwright.sync_api import expect

from tests.web.console import box, press, prompts, say, until_stored


def test_a_cut_link_is_stale_and_then_catches_up_with_all_history(site, visit):
    session = site.start()
    session.prompt("0").wait()
    page = visit(session)
    site.relay.down()
    expect(page.locator("main.stale .banner")).to_contain_text("Connection lost")
    say(page, "A draft")
    for number in range(1, 30):
        run = session.prompt(str(number))
    run.wait()
    expect(page.get_by_text("Outcome unknown")).to_have_count(0)
    site.relay.up()
    expect(page.locator(".user").last).to_have_text("29")
    expect(page.locator(".banner")).to_be_empty()
    expect(box(page)).to_have_value("A draft")
    assert page.locator(".user").count() < 30
    page.locator(".scroller").press("Home")
    expect(page.locator(".user")).to_have_text([str(number) for number in range(30)])


def test_a_lost_reply_is_unknown_until_it_is_settled(site, visit):
    page = visit(session := site.start())
    site.relay.lose("replies")
    say(page, "Deploy")
    until_stored(session)
    site.relay.down()
    expect(page.locator(".pending")).to_contain_text("DeployOutcome unknown")
    expect(page.locator(".banner")).to_contain_text("Connection lost")
    site.relay.up()
    expect(page.locator(".user")).to_have_text("Deploy")
    expect(page.locator(".pending")).to_have_count(0)
    assert prompts(session) == ["Deploy"]


@pytest.mark.parametrize("lost", ["requests", "replies"])
def test_a_reload_neither_loses_nor_repeats(site, visit, lost):
    page = visit(session := site.start())
    site.relay.lose(lost)
    say(page, "Deploy")
    box(page).fill("And then")
    if lost == "replies":
        until_stored(session)
    page.reload()
    expect(box(page)).to_have_value("And then")
    if lost == "requests":
        expect(page.locator(".pending")).to_contain_text("DeployNot sent")
        press(page, "Send again")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    expect(page.locator(".pending")).to_have_count(0)
    assert prompts(session) == ["Deploy"]


def test_a_message_from_a_closed_tab_is_not_stored_twice(site, visit):
    page = visit(session := site.start())
    site.relay.lose("replies")
    say(page, "Deploy")
    until_stored(session)
    page.close()
    page = visit(session)
    press(page, "Send unless it arrived")
    expect(page.locator(".pending")).to_have_count(0)
    session.prompt("Last").wait()
    assert prompts(session) == ["Deploy", "Last"]


@pytest.mark.parametrize("elsewhere", ["Other", "Timeline"])
def test_a_message_to_a_frozen_server_arrives_once_after_its_view_is_left(site, visit, elsewhere):
    session = site.start()
    site.client.create_session(name="Other")
    page = visit(session)
    expect(page.get_by_role("link", name="Other")).to_be_visible()
    with site.relay.frozen():
        say(page, "Deploy")
        page.get_by_role("link", name=elsewhere).click()
        expect(box(page)).to_have_count(0)
    until_stored(session)
    page.go_back()
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    expect(page.locator(".pending")).to_have_count(0)
    assert prompts(session) == ["Deploy"]


def test_a_lost_message_is_sent_when_the_link_is_back(site, visit):
    page = visit(session := site.start())
    site.relay.lose("requests")
    say(page, "Deploy")
    page.get_by_role("link", name="Timeline").click()
    site.relay.down()
    site.relay.up()
    until_stored(session)
    session.prompt("Last").wait()
    assert prompts(session) == ["Deploy", "Last"]


def test_a_refusal_is_told_to_a_person_who_has_gone_elsewhere(site, visit):
    page = visit(site.start(max_prompt_bytes=5))
    with site.relay.frozen():
        say(page, "Far too long")
        page.evaluate("location.hash = ''")
        expect(box(page)).to_have_count(0)
    expect(page.get_by_role("alert")).to_contain_text("A message was not sent. The prompt is too large")
    page.get_by_role("link", name="Open its session").click()
    press(page, "Edit")
    expect(box(page)).to_have_value("Far too long")


def test_a_session_that_is_chosen_in_a_long_outage_opens_when_it_ends(site, context):
    site.start().prompt("Earlier").wait()
    with context.browser.new_context() as own:  # a fake clock stays with its context
        own.clock.install()
        page = own.new_page()
        page.goto(f"{site.relay.origin}/#token={site.tokens['operator']}")
        expect(page.get_by_role("link", name="Earlier")).to_be_visible()
        site.relay.down()
        page.get_by_role("link", name="Earlier").click()
        expect(page.locator(".banner")).to_contain_text("This session opens when the link is back.")
        own.clock.fast_forward("10:00")
        site.relay.up()
        own.clock.fast_forward("00:10")
        expect(page.locator(".user")).to_have_text("Earlier")
        expect(page.locator(".banner")).to_be_empty()
