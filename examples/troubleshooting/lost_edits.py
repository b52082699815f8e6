"""The model overwrites its own edit from memory, and then reads the file in circles."""

from _stage import call, show, stage

script = [
    call("edit", path="app.ini", oldText="port = 80\n", newText="port = 80\ntimeout = 30\n"),
    call("write", path="app.ini", content="port = 8080\n"),
    call("read", path="app.ini") | {"repeat": True},
]

with stage(script) as (server, session):
    (server.workspace / "app.ini").write_text("port = 80\n")
    session.prompt("Add a timeout and change the port").wait()
    show("trace demo", server)
    show("diagnose demo", server)
    show("trace demo --step 2", server)
