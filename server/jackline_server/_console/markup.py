"""Markdown as trees of `[tag, attributes, *children]`, in which a string is always text.

It runs as a program, so that no text can hold up the server: each line of input is a JSON list of texts, and each line
of output a list of their results. It imports none of the server.
"""

import json
import re
import signal
import sys
import time
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NoReturn

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from pygments import lexers  # type: ignore[import-untyped]
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String  # type: ignore[import-untyped]

Tree = list[Any]

_GROUP = 40  # lines of code in one element, so that a browser lays out only the group that grows
_MAX_GROWTH = 30  # characters of a result for each one of its text; a reference can repeat a long address without end
_MAX_ADDRESS = 4000
_COLOUR_SECONDS = 5  # of processor time in one call, after which its other texts go without colours
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # which UTF-8 cannot hold, and a host name in Punycode can spell
_SAFE_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)
_BARE_START = re.compile(r"(?<![^\W_])(?:https?(?=://)|www(?=\.))")
_BARE_ADDRESS = re.compile(r"(?:[^\s<>()`]|\([^\s<>()`]*\))*(?:[^\s<>()`?!.,:;*_~'\"\]]|\([^\s<>()`]*\))")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LANGUAGES = {alias for _, aliases, _, _ in lexers.get_all_lexers(plugins=False) for alias in aliases}
_TAGS = {"h1": "h2", "h2": "h3", "h3": "h4", "h4": "h5", "h5": "h6", "s": "del"}  # h1 is the session's name
_COLOURS = {
    Comment: "comment",
    Keyword: "keyword",
    Operator.Word: "keyword",
    String: "string",
    Literal: "constant",
    Keyword.Constant: "constant",
    Name.Builtin: "constant",
    Name.Attribute: "constant",
    Name.Function: "name",
    Name.Class: "name",
    Name.Decorator: "name",
    Name.Tag: "name",
    Generic.Inserted: "added",
    Generic.Deleted: "removed",
    Generic.Subheading: "comment",
    Generic.Prompt: "comment",
    Literal.Scalar: "",
}


def _bare_link(state: StateInline, silent: bool) -> bool:
    """GitHub's links without brackets. The parser stops at the colon or dot, when it has read what precedes that."""
    if silent or state.linkLevel or state.src[state.pos] not in ":.":
        return False
    begun = _BARE_START.search(state.src, max(0, state.pos - 5), state.pos + 3)
    if begun is None or begun.end() != state.pos or not state.pending.endswith(begun[0]):
        return False
    found = _BARE_ADDRESS.match(state.src, begun.start(), min(state.posMax, state.pos + _MAX_ADDRESS))
    if found is None or found.end() <= state.pos + 3:
        return False
    state.pending = state.pending.removesuffix(begun[0])
    address = f"http://{found[0]}" if begun[0] == "www" else found[0]
    state.push("link_open", "a", 1).attrSet("href", state.md.normalizeLink(address))
    state.push("text", "", 0).content = found[0]
    state.push("link_close", "a", -1)
    state.pos = found.end()
    return True


_PARSER = MarkdownIt("gfm-like2", {"html": False, "linkify": False})
_PARSER.inline.add_terminator_char(".")
_PARSER.inline.ruler.after("text", "bare_link", _bare_link)


def formatted(text: str, *, coloured: bool) -> dict[str, Any]:
    """The text's `blocks`, and how to go on if more text follows.

    The first `settled` blocks will not change, nor will the first `groups` of the code block after them. `rest` is the
    Markdown of all else: send it with what follows.
    """
    tokens = _PARSER.parse(text)
    starts = [token.map[0] for token in tokens if token.level == 0 and token.nesting >= 0 and token.map]
    lines = _LINE.findall(text)
    groups = max(0, tokens[-1].content.count("\n") - 1) // _GROUP if tokens and tokens[-1].type == "fence" else 0
    if groups:
        settled, rest = len(starts) - 1, [lines[starts[-1]], *lines[starts[-1] + 1 + groups * _GROUP :]]
    else:
        settled = max(0, len(starts) - 2)  # the last block may yet turn out to be part of the one before
        rest = lines[starts[settled] :] if settled else lines
    return {"blocks": _trees(tokens, coloured), "settled": settled, "groups": groups, "rest": "".join(rest)}


def _trees(tokens: list[Token], coloured: bool) -> list[Tree | str]:
    opened: list[Tree] = [[]]
    for token in tokens:
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting > 0:
            opened[-1].append(element := _opening(token))
            opened.append(element)
        elif token.nesting < 0:
            opened.pop()
        elif token.type == "inline":
            opened[-1] += _trees(token.children or [], coloured)
        elif leaf := _leaf(token, coloured):
            opened[-1].append(leaf)
    return opened[0]


def _opening(token: Token) -> Tree:
    if token.tag == "a":
        return _link(str(token.attrs["href"]), token.attrs.get("title"))
    attributes = {name: str(value) for name, value in token.attrs.items() if name in ("class", "start")}
    if alignment := token.attrs.get("style"):  # the page's policy allows no style attribute
        attributes["class"] = str(alignment).replace("text-align:", "align-")
    element: Tree = [_TAGS.get(token.tag, token.tag), attributes]
    if "checked" in token.meta:
        state = {"checked": "", "aria-label": "Done"} if token.meta["checked"] else {"aria-label": "Not done"}
        element.append(["input", {"type": "checkbox", "disabled": "", **state}])
    return element


def _link(address: str, title: object) -> Tree:
    """Any other address, such as a file's, leads nowhere from the console. It is only named."""
    attributes = {"title": (f"{title}\n{address}" if title else address)[:_MAX_ADDRESS]}
    if _SAFE_ADDRESS.match(address) and len(address) <= _MAX_ADDRESS:
        attributes |= {"href": address, "target": "_blank", "rel": "noopener noreferrer"}
    return ["a", attributes]


def _leaf(token: Token, coloured: bool) -> Tree | str:
    match token.type:
        case "fence" | "code_block":
            language = next(iter(token.info.lower().split()), "")[:30]
            return ["pre", {"data-language": language}, *_groups(token.content, language if coloured else "")]
        case "code_inline":
            return ["code", {}, token.content]
        case "image":
            address = str(token.attrs["src"])
            return [*_link(address, token.attrs.get("title")), f"Image: {token.content or address[:200]}"]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
    return token.content


def _groups(code: str, language: str) -> Iterator[Tree]:
    code = code.removesuffix("\n") + "\n"
    group: Tree = ["span", {"class": "lines"}]
    lines = 0
    for colour, text in _pieces(code, language):
        for part in _LINE.findall(text):
            group.append(["span", {"class": colour}, part] if colour else part)
            lines += part.endswith("\n")
            if lines == _GROUP:
                yield group
                group, lines = ["span", {"class": "lines"}], 0
    if lines:
        yield group


def _pieces(code: str, language: str) -> list[tuple[str, str]]:
    """The code in pieces, each with its colour."""
    if language in _LANGUAGES:
        tokens = lexers.get_lexer_by_name(language).get_tokens_unprocessed(code)
        runs = groupby(tokens, lambda token: _colour(token[1]))
        pieces = [(colour, "".join(text for _, _, text in run)) for colour, run in runs]
        if "".join(text for _, text in pieces) == code:  # some lexers drop or change characters
            return pieces
    return [("", code)]


def _colour(kind: Any) -> str:
    while kind and kind not in _COLOURS:
        kind = kind.parent
    return _COLOURS.get(kind, "")


class _OutOfTime(BaseException):
    pass


def _give_up(*_: object) -> NoReturn:
    raise _OutOfTime


def _within_bounds(text: str, *, may_colour: bool) -> str:
    """The result as JSON. If the text costs too much, it goes without colours, or else the result is null."""
    for coloured in (True, False) if may_colour else (False,):
        try:
            signal.setitimer(signal.ITIMER_PROF, 1 + len(text) / 100_000)
            result = json.dumps(formatted(text, coloured=coloured), ensure_ascii=False, separators=(",", ":"))
            signal.setitimer(signal.ITIMER_PROF, 0)
        except (_OutOfTime, Exception):  # one of several hundred lexers may fail on odd input
            signal.setitimer(signal.ITIMER_PROF, 0)
        else:
            result = _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", result)
            if len(result.encode()) <= 20_000 + _MAX_GROWTH * len(text):
                return result
    return "null"


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, _give_up)
    for line in sys.stdin.buffer:
        late = time.process_time() + _COLOUR_SECONDS
        results = [_within_bounds(text, may_colour=time.process_time() < late) for text in json.loads(line)]
        sys.stdout.buffer.write(f"[{','.join(results)}]\n".encode())
        sys.stdout.buffer.flush()
