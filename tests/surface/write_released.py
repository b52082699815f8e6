"""Write stores, outboxes and an export for later versions to open: python -m tests.surface.write_released FOLDER

Do it once for each release that changes a format, into a new folder under released/. The old ones never change.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import jackline.sync
from jackline_testing import BlockingRelay, ServerThread
from tests.support.pictures import picture
from tests.support.postgres import Postgres, find_programs

HOME = Path("/tmp/jackline-released")  # sessions record their workspace, so its name says nothing of the writer
FOLDERS = ("checkpoints", "sessions")  # of the data folder, which nodes keep too
WRITE = {"name": "write", "arguments": {"path": "note.txt", "content": "café\n"}}
SCRIPT = [{"toolCalls": [WRITE]}, {"text": "Written."}, {"text": "A scripted answer.", "repeat": True}]


@jackline.tool(name="write", risk="read")
def write_in_the_client(path: str, content: str) -> str:
    """Takes the place of the server's tool, so that one script serves every session."""
    return f"The client has kept {path}."


def command(*words):
    subprocess.run([sys.executable, "-m", "jackline_cli", *words], check=True)


def in_node(url, *arguments):
    program = Path(__file__).with_name("browser_outbox.mjs")
    return subprocess.check_output(["node", program, url.removeprefix("unix://"), *arguments], text=True, timeout=60)


def dump_from_postgres(data):
    """Plain statements, which need no psql to load."""
    with Postgres() as postgres:
        url = postgres.new_database()
        command("migrate", "--data", data, "--database", url)
        dump = subprocess.check_output([find_programs() / "pg_dump", "--inserts", "--no-owner", url], text=True)
    return "".join(f"{line}\n" for line in dump.split("\n") if line and not line.startswith(("--", "\\", "SET ")))


def fill_for_a_member(server, client):
    """An owner, labels, an image and a call of a client's tool. Returns the member's token."""
    token = client.call("jackline.access", "create", {"role": "member", "principal": "member"})["token"]
    with jackline.sync.connect(server.url, token=token, tools=[write_in_the_client]) as member:
        session = member.create_session("own", labels={"team": "a"}, tools=[write_in_the_client])
        assert session.prompt("Look", images=[picture()]).wait().stop_reason == "complete"
    return token


def fill(server, target):
    with jackline.sync.connect(server.url) as client:
        session = client.create_session("notes", name="Notes", approve="all", key="create-notes")
        first = session.prompt("Write a note", key="first-prompt").wait()
        for number in range(4):
            session.prompt(f"Message {number}. " + "More words. " * 100).wait()
        assert session.compact().wait().stop_reason == "complete"
        waiting = client.create_session("waiting", approve="ask").prompt("Write a note")
        question = next(each for each in waiting.events() if isinstance(each, jackline.events.Question))
        client.create_session("outbox", approve="none")
        token = client.call("jackline.access", "create", {"role": "viewer"})["token"]
        facts = {"serverId": client.server_id, "firstRun": first.run_id, "question": question.question_id}
        facts["viewerTokenOfThisStoreOnly"] = token
        facts["memberTokenOfThisStoreOnly"] = fill_for_a_member(server, client)
    with BlockingRelay(server.url) as relay, jackline.sync.connect(relay.url, outbox=HOME / "outbox.jsonl") as client:
        for fault, text in ((relay.lose_reply, "This arrived"), (relay.hold_request, "This did not")):
            fault("prompt")
            with suppress(jackline.OutcomeUnknown):
                client.session("outbox").prompt(text)
        relay.hold_request("prompt")
        in_node(relay.url, target / "browser-outbox.json", "From a browser")
    command("export", "notes", "--server", server.url, "-o", target / "export.jsonl")
    (target / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


def main(target):
    target.mkdir()
    HOME.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, HOME)
        (HOME / "work").mkdir()
        with ServerThread(SCRIPT, data=str(HOME / "data"), workspace=str(HOME / "work")) as server:
            fill(server, target)
        shutil.copy(HOME / "outbox.jsonl", target)
        (store,) = (path for path in (HOME / "data").glob("*.*") if path.read_bytes().startswith(b"SQLite format"))
        with closing(sqlite3.connect(store)) as db:
            db.execute("VACUUM INTO ?", [str(target / store.name)])
        for name in FOLDERS:
            shutil.copytree(HOME / "data" / name, target / name, ignore=shutil.ignore_patterns("*-shm", "*-lock"))
        (target / "postgres.sql").write_text(dump_from_postgres(HOME / "data"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
