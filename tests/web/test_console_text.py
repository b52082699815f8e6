"""Markdown, code and long answers in the console, in Chromium. The model is scripted."""

import pytest
from playwright.sync_api import expect

from tests.web.console import press

CODE = 'def greet():\n\treturn "👩‍💻 \u202e"  # ' + "long " * 60
AS_GITHUB = {
    "[a](src/a.py)": '<p><a title="src/a.py">a</a></p>',
    '[a](https://a.example "Why")': '<p><a title="Why\nhttps://a.example" href="https://a.example">a</a></p>',
    "(See https://a.example/__b__(c).)": (
        '<p>(See <a title="https://a.example/__b__(c)" href="https://a.example/__b__(c)">'
        "https://a.example/__b__(c)</a>.)</p>"
    ),
    "[a](https://a.example/b_(c))": ('<p><a title="https://a.example/b_(c)" href="https://a.example/b_(c)">a</a></p>'),
    "(www.a.example)": '<p>(<a title="http://www.a.example" href="http://www.a.example">www.a.example</a>)</p>',
    "- a\n\t- b": "<ul><li>a<ul><li>b</li></ul></li></ul>",
    "- [x] a": (
        '<ul class="contains-task-list"><li class="task-list-item">'
        '<input type="checkbox" disabled="" checked="" aria-label="Done">a</li></ul>'
    ),
    "__a__ ~~b~~ snake_case_name": "<p><strong>a</strong> <del>b</del> snake_case_name</p>",
    "a &amp; b &copy; <b>\nc": "<p>a &amp; b © &lt;b&gt;<br>c</p>",
    "3. a\n\nB\n===": '<ol start="3"><li>a</li></ol><h2>B</h2>',
}
SELECT = """(element) => {
  const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
  element.scrollIntoView({block: "center"});
  getSelection().setBaseAndExtent(text, 0, text, text.length);
  return getSelection().toString();
}"""


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_markdown_reads_as_on_github(site, visit):
    session = site.start(*({"text": text} for text in AS_GITHUB))
    for _ in AS_GITHUB:
        session.prompt("Next").wait()
    answers = visit(session, "viewer").locator(".assistant .blocks:not(:empty)")
    expect(answers).to_have_count(len(AS_GITHUB))
    shown = answers.evaluate_all("all => all.map(each => each.innerHTML)")
    assert [html.replace(' target="_blank" rel="noopener noreferrer"', "") for html in shown] == [*AS_GITHUB.values()]


def test_code_has_colours_scrolls_sideways_and_copies_exactly(site, visit, context):
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    session = site.start({"text": f"```python\n{CODE}\n```"})
    session.prompt("Write it").wait()
    page = visit(session)
    code = page.locator(".assistant pre")
    expect(code.locator(".keyword")).to_have_text(["def", "return"])
    assert code.locator("bdi").evaluate_all("all => all.map(each => each.dataset.name)") == ["⟨U+202E⟩"]
    assert code.evaluate("pre => pre.scrollWidth > pre.clientWidth && pre.clientHeight < 70")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    assert clipboard(page) == CODE

    page.evaluate("navigator.clipboard.writeText('')")
    page.keyboard.press("Enter")
    page.wait_for_function("async () => await navigator.clipboard.readText()")
    assert clipboard(page) == CODE

    page.evaluate("navigator.clipboard.writeText('')")
    code.evaluate("pre => getSelection().selectAllChildren(pre)")
    page.keyboard.press("ControlOrMeta+c")
    assert clipboard(page).removesuffix("\n") == CODE


@pytest.mark.parametrize(("size", "fence"), [(46_000, ""), (62_000, "```python\n")], ids=["prose", "code"])
def test_a_long_answer_stays_whole_and_holds_the_readers_place(site, visit, size, fence):
    lines = [f"line_{number}_😀_{'x' * 190}"[:199] for number in range(size // 200)]
    text = fence + ("\n" if fence else "\n\n").join(lines) + "\n" + fence[:3]
    session = site.start({"text": text, "delay": 0.01})
    page = visit(session)
    run = session.prompt("Go")
    expect(page.locator(".partial")).to_contain_text("line_50_")
    page.locator(".scroller").hover()
    page.mouse.wheel(0, -300)
    expect(page.locator(".jump")).to_be_visible()
    read = page.locator(".partial :is(p, .lines)").first.element_handle()
    selected, place = read.evaluate(SELECT), read.bounding_box()["y"]
    run.wait()
    answer = page.locator(".assistant pre" if fence else ".assistant .blocks")
    expect(answer).to_contain_text(lines[-1])
    assert answer.inner_text().split() == lines
    assert "line_0_" in selected
    assert (page.evaluate("getSelection().toString()"), read.bounding_box()["y"]) == (selected, place)
    page.reload()
    expect(answer).to_contain_text(lines[-1])


def test_a_page_that_opens_late_in_a_long_block_of_code_has_its_beginning(site, visit):
    text = "```\n" + "".join(f"{number}{'x' * 20_000}\n" for number in range(4)) + "more " * 5000
    session = site.start({"text": text, "delay": 0.02})
    session.prompt("Go")
    with session.transcript() as transcript:
        next(state for state in transcript if (state["partial"] or {}).get("offset"))
    code = visit(session).locator(".partial pre")
    expect(code).to_contain_text("more more")
    assert text.removeprefix("```\n").startswith(code.text_content().rstrip())


def test_text_is_readable_while_it_cannot_be_formatted(site, visit):
    session = site.start({"thinking": "A **bold** plan", "text": "Done"})
    session.prompt("Go").wait()
    page = visit(session)
    expect(page.locator(".assistant p")).to_have_text("Done")
    site.relay.down()
    page.get_by_text("Thinking").click()
    expect(page.get_by_text("A **bold** plan")).to_be_visible()
    site.relay.up()
    expect(page.locator(".aside strong")).to_have_text("bold")
    expect(page.get_by_text("A **bold** plan")).to_have_count(0)
