"""The console in Chromium, against a real server. The model is scripted."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import jackline_web
from tests.support.network import free_port, token_for
from tests.web.console import box, call, press, prompts, say, until_stored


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
    expect(page.get_by_role("link", name="Hello")).to_contain_text("Idle")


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


def test_a_viewer_watches_an_operator_approve_and_reply(site, visit):
    content = ("word " * 200 + "\n") * 25 + "the very end\n"
    session = site.start(call("write", path="long.txt", content=content), call("ask_human", question="Which colour?"))
    operator, viewer = visit(session), visit(session, "viewer")
    say(operator, "Write it")
    for page in operator, viewer:
        expect(page.locator(".question .added").last).to_have_text("+the very end")
    expect(viewer.locator("aside [aria-current=true]")).to_contain_text("Waiting")
    expect(viewer.locator(".question button, textarea")).to_have_count(0)
    press(operator, "Allow")
    operator.get_by_label("Your reply").fill("Teal")
    press(operator, "Reply")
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
    own = SimpleNamespace(id=member.locator(".session-id").inner_text())
    site.tokens["guest"] = token_for(site.socket, "member", sessionId=own.id)
    guest = visit(own, "guest")
    expect(guest.locator("aside")).to_contain_text("Connected as guest")
    expect(guest.get_by_role("button", name="New session")).to_have_count(0)
    say(guest, "Write it")
    expect(guest.locator(".question")).to_contain_text("The session's owner must answer this.")
    expect(guest.locator(".question button")).to_have_count(0)
    press(member, "Allow")
    guest.get_by_label("Your reply").fill("Teal")
    press(guest, "Reply")
    for page in member, guest:
        expect(page.locator(".assistant")).to_have_text("Scripted answer.")
        page.get_by_role("link", name="Timeline").click()
        expect(page.locator(".steps")).to_contain_text("Run ended: complete")
        page.goto(f"{site.relay.origin}/#session={operators.id}")
        expect(page.locator("main")).to_contain_text("This session cannot be opened")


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


def test_hostile_text_stays_text(site, visit):
    html = "<img src=x onerror=alert(1)><script>alert(1)</script>"
    links = "[a](javascript:alert(1)) [b](data:text/html,x) ![c](http://127.0.0.1/c.png) [d](https://example.com/)"
    text = f"{html}\n\n{links}\n\n| {html} |\n|-|\n\n{'>' * 3000}deep\n\n{'[*a-**b-`c' * 300}"
    page = visit(site.start({"text": text} | call("bash", command=f"echo '{html}' \u202e\x1b[2K")))
    say(page, html)
    expect(page.locator(".question pre").first).to_have_text(f"echo '{html}' ⟨U+202E⟩⟨U+001B⟩[2K")
    for place in ".user", ".assistant p", "th", "h1":
        expect(page.locator(place).first).to_contain_text(html[:30])
    expect(page.locator("main img, nav img, body script")).to_have_count(0)
    addresses = page.locator(".assistant a").evaluate_all("links => links.map(link => link.href)")
    assert addresses == ["http://127.0.0.1/c.png", "https://example.com/"]


def test_a_restart_during_a_command_asks_for_a_verdict(site, visit):
    page = visit(site.start(call("bash", command="echo begun; sleep 30"), approve="all"))
    say(page, "Run it")
    expect(page.locator(".output")).to_have_text("begun")
    site.server.crash()
    expect(page.locator(".banner")).to_contain_text("Connection lost")
    site.server.restart()
    press(page, "It happened")
    expect(page.locator(".assistant")).to_have_text("Scripted answer.")
    expect(page.locator(".user")).to_have_text("Run it")


def test_the_timeline_draws_each_turn_and_follows_the_run(site, visit):
    failing = {
        "failures": [{"kind": "transient", "retryAfter": 0}],
        "usage": {"input": 600, "cacheRead": 500, "output": 7},
    }
    session = site.start(call("read", path="<img src=x>") | failing)
    page = visit(session, role="viewer")
    page.get_by_role("link", name="Timeline").click()
    expect(page.get_by_text("No steps yet.")).to_be_visible()
    session.prompt("Look").wait()
    expect(page.locator(".step b")).to_have_text(["failed attempt", "read", "answer"])
    expect(page.locator(".step code").nth(1)).to_have_text('{"path":"<img src=x>"}')
    bars = page.locator(".chart button")
    assert bars.nth(1).bounding_box()["height"] == pytest.approx(bars.nth(2).bounding_box()["height"] / 2, abs=2)
    page.get_by_role("button", name="Turn 1, step 2").click()
    expect(page.get_by_text("600 in (500 cached), 7 out")).to_be_visible()
    expect(page.locator(".usage")).to_contain_text("1.8K in, 14 out")
    bars.first.focus()
    session.prompt("More").wait()
    expect(bars).to_have_count(4)
    expect(bars.first).to_be_focused()


def test_the_embedding_example_chats_from_its_own_origin_and_survives_a_reload(context, folder, jackline_serve):
    shutil.copy(Path(__file__).parents[2] / "examples/embedding/browser.html", folder)
    shutil.copytree(Path(jackline_web.__file__).with_name("client"), folder / "jackline")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as files:
        origin, address = f"http://127.0.0.1:{files.server_port}", f"ws://127.0.0.1:{free_port()}"
        script = [call("ask_human", question="Who is there?"), {"text": "<b>Hello</b>"}]
        server = jackline_serve(script, listen=[str(folder / "s.sock"), address], origin=[origin])
        threading.Thread(target=files.serve_forever, args=[0.02], daemon=True).start()
        try:
            with context.new_page() as page:
                page.goto(f"{origin}/browser.html#server={address}&token={token_for(server.url)}")
                for text, status in (("Hi", "Who is there?"), ("Me", "idle")):
                    box(page).fill(text)
                    press(page, "Send")
                    expect(page.get_by_role("status")).to_have_text(status)
                    expect(box(page)).to_have_value("")
                expect(page.get_by_role("log")).to_have_text("user: Hi\nassistant: <b>Hello</b>")
                page.reload()
                expect(page.get_by_role("log")).to_have_text("user: Hi\nassistant: <b>Hello</b>")
        finally:
            files.shutdown()


def test_a_limit_that_ends_a_run_is_told_once(site, visit):
    session = site.start(call("read", path="missing.txt"), max_turns=1)
    error = session.prompt("Read it").wait().error
    expect(visit(session).get_by_text("max_turns is 1")).to_have_text(error)
