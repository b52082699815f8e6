"""What the clients were told, set against what the store and the files hold. No server runs here."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

TOOK_EFFECT = ("acknowledged", "unknown, then committed")
NOTES = "notes"  # the folder in the workspace where the tools' clients write
DID_NOTHING = ("not sent", "refused", "unknown, then not committed", "unknown, then key used")


@dataclass
class Request:
    """One attempt. A retry is another request with the same key."""

    kind: str  # increment, create, prompt or answer
    key: str
    session: str | None = None
    question: str | None = None
    fate: str = "in flight"
    result: Any = None
    settings: dict = field(default_factory=dict)  # of a new session


@dataclass
class Found:
    names: list[tuple[str, str]]  # each session's id, and its name: the key that created it
    journals: dict[str, list[dict]]
    lines: dict[str, int]  # by session
    notes: dict[str, list[list[str]]]  # by session: what the tools' clients did, each with the call's key


def read_back(data, work):
    """Straight from the disk, so that the server cannot cover for itself."""
    with closing(sqlite3.connect(data / "jackline.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return found_in(db, work)


def found_in(db, work):
    names = db.execute("SELECT id, name FROM sessions").fetchall()
    journals = defaultdict(list)
    query = "SELECT sessions.id, body FROM entries LEFT JOIN sessions USING (incarnation) ORDER BY entries.id"
    for session, body in db.execute(query):
        journals[session].append(json.loads(body))
    files = {session: work / name / "lines" for session, name in names}
    lines = {session: file.read_text().count("\n") for session, file in files.items() if file.exists()}
    notes = {file.name: [line.split() for line in file.read_text().splitlines()] for file in work.glob(f"{NOTES}/*")}
    return Found(names, journals, lines, notes)


def audit(requests, found, *, confined=False):
    """Returns a sentence for each thing that is wrong. If commands were `confined`, their effects must be known."""
    faults, results = [], {}
    for request in requests:
        if request.fate not in TOOK_EFFECT + DID_NOTHING:
            faults.append(f"unaccounted: {request}")
        elif request.fate in TOOK_EFFECT and results.setdefault(request.key, request).result != request.result:
            faults.append(f"doubled: the key {request.key} has two results")
    told, stored = Counter(map(_effect, results.values())), Counter(_stored_effects(found))
    faults += [f"lost: {effect}" for effect in told - stored]
    faults += [f"doubled, or never asked for: {effect}" for effect in stored - told]
    for session in {*found.journals, *found.lines, *found.notes}:
        entries, notes = found.journals.get(session, []), found.notes.get(session, [])
        acted = any(event == "effect" for event, _ in notes)
        faults += _audit_session(session, entries, found.lines.get(session, 0) + acted)
        faults += _audit_client_tool(session, entries, notes)
        if confined:
            faults += _audit_confined(session, entries, found.lines.get(session))
    return faults


def _audit_confined(session, entries, lines):
    """`lines` is None if the command made no file."""
    for entry in entries:
        if entry.get("tool") != "bash":
            continue
        if entry["type"] == "question" or entry.get("effectUnknown"):
            yield f"unknown: the command of {session} has a {entry.get('kind', 'result without an effect')}"
        elif "was cut off" in entry.get("text", "") and ("added: lines" in entry["text"]) != (lines is not None):
            yield f"untrue: the command of {session} wrote {lines} lines, and the model was told otherwise"


def _effect(request):
    match request.kind:
        case "create":
            return "create", request.result["sessionId"], request.key
        case "increment":
            return "increment", request.session, request.result
        case "prompt":
            return "prompt", request.session, request.result["runId"], request.key
    return "answer", request.session, request.question


def _stored_effects(found):
    for session, name in found.names:
        yield "create", session, name
    for session, entries in found.journals.items():
        for entry in entries:
            match entry["type"]:
                case "probe.increment":
                    yield "increment", session, entry["counter"]
                case "user":
                    yield "prompt", session, entry["runId"], entry["text"]
                case "answer":
                    yield "answer", session, entry["questionId"]


def _audit_session(session, entries, lines):
    """A session gets one prompt at most, and its tool appends one line."""
    if [entry["id"] for entry in entries] != list(range(1, len(entries) + 1)):
        yield f"lost: the journal of {session} has a gap"
    counters = [entry["counter"] for entry in entries if entry["type"] == "probe.increment"]
    if counters != list(range(1, len(counters) + 1)):
        yield f"lost or doubled: the counter of {session} does not go up by one"
    types = Counter(entry["type"] for entry in entries)
    if types["run_start"] != types["run_end"]:
        yield f"stuck: {session} has {types['run_start']} runs and {types['run_end']} ends"
    if lines > min(1, types["tool_start"]):
        yield f"doubled: {session} wrote {lines} lines after {types['tool_start']} recorded starts"
    for entry in entries:
        if entry["type"] == "tool_result" and not (entry["isError"] or entry["effectUnknown"] or lines):
            yield f"lost: the tool of {session} succeeded, and its line is missing"
        if entry["type"] == "run_end" and entry["stopReason"] not in ("complete", "interrupted"):
            yield f"failed: the run of {session} ended with {entry['stopReason']}: {entry['error']}"


def _audit_client_tool(session, entries, notes):
    """The person never says that a call did nothing, so only its tool's traits let it run again."""
    settings = [entry["settings"] for entry in entries if entry["type"] == "config"]
    declared = next((each["tools"][0] for each in settings if each.get("tools")), {})
    events = Counter(event for event, _ in notes)
    claims = {entry["claimId"] for entry in entries if entry["type"] == "tool_claim" and entry["task"] == "run"}
    losses = sum(entry.get("kind") == "client_lost" for entry in entries)
    excuses = losses if declared.get("repeatable") else events["found-undone"] if declared.get("verifies") else 0
    if not events["start"] <= len(claims) <= 1 + excuses:
        yield f"doubled: the client tool of {session} started {events['start']} times on {len(claims)} claims"
    if len({key for _, key in notes}) > 1:
        yield f"doubled: the call of {session} has two keys"
    results = [entry for entry in entries if entry["type"] == "tool_result"]
    if declared and len(results) != sum(len(entry.get("toolCalls", ())) for entry in entries):
        yield f"lost or doubled: the call of {session} has {len(results)} results"
    for result in results:
        if events["effect"] and result["isError"] and not result["effectUnknown"]:
            yield f"untrue: the client tool of {session} acted, and its result says that it did not"
        if result["text"].startswith("appended for") and session not in result["text"]:
            yield f"untrue: {session} has the result of another session's call"


def summary(requests, found):
    entries = [entry for journal in found.journals.values() for entry in journal]
    counts = {"requests": len(requests)}
    counts |= {f"  {fate}": n for fate, n in Counter(request.fate for request in requests).most_common()}
    counts["sent again under the same key"] = len(requests) - len({request.key for request in requests})
    counts |= Counter(f"stored: {effect[0]}" for effect in _stored_effects(found))
    counts |= Counter(f"runs {entry['stopReason']}" for entry in entries if entry["type"] == "run_end")
    counts["runs taken up after a kill"] = len({e["runId"] for e in entries if e.get("kind") == "recovered"})
    counts["lines that tools appended"] = sum(found.lines.values())
    of_commands = [entry for entry in entries if entry.get("tool") == "bash"]
    counts["commands cut off, with a verdict asked"] = sum(entry.get("kind") == "verdict" for entry in of_commands)
    counts["commands cut off, with a known effect"] = sum("was cut off" in e.get("text", "") for e in of_commands)
    counts["calls offered to clients"] = len({e["runId"] for e in entries if e["type"] == "tool_offer"})
    counts |= Counter(f"  {e['kind']}" for e in entries if e.get("kind") in ("client_lost", "client_back", "no_client"))
    counts |= Counter(f"  noted by a client: {event}" for notes in found.notes.values() for event, _ in notes)
    return "\n".join(f"{count:>9,}  {label}" for label, count in counts.items())
