"""What users were told, against what the store and the outside world hold once all is at rest."""

import json
import re
import sqlite3
from contextlib import closing

from .tool_hosts import TRAITS
from .users import SESSION


def check(history, deaths, path):
    with closing(sqlite3.connect(path)) as db:
        names = [name for (name,) in db.execute("SELECT name FROM sessions")]
        query = "SELECT body FROM entries JOIN sessions USING (incarnation) WHERE sessions.id = ? ORDER BY entries.id"
        entries = [json.loads(body) for (body,) in db.execute(query, [SESSION])]
        stored = "(SELECT count(*) FROM entries WHERE incarnation = sessions.incarnation)"
        partial = db.execute(f"SELECT name FROM sessions WHERE last_entry != {stored}").fetchall()
        known = "SELECT incarnation FROM sessions UNION SELECT incarnation FROM removed"
        strays = db.execute(f"SELECT 1 FROM entries WHERE incarnation NOT IN ({known})").fetchall()
    history.require(not partial, 1, f"sessions lack entries: {partial}")
    history.require(not strays, 7, "entries were left that no sweep would find")
    history.trace("journal", entries)
    history.require(not history.effects["stale"], 5, "a call on a stale attachment took effect")
    _check_changes(history, deaths, names, entries)
    _check_increments(history, entries)
    _check_runs(history, deaths, entries)
    _check_tool_calls(history, entries)


def _of(entries, *types):
    return [entry for entry in entries if entry["type"] in types]


def _check_changes(history, deaths, names, entries):
    require = history.require
    for operation in history.operations:
        key, results = operation.key, operation.results
        require(all(result == results[0] for result in results), 2, f"{key} had different results: {results}")
        may_be_unknown = operation.kind == "act" and deaths
        require(may_be_unknown or not operation.unknown, 3, f"{key} is called unknown without cause")
        if operation.kind in ("create", "fork"):
            effects = names.count(key)
        elif operation.kind == "act":
            effects = history.effects[key]
        elif operation.kind in ("prompt", "steer"):
            inputs = {entry["inputId"] for entry in _of(entries, "queued", "user") if entry["text"] == key}
            effects = len(inputs)
            told = {result.get("inputId") or result["runId"] for result in results}
            require(told <= inputs, 1, f"{key} was acknowledged with an id that is not stored")
        else:
            continue  # increments are counted together, and aborts with their runs
        require(effects <= 1, 2, f"{key} took effect {effects} times")
        require(effects or not results, 1, f"{key} was acknowledged and is lost")
        require(results or operation.unknown or not effects, 3, f"{key} took effect, and was reported as not done")


def _check_increments(history, entries):
    stored = [entry["counter"] for entry in _of(entries, "probe.increment")]
    increments = [operation for operation in history.operations if operation.kind == "increment"]
    told = sorted(operation.results[0] for operation in increments if operation.results)
    story = f"increments were acknowledged as {told}, and stored as {stored}"
    history.require(len(stored) <= len(increments), 2, story)
    history.require(len(stored) <= len(told), 3, story)
    history.require(stored == told == list(range(1, len(told) + 1)), 1, story)


def _check_runs(history, deaths, entries):
    require, reasons, texts = history.require, {}, {}
    aborts = [operation for operation in history.operations if operation.kind == "abort" and operation.results]
    for run_id in dict.fromkeys(entry["runId"] for entry in _of(entries, "queued", "run_start")):
        own = [entry for entry in entries if entry.get("runId") == run_id]
        ends, answers = _of(own, "run_end"), _of(own, "assistant")
        if len(ends) != 1 or own[-1] is not ends[0]:
            return require(False, 6, f"run {run_id} has {len(ends)} ends, or entries after its end")
        reason = reasons[run_id] = ends[0]["stopReason"]
        texts[run_id] = "".join(answer["text"] for answer in answers)
        history.count(f"run ended: {reason}")
        said = [abort.results[0] for abort in aborts if abort.args == [run_id]]
        aborted = any(result["status"] == "running" or result["stopReason"] == "aborted" for result in said)
        finished = bool(answers) and answers[-1]["finish"] == "stop"
        # An abort can come too late: the last answer was whole, though perhaps not yet stored.
        abort_at = min((entry["id"] for entry in _of(own, "abort")), default=ends[0]["id"])
        went_on = sum(entry["id"] > abort_at for entry in _of(own, "assistant", "tool_start")) > 1
        true = {"complete": finished and not went_on, "aborted": aborted, "interrupted": deaths > 3}
        require(true.get(reason), 6, f"run {run_id} ended as {reason}, which is not what happened")
        heard = [entry["inputId"] for entry in _of(own, "user", "dropped")]
        for steering in (entry for entry in _of(own, "queued") if entry["kind"] == "steer"):
            require(heard.count(steering["inputId"]) == 1, 6, f"{steering['text']} was not heard or dropped once")
    for run_id, reason, text in history.reports:
        require(reason == reasons.get(run_id), 6, f"run {run_id} was reported as {reason}")
        require(text in (None, texts.get(run_id)), 4, f"run {run_id} streamed {text!r}, not {texts.get(run_id)!r}")


def _check_tool_calls(history, entries):
    """Providers reject a history in which a call is not followed by exactly one result."""
    open_calls, started = {}, {entry["runId"] for entry in _of(entries, "run_start")}
    for entry in _of(entries, "user", "assistant", "tool_result", "run_end"):
        if entry["runId"] not in started:
            continue  # a queued run may be dropped at any time
        if entry["type"] != "tool_result":
            history.require(not open_calls, 6, f"a tool call has no result before entry {entry['id']}")
            open_calls, opened_at = {call["id"]: call for call in entry.get("toolCalls", ())}, entry["id"]
        elif (call := open_calls.pop(entry["callId"], None)) is None:
            history.require(False, 6, f"entry {entry['id']} is the result of no open call")
        elif call["name"] in TRAITS:
            during = [each for each in entries[opened_at : entry["id"]] if each.get("runId") == entry["runId"]]
            _check_client_call(history, call, during, entry)
        elif not entry["effectUnknown"]:
            effects = history.effects[f"tool {call['arguments']['turn']}"]
            history.require(effects == (not entry["isError"]), 3, f"entry {entry['id']} misreports a tool's effect")


def _check_client_call(history, call, entries, result):
    """`entries` are those of the run from the model's answer to the call's result."""
    require, name, turn = history.require, call["name"], call["arguments"]["turn"]
    own = [entry for entry in entries if entry.get("callId") == call["id"]]
    claims = {entry["claimId"] for entry in _of(own, "tool_claim") if entry["task"] == "run"}
    notices = [entry["kind"] for entry in _of(entries, "notice")]
    for kind in {"client_lost", "client_back", "no_client"}.intersection(notices):
        history.counts[f"client tool: {kind}"] += 1
    history.counts["client tool: calls"] += 1
    history.counts["client tool: started again"] += (starts := history.starts[turn]) > 1

    faults = any(kind.startswith("fault: ") for kind in history.counts)
    require(faults or "client_lost" not in notices, 3, f"the client of the call {turn} was called lost without cause")
    require(starts <= len(claims), 2, f"the call {turn} started {starts} times on {len(claims)} claims")
    excuses = history.found_undone[turn] + notices.count("client_lost") * (name in ("repeatable", "reading"))
    require(len(claims) <= 1 + excuses, 2, f"the {name} call {turn} was given out to run {len(claims)} times")

    effects, text = history.effects[f"tool {turn}"], result["text"]
    history.counts["client tool: acted twice, having been taken for dead"] += effects > 1
    about = re.findall(r"(?:returned|refused|raised|looked at) (\d+)", text)
    require({*about} <= {str(turn)}, 3, f"the call {turn} has the result of another: {text}")
    if name == "reading":
        require(result["isError"] or (starts and about), 3, f"the call {turn} has a result from nowhere")
    elif result["effectUnknown"]:
        history.counts["client tool: effect unknown"] += 1
        require(claims, 3, f"the call {turn} is called unknown, and no client took it")
    else:
        require(bool(effects) != result["isError"], 3, f"the call {turn} had {effects} effects, and says: {text}")
