"""A backup is taken in mid-run. The run then writes a file, of which the restored history knows nothing."""

from tempfile import TemporaryDirectory

from _stage import call, show, stage

from jackline.events import Question
from jackline_testing import ServerThread

script = [call("write", path="report.txt", content="final\n"), {"text": "Written."}]

with TemporaryDirectory() as folder, stage(script, approve="ask", data=f"{folder}/data") as (server, session):
    run = session.prompt("Write the report")
    question = next(event for event in run.events() if isinstance(event, Question))
    show(f"backup {folder}/backup --data {folder}/data")
    session.answer(question.question_id, "allow")
    run.wait()
    with ServerThread(script, data=f"{folder}/backup", workspace=str(server.workspace)) as restored:
        show("trace demo", restored)
        show("diagnose demo", restored)
    print("Yet the workspace has:", *(path.name for path in server.workspace.iterdir()))
