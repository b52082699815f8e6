"""Steps and costs as text for a terminal."""

import json
import re
import textwrap
from datetime import UTC, datetime

import msgspec

from jackline_journal import Step
from jackline_journal._cost import CostSummary, Total, TurnCost
from jackline_journal._telling import events, first_prompt, outcome
from jackline_journal.entries import Usage

from .._terminal import one_line, printable

_COLUMNS = "{:<24} {:>6} {:>12} {:>12} {:>10} {:>10}"
COST_HEADING = _COLUMNS.format("", "calls", "tokens in", "of it cached", "out", "cost")


def run_heading(step: Step) -> str:
    model = "a scripted model" if step.provider == "script" else step.model or "no model"
    return one_line(f"Run {step.run_id}, {_when(step.time)}, {model}: {first_prompt(step)}".removesuffix(": "))


def step_line(step: Step) -> str:
    parts = [_action(step)]
    if check := step.verification:
        verdict = {True: "verified", False: "NOT VERIFIED", None: "CANNOT VERIFY"}[check.confirmed]
        parts.append(f"{verdict} by {one_line(check.source, 30)}")
    parts += events(step)
    parts += [kind for kind in step.notices if kind != "undone"]
    if (usage := step.usage) and (usage.input or usage.output):
        parts.append(f"{usage.input:,} in ({usage.cache_read:,} cached), {usage.output:,} out, {_money(usage.cost)}")
    parts.append(f"{(step.latency_ms + step.tool_latency_ms) / 1000:.1f} s")
    if step.stop_reason:
        parts.append(f"END {step.stop_reason}" + (f" (raw: {step.raw_stop_reason})" if step.raw_stop_reason else ""))
    lines = [f"{'':>5}  steer    {one_line(steer, 200)}" for steer in step.steers]
    place = "undo" if step.kind == "undo" else f"turn {step.turn}"
    return "\n".join([*lines, f"{step.number:>5}  {place:<8} " + one_line(" | ".join(parts), 400)])


def _action(step: Step) -> str:
    if step.kind == "tool":
        arguments = one_line(step.malformed or json.dumps(step.input, ensure_ascii=False), 50)
        result = f", {step.output_size:,} B: {one_line(step.output, 40)}" if step.result_entry else ""
        status = outcome(step).upper() if step.is_error or step.effect_unknown else outcome(step)
        return f"{one_line(step.tool or '', 40)} {arguments} -> {status}{result}"
    if step.kind == "failed_attempt":
        return f"FAILED ATTEMPT ({step.finish}): {one_line(step.error or '', 80)}"
    if step.kind == "compaction":
        return f"compaction ({step.finish}): about {step.tokens_before:,} -> {step.tokens_after:,} tokens"
    if step.kind == "undo":
        return one_line(step.error or step.notices.get("undone", "No file was changed."), 200)
    return f"{step.kind}: {one_line(step.text or step.error or '', 80)}"


def whole_step(step: Step) -> str:
    lines = []
    for name, value in msgspec.to_builtins(step).items():
        if value in (None, "", {}, [], False) or name in ("opensTurn", "offered"):
            continue
        if name in ("time", "startedAt", "endedAt"):
            value = _when(value)
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        label = re.sub("[A-Z]", lambda found: f" {found[0].lower()}", name)
        lines.append(f"{label:<17}" + textwrap.indent(printable(shown), " " * 17).lstrip(" "))
    return "\n".join(lines)


def turn_line(turn: TurnCost) -> str:
    row = _row(f"turn {turn.turn}, step {turn.step}", 1, turn.usage or Usage())
    return row + (f"  cache miss: {one_line(turn.cache_miss, 300)}" if turn.cache_miss else "")


def cost_summary(summary: CostSummary) -> str:
    whole = {"turns": summary.turns, "compactions": summary.compactions, "failed attempts": summary.failed_attempts}
    lines = []
    for title, totals in (("By tool", summary.by_tool), ("By stop reason", summary.by_stop_reason), ("In all", whole)):
        lines += ["", title, *(_row(f"  {one_line(name, 22)}", each.calls, each) for name, each in totals.items())]
    lines += ["", "What spent it (estimates, which overlap)" if summary.causes else "No one cause stands out."]
    for cause in summary.causes:
        lines.append(f"  {cause.kind.replace('_', ' ')}: {cause.tokens:,} tokens in. {one_line(cause.evidence, 400)}")
    return "\n".join(lines + ["A scripted model gave these counts."] * summary.scripted)


def _row(label: str, calls: int, used: Usage | Total) -> str:
    counts = (f"{count:,}" for count in (calls, used.input, used.cache_read, used.output))
    return _COLUMNS.format(label, *counts, _money(used.cost))


def _money(cost: float | None) -> str:
    return "no price" if cost is None else f"${cost:.4f}"


def _when(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
