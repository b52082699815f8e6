"""A session as one web page, with no script and nothing to fetch. It is written an entry at a time."""

import html
import json
from datetime import UTC, datetime
from typing import Any

from jackline_journal import entries as e
from jackline_journal._reading import read_entry

from .._terminal import one_line, printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
_STYLE = """
:root { color-scheme: light dark; --line: #8885; --soft: light-dark(#59636e, #9ba5b0);
  --bad: light-dark(#b3261e, #ff8a80) }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 }
h2, .facts { font-size: .85rem; font-weight: 400; color: var(--soft); margin: 0 }
h2 b { color: CanvasText } a { color: inherit }
article { margin: 1rem 0 }
.user { background: #8882; border-radius: .5rem; padding: .6rem .9rem; margin-top: 2rem }
.run_end { border-top: 1px solid var(--line); padding-top: .3rem }
.bad h2 b { color: var(--bad) }
.text, pre { white-space: pre-wrap; margin: .2rem 0 }
pre, summary { font: .85rem/1.45 ui-monospace, monospace }
details { border-left: 3px solid var(--line); padding-left: .7rem; margin: .4rem 0 }
summary { cursor: pointer } img { max-width: 100% }
"""
_HIDDEN = ("draft", "tool_start", "tool_intent", "tool_offer")  # other entries repeat what they say
_STAMP = ("type", "id", "time", "runId")
END = "</main></body></html>\n"


def beginning(head: dict[str, Any]) -> str:
    title = _text(head["name"] or head["sessionId"])
    facts = f"Session {head['sessionId']}, created {_time(head['createdAt'])} UTC. {head['entries']:,} entries."
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>'
        f'<style>{_STYLE}</style></head><body><header><h1>{title}</h1><p class="facts">{_text(facts)}</p></header>'
        "<main>\n"
    )


def article(stored: dict[str, Any]) -> str:
    kind, number = stored["type"], str(stored["id"])
    if kind in _HIDDEN:
        return ""
    entry = read_entry(stored)
    title, body, bad = _parts(entry) or _fields(stored)
    anchor = _text(f"entry-{number}")
    facts = _text(" \N{MIDDLE DOT} ".join([*_facts(entry), _time(stored["time"])]))
    classes = (kind if kind in ("user", "run_end") else "entry") + " bad" * bad
    heading = f'<h2><b>{_text(title)}</b> {facts} <a href="#{anchor}">#{_text(number)}</a></h2>'
    return f'<article id="{anchor}" class="{classes}">{heading}{body}</article>\n'


def _parts(entry: e.AgentEntry | None) -> tuple[str, str, bool] | None:
    """A title, the markup under it, and whether it tells of a failure."""
    match entry:
        case e.User():
            return "User", _prose(entry.text) + _pictures(entry), False
        case e.Assistant():
            thoughts = [_folded("Thinking", each.text) for each in entry.thinking if each.text]
            return "Agent", "".join([*thoughts, _prose(entry.text), *map(_call, entry.tool_calls)]), False
        case e.ToolEnd():
            outcome = "effect unknown" if entry.effect_unknown else "failed" if entry.is_error else "result"
            body = _folded(entry.text or "(no output)", entry.text) + (
                _folded("Diff", entry.diff) if entry.diff else ""
            )
            if check := entry.verification:
                verdict = {True: "confirmed", False: "not confirmed", None: "could not tell"}[check.confirmed]
                body += _folded(f"Checked against {check.source}: {verdict}", check.answer)
            return f"{entry.tool}: {outcome}", body + _pictures(entry), outcome != "result"
        case e.FailedAttempt():
            return "Failed attempt", _prose(entry.error) + (_folded(entry.text, entry.text) if entry.text else ""), True
        case e.Question():
            return f"Waits for a person: {entry.kind}", _prose(entry.text), False
        case e.Answer():
            who = "Nobody answered in time" if entry.by == "(server)" else "A person answered"
            return f"{who}: {entry.decision}", _prose(entry.text), False
        case e.ToolClaim():
            return f"A client took the call, to {entry.task} it", "", False
        case e.Compaction():
            return "Compaction", _folded(entry.text, entry.text), False
        case e.Notice() | e.Fork() | e.Rewind():
            return "Note", _prose(entry.text), False
        case e.RunStart():
            schema = (
                "" if entry.output_schema is None else _folded("Schema of the result", _json(entry.output_schema, 2))
            )
            return "Undo started" if entry.undoes else "Run started", _prose(entry.instructions) + schema, False
        case e.RunEnd():
            output = "" if entry.output is None else f"<pre>\n{_text(_json(entry.output, 2))}</pre>"
            return (
                f"Run ended: {entry.stop_reason}",
                _prose(entry.error or "") + output,
                entry.stop_reason != "complete",
            )
    return None


def _fields(stored: dict[str, Any]) -> tuple[str, str, bool]:
    """As `_parts`, for an entry that has no form of its own."""
    fields = {key: value for key, value in stored.items() if key not in _STAMP}
    title = {"config": "Settings", "preamble": "Instructions and tools"}.get(stored["type"], stored["type"])
    return title, _folded(", ".join(fields), _json(fields, 2)) if fields else "", False


def _pictures(entry: e.User | e.ToolEnd) -> str:
    sources = [_text(f"data:{image.mime_type};base64,{image.data}") for image in entry.images]
    return "".join(f'<img alt="An image" src="{each}">' for each in sources)


def _facts(entry: e.AgentEntry | None) -> list[str]:
    if not isinstance(entry, e.ModelCall | e.RunEnd):
        return []
    facts = []
    if entry.provider:
        scripted = entry.provider == "script"
        facts.append("scripted: no real model answered" if scripted else f"{entry.provider}:{entry.model}")
    if usage := entry.usage:
        facts.append(f"{usage.input:,} tokens in, {usage.output:,} out")
        facts += [f"${usage.cost:.4f}"] if usage.cost else []
    return facts


def _call(call: e.ToolCall) -> str:
    summary = f"{call.name} {call.malformed or _json(call.arguments, None)}"
    texts = [f"{key}: {value if isinstance(value, str) else _json(value, 2)}" for key, value in call.arguments.items()]
    return _folded(summary, call.malformed or "\n".join(texts))


def _json(value: Any, indent: int | None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def _prose(text: str) -> str:
    return f'<div class="text" dir="auto">{_text(text)}</div>' if text else ""


def _folded(summary: str, text: str) -> str:
    return f"<details><summary>{_text(one_line(summary[:1000], 90))}</summary><pre>\n{_text(text)}</pre></details>"


def _time(ms: int) -> str:
    return f"{datetime.fromtimestamp(ms / 1000, UTC):%Y-%m-%d %H:%M:%S}"


def _text(text: str) -> str:
    return html.escape(printable(text.replace("\r\n", "\n")))
