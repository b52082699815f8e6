"""Every later version must open what a release wrote. The files in released/ never change. The model is scripted."""

import base64
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from click.testing import CliRunner
from PIL import Image

import jackline.sync
from jackline_cli._main import _jackline
from jackline_journal import entries as e

from .write_released import FOLDERS, HOME, SCRIPT, in_node

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, folder):
    return shutil.copytree(request.param, folder / "release")


@pytest.fixture(params=["sqlite", "postgres"])
def serve(request, release, jackline_serve):
    """Starts a server on a copy of the released store, after running some statements on that."""

    def start(*statements, **settings):
        if request.param == "sqlite":
            with closing(sqlite3.connect(release / "jackline.db")) as db:
                db.executescript(";".join(statements))
            return jackline_serve(SCRIPT, data=str(release), **settings)
        postgres = request.getfixturevalue("postgres")
        url = postgres.new_database()
        with postgres.connect(url) as db:
            db.execute((release / "postgres.sql").read_text())
            db.execute("UPDATE public.server SET place = NULL")  # as the manual says for a store that was moved whole
            db.execute(";".join(["SET search_path = public", *statements]))
        (shared := release / "shared").mkdir()
        for path in filter(Path.exists, map(release.joinpath, FOLDERS)):
            path.rename(shared / path.name)
        return jackline_serve(SCRIPT, database=url, data=str(shared), **settings)

    return start


@pytest.fixture
def server(serve):
    return serve()


def journal(session):
    return session.history(whole=True).entries


def exported(release):
    return [json.loads(line) for line in (release / "export.jsonl").read_text().splitlines()[1:]]


def test_a_released_store_keeps_its_sessions_receipts_and_token(release, server):
    facts = json.loads((release / "facts.json").read_text())
    with jackline.sync.connect(server.url, token=facts["viewerTokenOfThisStoreOnly"]) as viewer:
        assert (viewer.server_id, viewer.access.role) == (facts["serverId"], "viewer")
        assert [each.session_id for each in viewer.sessions() if each.owner == "local"] == [
            "outbox",
            "waiting",
            "notes",
        ]
    with jackline.sync.connect(server.url) as client:
        notes = client.create_session("notes", name="Notes", approve="all", key="create-notes")
        run = notes.prompt("Write a note", key="first-prompt")
        assert (run.id, run.wait().text) == (facts["firstRun"], "Written.")
        assert journal(notes) == exported(release)
        assert {"tool_result", "compaction"} <= {each["type"] for each in journal(notes)}
        notes.configure(workspace=str(server.workspace))
        assert notes.prompt("Go on").wait().stop_reason == "complete"
        waiting = client.session("waiting")
        (question,) = (each for each in journal(waiting) if each["type"] == "question")
        assert question["questionId"] == facts["question"]
        # Its unfinished run is taken up, and ends because its folder is not on this machine.
        assert "the workspace /tmp/jackline-released" in waiting.run(question["runId"]).wait(timeout=30).error


def test_a_released_store_goes_on_with_its_waiting_run_and_unknown_requests(release, serve, folder):
    (work := folder / "work").mkdir()
    (work / "note.txt").write_text("café\n")  # as the session `notes` left it, and as the question's diff assumes
    # The sessions name their workspace, which for tests that run side by side cannot be at its old path.
    # A question's basis is a hash over that path, so it is dropped and the diff is compared.
    moved = f"""replace(replace(body, '{HOME}', '{folder}'), '"basis"', '"dropped"')"""
    server = serve(f"UPDATE entries SET body = {moved}", workspace=str(work))
    question_id = json.loads((release / "facts.json").read_text())["question"]
    with jackline.sync.connect(server.url, outbox=release / "outbox.jsonl") as client:
        waiting = client.session("waiting")
        run = waiting.run(journal(waiting)[-1]["runId"])
        waiting.answer(question_id, "allow")
        assert run.wait(timeout=30).text == "Written."
        (result,) = (each for each in journal(waiting) if each["type"] == "tool_result")
        assert (result["isError"], list(result["files"])) == (False, [str(work / "note.txt")])
        assert [each["type"] for each in journal(waiting)].count("question") == 1

        fates = {each.args[0]["text"]: client.resolve(each).status for each in client.unknown_requests}
        assert fates == {"This arrived": "committed", "This did not": "not_committed"}
        outbox = client.session("outbox")
        assert outbox.prompt("This did not").wait(timeout=30).stop_reason == "complete"
        assert [each["text"] for each in journal(outbox) if each["type"] == "user"] == list(fates)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name, indirect=True)
def test_a_released_store_keeps_its_owners_labels_images_and_checkpoints(release, server):
    facts = json.loads((release / "facts.json").read_text())
    with jackline.sync.connect(server.url, token=facts["memberTokenOfThisStoreOnly"]) as member:
        assert [(each.session_id, each.labels) for each in member.sessions()] == [("own", {"team": "a"})]
        entries = {each["type"]: each for each in journal(member.session("own"))}
    assert Image.open(io.BytesIO(base64.b64decode(entries["user"]["images"][0]["data"]))).size == (40, 30)
    assert "tool_claim" in entries and entries["tool_result"]["text"] == "The client has kept note.txt."
    with jackline.sync.connect(server.url) as client:
        (change,) = client.session("notes").run(facts["firstRun"]).changes()
    assert (change.kind, change.path, "+café" in change.diff) == ("added", "note.txt", True)


@pytest.mark.skipif(shutil.which("node") is None, reason="needs Node")
def test_a_released_browser_outbox_is_finished(release, jackline_serve):
    url = jackline_serve(SCRIPT, data=str(release)).url
    (run_id,) = in_node(url, release / "browser-outbox.json").split()
    with jackline.sync.connect(url) as client:
        entries = client.session("outbox").history(run_id=run_id).entries
    assert "From a browser" in [each.get("text") for each in entries]


def test_a_released_export_is_imported(release, jackline_serve):
    url = jackline_serve().url
    result = CliRunner().invoke(
        _jackline, ["import", str(release / "export.jsonl"), "--session", "new", "--server", url]
    )
    assert result.exit_code == 0, result.output
    with jackline.sync.connect(url) as client:
        session = client.session("new")
        written = [(each["type"], each.get("text")) for each in exported(release)]
        assert [(each["type"], each.get("text")) for each in journal(session)][: len(written)] == written
        assert session.prompt("Go on").wait().stop_reason == "complete"


def test_no_closed_set_of_an_entry_has_grown_since_the_first_release():
    """The command of 0.1.0 cannot trace a session in which one of these fields has another value."""
    stop_reasons = "complete length max_turns budget loop blocked timeout aborted interrupted error"
    known = {
        (e.Queued, "kind"): "prompt steer compact",
        (e.RunStart, "kind"): "prompt compact",
        (e.FailedAttempt, "purpose"): "turn summary",
        (e.Question, "kind"): "approval question verdict",
        (e.Compaction, "trigger"): "threshold manual overflow",
        (e.RunEnd, "stop_reason"): stop_reasons,
    }
    for (entry, field), values in known.items():
        assert set(get_args(get_type_hints(entry)[field])) == set(values.split()), (entry, field)
