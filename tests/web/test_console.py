"""The console in Chromium, against a real server. The model is scripted."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

import jackline_web
from tests.support.network import free_port, token_for
from tests.web.console import box, call, press, say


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
    expect(page.locator(".step code").nth(1)).to_have_text('{"path": "<img src=x>"}')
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
