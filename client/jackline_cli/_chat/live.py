"""The part of the screen that is redrawn: what is under way, and the status line. No I/O."""

from rich.text import Text

import jackline
from jackline_journal._reading import read_questions
from jackline_journal._transcript import TranscriptState, UsageTotals, waits_for_client

from .._display.questions import left_to_another, takes_a_prefix
from .._display.render import markdown, row, tool_output
from .._terminal import one_line
from .scrollback import Parts, Scrollback

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TAIL_LINES, _TAIL_LENGTH = 60, 6000  # about a screen, so a redraw costs the same however long the block is
_MENUS = {
    "approval": "Allow it? y yes · a always in this session · n [reason] no",
    "question": "Type your reply",
    "verdict": "Did it happen? d done · n not done · g go on without knowing",
}


def under_way(state: TranscriptState, scrollback: Scrollback) -> Parts:
    parts: Parts = []
    if partial := state["partial"]:
        if rest := scrollback.unprinted(partial).strip():
            first, *others = rest.split("\n")  # the first line says what kind of block it is
            tail = "\n".join(others[-_TAIL_LINES:])
            parts.append(markdown(f"{first[-_TAIL_LENGTH:]}\n{tail[-_TAIL_LENGTH:]}"))
        elif thinking := partial.get("thinking"):
            parts += ["", *tool_output(thinking, "dim italic")]
    for tool in state["tools"]:
        parts += ["", scrollback.heading(tool["callId"]) or row(tool["tool"]), *tool_output(tool["output"])]
    for item in state["queue"]:
        label = "steering" if item["kind"] == "steer" else "queued"
        parts.append(row(f"  {label}: {one_line(item['text'] or item['kind'])}", "dim"))
    return parts


def activity(state: TranscriptState, now: float, access: jackline.Access | None) -> Parts:
    if state["questions"]:
        question = read_questions(state)[0]
        if notice := left_to_another(access, question.kind):
            return [row(notice, "bold magenta")]
        menu = _MENUS.get(question.kind, "The run waits for a person")
        return [row(menu + " · p [words] this prefix" * takes_a_prefix(question), "bold magenta")]
    if not (run := state["run"]):
        return []
    hint = "" if access is not None and access.role == "viewer" else "  Esc aborts · type to steer"
    if waits_for_client(state):
        return [Text.assemble(("Waiting for a client that serves this tool", "bold magenta"), (hint, "dim"))]
    doing = {"compact": "Summarising", "undo": "Undoing"}.get(run["kind"], "Working")
    if retry := run.get("retry"):
        doing = f"Trying the model again ({one_line(retry['kind'])})"
    spinner = _SPINNER[int(now * 8) % len(_SPINNER)]
    return [Text.assemble((f"{spinner} {doing}", "cyan"), (hint, "dim"))]


def status_line(state: TranscriptState, *, stale: bool) -> Text:
    model = "scripted model" if state["scripted"] else one_line(state["settings"].get("model") or "no model", 40)
    tokens, window = state["context"]["tokens"], state["context"]["window"]
    context = f"context {tokens / window:.0%}" if window else f"context {tokens:,} tokens"
    line = row("")
    line.append(*(("○ connection lost", "bold red") if stale else ("● connected", "green")))
    line.append(" · ", "dim").append(model, "yellow" if state["scripted"] else "dim")
    return line.append(f" · {context} · {cost(state['usage'], state['failedUsage'])}", "dim")


def cost(*usages: UsageTotals) -> str:
    if any(usage.get("cost") is None and (usage.get("input") or usage.get("output")) for usage in usages):
        return "cost unknown"
    total = sum(usage.get("cost") or 0 for usage in usages)
    return f"${total:.4f}" if 0 < total < 0.1 else f"${total:.2f}"
