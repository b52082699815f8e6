"""A tour of the console's screens, and pictures of them. A script plays the model.

Run from the repository's root: python -m tests.web.screens FOLDER

It puts each screen into FOLDER at 360 and 1,280 px, light and dark, and remakes docs/console.png.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import expect

from tests.web.browser import chromium
from tests.web.console import Site, box, call, choose, press, say

DOCS_PICTURE = Path(__file__).parents[2] / "docs/console.png"
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 860}

_FILES = {
    "retry.py": "def backoff(attempt):\n    return 2**attempt\n",
    "Makefile": "test:\n\t@echo collected 12 tests; sleep 600\n",
}
_ANSWER = """The wait now stops growing at **30 seconds**.

```python
def backoff(attempt):
    return min(2**attempt, 30)  # seconds
```

| Attempt | Before | Now |
|---|---|---|
| 5 | 32 s | 30 s |
| 10 | 17 min | 30 s |

- The tests were cut off, so run `make test` again.
- Many clients still retry in step. Jitter would spread them.
"""
_TURNS = [
    call("read", path="retry.py"),
    {"text": "`backoff` doubles **without a ceiling**, so the tenth retry waits 17 minutes. I'll cap it."}
    | call("edit", path="retry.py", oldText="2**attempt", newText="min(2**attempt, 30)"),
    call("bash", command="make test"),
    call("ask_human", question="Is 30 seconds the right ceiling, or do you want another?"),
    {"text": _ANSWER},
]


def tour(site, page):
    """Leads the page through one story, and yields the name of each screen while it shows."""
    turns = [turn | {"usage": {"input": 1200 + 350 * number, "output": 60}} for number, turn in enumerate(_TURNS)]
    first = site.start(*turns)
    site.client.rename_session(first.id, "Explain the retry policy")
    for name, text in _FILES.items():
        (site.server.workspace / name).write_text(text)
    site.client.create_session(name="Review the upload client", max_turns=1).prompt("Review it").wait()
    for name in "Draft the release notes", "Port the importer to PostgreSQL":
        site.client.create_session(name=name)

    page.goto(f"{site.relay.origin}/#token=wrong")
    expect(page.get_by_role("alert")).to_be_visible()
    yield "sign-in"
    page.get_by_label("Access token").fill(site.tokens["operator"])
    press(page, "Sign in")
    expect(page.locator("aside a")).to_have_count(4)
    yield "list"
    press(page, "New session")
    box(page).fill("What does this icon show?")
    icon = page.locator(".brand img").screenshot()
    page.locator("[type=file]").set_input_files({"name": "icon.png", "mimeType": "image/png", "buffer": icon})
    expect(page.locator(".tray img")).to_be_visible()
    yield "new-session"
    press(page, "Remove image 1")
    say(page, "Uploads hang after a few retries. Find out why, and fix it.")
    press(page, "Allow")
    expect(page.locator(".question")).to_contain_text("make test")
    expect(page.get_by_role("button", name="Allow", exact=True)).to_be_enabled()
    yield "approval"
    press(page, "Allow")
    expect(page.get_by_role("log")).to_contain_text("collected 12 tests")
    say(page, "Leave the public API as it is.")
    press(page, "Withdraw")
    say(page, "Keep the change small.")
    expect(page.locator(".queued")).to_contain_text("small")
    yield "running"
    site.server.crash()
    expect(page.locator(".banner")).to_contain_text("Connection lost")
    yield "connection-lost"
    site.server.restart()
    expect(page.get_by_role("button", name="It happened")).to_be_enabled()
    yield "verdict"
    press(page, "Go on without knowing")
    expect(page.locator(".question")).to_contain_text("ceiling")
    yield "question"
    say(page, "30 is right.")
    expect(page.locator(".assistant").last).to_contain_text("Jitter")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    yield "answer"
    page.get_by_text("1 file changed").click()
    page.get_by_role("button", name="Undo these changes").scroll_into_view_if_needed()
    expect(page.locator(".changes .added").last).to_contain_text("min(")
    yield "changes"
    press(page, "Session menu")
    yield "menu"
    press(page, "Settings")
    page.get_by_text("Limits and more").click()
    yield "settings"
    press(page, "Cancel")
    for item in "Fork", "Remove":
        choose(page, item)
        yield item.lower()
        press(page, "Cancel")
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".step").first).to_be_visible()
    yield "timeline"
    page.get_by_role("link", name="Conversation").click()
    page.goto(f"{page.url}&token={site.tokens['viewer']}")
    expect(page.locator(".read-only")).to_be_visible()
    yield "viewer"
    page.goto(f"{site.relay.origin}/#session=missing")
    page.goto(f"{page.url}&token=wrong")
    expect(page.locator(".toast")).to_be_visible()
    expect(page.locator("main")).to_contain_text("cannot be opened")
    yield "failure"


def resizer(page):
    """Returns a function that sets the page's size. A narrow one gets a touch screen."""
    devtools = page.context.new_cdp_session(page)

    def resize(size):
        page.set_viewport_size(size)
        devtools.send("Emulation.setTouchEmulationEnabled", {"enabled": size != DESKTOP})

    return resize


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    expect.set_options(timeout=30_000)
    with ExitStack() as stack:
        page = stack.enter_context(chromium()).new_page(reduced_motion="reduce", viewport=DESKTOP)
        resize = resizer(page)
        for name in tour(Site(stack), page):
            page.mouse.move(0, 0)
            for size in PHONE, DESKTOP:
                resize(size)
                for scheme in "dark", "light":
                    page.emulate_media(color_scheme=scheme)
                    picture = page.screenshot(path=folder / f"{name}-{size['width']}-{scheme}.png")
            if name == "approval":
                DOCS_PICTURE.write_bytes(picture)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
