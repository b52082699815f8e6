"""Starting a server on what a loss of power left, and setting what it has against what clients had been told."""

import base64
import hashlib
import json
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import msgspec

import jackline
from jackline_protocol._services import PROBE
from tests.support.servers import running_server

from .workload import CLIENTS, NEW_FILES, OLD_FILES, SCRIPT, image_for, see_out

RELEASED = Path(__file__).parents[1] / "surface/released/0.1.0"


class Told:
    def __init__(self, notes):
        self.notes = notes

    def __call__(self, kind, session=None):
        return [note for note in self.notes if note["kind"] == kind and session in (None, note.get("session"))]

    def before(self, kind):
        return Told(self.notes[: [note["kind"] for note in self.notes].index(kind)])

    def sessions(self, kind):
        return {note["session"] for note in self(kind)}


@asynccontextmanager
async def _served(folder, data):
    options = {"data": str(data), "workspace": str(folder / "disk/work"), "approve": "all", "probe": True}
    async with running_server(folder, SCRIPT, **options) as server, jackline.connect(server.url) as client:
        yield server, client


async def audit_server(folder, told, intact, *, was_released):
    """`intact` has the files as they would be had nothing been dropped. Raises for the first thing that is wrong."""
    data = folder / "disk/state/data"
    async with _served(folder, data) as (server, client):
        assert {note["server"] for note in told("connected")} <= {client.server_id}, "the server has a new id"
        if was_released:
            await _audit_released(client)
        listed = {each.session_id for each in await client.sessions()}
        assert not (lost := told.sessions("created") - told.sessions("removing") - listed), f"lost: {lost}"
        assert not (back := told.sessions("removed") & listed), f"removed, and here again: {back}"
        for number in range(CLIENTS):
            await _audit_outbox(server.url, folder / "disk", f"clients/{number}/outbox.jsonl", intact, listed)
        for session_id in sorted(listed - {"notes", "outbox", "waiting"}):
            async with await client.session(session_id) as session:
                await _audit_session(session, told, data)
                await _audit_work(session, told, data, folder / "disk/work")
        await server.drain()  # which finishes removals
    _audit_removals(data)


def _audit_removals(data):
    with closing(sqlite3.connect(data / "jackline.db")) as db:
        kept = {name for (name,) in db.execute("SELECT incarnation FROM sessions")}
        found = {name for (name,) in db.execute("SELECT incarnation FROM entries UNION SELECT * FROM removed")}
    found.update(path.name for place in ("sessions", "forks") for path in data.glob(f"{place}/*"))
    assert found <= kept, f"left of sessions that are gone: {found - kept}"


async def audit_backup(folder, told):
    data = folder / "disk/backups/monday"
    removed, told = told.sessions("removing"), told.before("backup began")
    async with _served(folder, data) as (_, client):
        for session_id in told.sessions("created") - removed:
            async with await client.session(session_id) as session:
                await _audit_session(session, told, data)


async def _audit_released(client):
    assert client.server_id == json.loads((RELEASED / "facts.json").read_text())["serverId"], "the old id is lost"
    exported = [json.loads(line) for line in (RELEASED / "export.jsonl").read_text().splitlines()[1:]]
    async with await client.session("notes") as session:
        assert await _journal(session) == exported, "the old store's session has changed"


async def _audit_outbox(url, disk, path, intact, listed):
    """A request that took effect unanswered must be in the outbox, and the server must know each one's fate."""
    lines = [json.loads(line) for line in intact.get(path, (0, b""))[1].splitlines()]
    settled = {line.get("settled") for line in lines}
    sent = [msgspec.convert(line["sent"], jackline.UnknownRequest) for line in lines if "sent" in line]
    async with jackline.connect(url, outbox=disk / path) as client:
        kept = {request.request_id: request for request in client.unknown_requests}
        for request in [*kept.values(), *(each for each in sent if each.request_id not in {*settled, *kept})]:
            receipt = await client.resolve(request)
            assert receipt.status != "unknown", f"{request} cannot be settled"
            assert request.request_id in kept or receipt.status == "not_committed", f"the outbox has lost {request}"
            if request.member == "create" and receipt.status != "key_used" and not receipt.erased:
                exists = request.args[0]["id"] in listed
                assert exists == (receipt.status == "committed"), f"{request} is wrongly {receipt.status}"


async def _journal(session):
    return list((await session.history(whole=True, limit=500)).entries)


def _incarnation(data, session_id):
    with closing(sqlite3.connect(data / "jackline.db")) as db:
        return db.execute("SELECT incarnation FROM sessions WHERE id = ?", (session_id,)).fetchone()[0]


async def _audit_session(session, told, data):
    """What was stored: entries, receipts, images and long outputs."""
    entries = await _journal(session)
    for note in told("seen", session.id):
        assert entries[: len(note["entries"])] == note["entries"], f"the journal of {session.id} has lost entries"
    async with await session.subscribe(PROBE) as probe:
        counted = [note["to"] for note in told("counted", session.id)]
        assert max(counted, default=0) <= probe.value["counter"], f"{session.id} has lost an increment"
    image = image_for(session.id)
    for note in told("prompted", session.id):
        again = await session.prompt("Go", images=[image], key=f"prompt {session.id}")
        assert again.id == note["run"], f"{session.id} has lost its prompt's receipt"
    outputs = (data / "sessions" / _incarnation(data, session.id)).glob("output/*")
    hashes = {hashlib.sha256(file.read_bytes()).hexdigest() for file in outputs}
    for entry in entries:
        assert not entry.get("outputFile") or entry["outputHash"] in hashes, f"{session.id} has lost a long output"
        if entry["type"] == "user":
            assert base64.b64decode(entry["images"][0]["data"]) == image, f"{session.id} has lost its image"


async def _audit_work(session, told, data, work):
    """Its runs end well, its files are as they say, and its checkpoints can take them back."""
    entries = await _journal(session)
    runs = [session.run(each) for each in dict.fromkeys(entry["runId"] for entry in entries if entry.get("runId"))]
    assert len(runs) >= len(told("prompted", session.id) + told("undone", session.id)), f"{session.id} has lost a run"
    for run in runs:
        result = await see_out(session, run)
        assert result.stop_reason == "complete", f"a run of {session.id} has ended with: {result.error}"
    for entry in await _journal(session):
        if entry["type"] == "tool_result" and entry["tool"] != "bash":
            assert not (entry["isError"] or entry["effectUnknown"]), f"{session.id}: {entry['text']}"
    is_fork = session.id.startswith("fork")
    workspace = data / "forks" / _incarnation(data, session.id) if is_fork else work / session.id
    assert _files(workspace) == (NEW_FILES if len(runs) == 1 else OLD_FILES), f"{session.id} has the wrong files"
    if runs and not is_fork:
        await runs[-1].undo()
        assert _files(workspace) == (OLD_FILES if len(runs) == 1 else NEW_FILES), f"{session.id} was badly undone"


def _files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
