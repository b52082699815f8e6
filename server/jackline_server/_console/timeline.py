"""The newest steps of a session's trace, shortened for the console's timeline."""

import copy
import json
from collections import deque
from typing import Any

import msgspec
import trio

from jackline_journal import Step, Tracer
from jackline_journal import entries as e
from jackline_journal._telling import events, first_prompt, outcome

from .._hosting import Session

_HELD = 300
_EXCERPT = 2000  # characters
_MOST_TOLD = 20  # steers or events of one step
_TYPES = frozenset(e.ENTRY_TYPES) - {"draft"}
_AS_THEY_ARE = ("number", "kind", "turn", "time", "entry", "callId", "resultEntry", "usage", "isError", "stopReason")


class Timeline:
    """Reads each entry once, however many ask, and only when someone does."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tracer = Tracer()
        self._complete: deque[dict[str, Any]] = deque(maxlen=_HELD)
        self._read = 0
        self._reading = trio.Lock()

    async def steps(self, after: int) -> dict[str, Any]:
        """The steps past the number `after`. Those up to `complete` will not change."""
        async with self._reading:
            more = True
            while more:
                entries, more = await self._session.history(after=self._read, types=_TYPES, limit=200)
                for entry in e.typed(entries):
                    self._complete += map(_row, self._tracer.feed(entry))
                self._read = entries[-1]["id"] if entries else self._read
        under_way = copy.copy(self._tracer).finish()[-_HELD:]  # a copy, since the tracer is to go on
        rows = [*self._complete, *map(_row, under_way)][-_HELD:]
        complete = self._complete[-1]["number"] if self._complete else 0
        return {"steps": [row for row in rows if row["number"] > after], "complete": complete}


def _row(step: Step) -> dict[str, Any]:
    is_tool = step.kind == "tool"
    texts = {
        "prompt": first_prompt(step),
        "text": step.text,
        "input": (step.malformed or json.dumps(step.input, ensure_ascii=False)) if is_tool else "",
        "output": step.output,
        "error": step.error or "",
        "notices": "\n".join(step.notices.values()),
    }
    told = events(step)[-_MOST_TOLD:]
    if check := step.verification:
        told.append({True: "verified", False: "not verified", None: "cannot be verified"}[check.confirmed])
    if step.kind == "compaction":
        told.append(f"about {step.tokens_before:,} tokens became {step.tokens_after:,}")
    fields = msgspec.to_builtins(step)
    return {
        **{name: fields[name] for name in _AS_THEY_ARE},
        **{name: _ends(text, _EXCERPT) for name, text in texts.items()},
        "name": (step.tool or "")[:100] if is_tool else step.kind.replace("_", " "),
        "steers": [_ends(steer, 200) for steer in step.steers[:_MOST_TOLD]],
        "outcome": outcome(step) if is_tool else "",
        "events": [event[:100] for event in told],
        "isModelCall": step.opens_turn or step.kind in ("failed_attempt", "compaction"),
        "isShortened": any(len(texts[name]) > _EXCERPT for name in ("text", "input", "output")),
        "ms": step.latency_ms + step.tool_latency_ms,
    }


def _ends(text: str, most: int) -> str:
    """Both ends of a long text, since a command's last lines tell how it went."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[… {len(text) - most:,} characters left out …]\n{text[-most // 2 :]}"
