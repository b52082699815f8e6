"""The README and the manual: links lead somewhere, and the code is code."""

import ast
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*ROOT.glob("*.md"), *MANUAL]


@cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def links(page):
    found = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [urlsplit(link) for link in found if link and not urlsplit(link).scheme]


def anchors(page):
    """As GitHub makes them."""
    titles = (tokens(page)[at + 1].content for at, token in enumerate(tokens(page)) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def python_in(page):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == "python"]


def test_links_and_anchors_resolve():
    broken = []
    for page in PAGES:
        for link in links(page):
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            if not target.exists() or (link.fragment and unquote(link.fragment) not in anchors(target)):
                broken.append(f"{page.name}: {link.geturl()}")
    assert not broken


def test_the_readme_lists_every_page():
    assert {page.relative_to(ROOT).as_posix() for page in MANUAL} <= {link.path for link in links(README)}


def test_every_python_block_compiles():
    blocks = [(page, source) for page in PAGES for source in python_in(page)]
    assert blocks
    for page, source in blocks:
        compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def run_the_readmes_program(url):
    (source,) = python_in(README)
    program, addresses = re.subn(r'"unix://.*?"', repr(url), source)
    assert addresses == 1
    exec(program, {})


def test_the_readmes_program_says_why_a_run_failed(jackline_serve):
    server = jackline_serve([{"failures": [{"kind": "blocked", "message": "Wrong key"}]}])
    with pytest.raises(SystemExit, match="Wrong key"):
        run_the_readmes_program(server.url)


def test_the_readmes_program_survives_a_lost_reply(jackline_serve, jackline_relay, capsys):
    script = [{"toolCalls": [{"name": "look_up", "arguments": {"order": "A1"}}]}, {"text": "It is on its way."}]
    relay = jackline_relay(jackline_serve(script).url)
    relay.lose_reply("prompt")
    run_the_readmes_program(relay.url)
    assert capsys.readouterr().out == "It is on its way.\n"
    assert len(relay.seen("prompt")) == 1 and relay.seen("resolve")
    assert "Order A1 left" in str(relay.seen("finish")[0].args)
