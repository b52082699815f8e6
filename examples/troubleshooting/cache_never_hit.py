"""A build number in AGENTS.md changes the system prompt before every run."""

from _stage import show, stage

with stage([{"text": "Fine.", "usage": {"input": 6000, "output": 5}, "repeat": True}]) as (server, session):
    for build in (101, 102, 103):
        (server.workspace / "AGENTS.md").write_text(f"Last build: {build}\n")
        session.prompt("How is the build?").wait()
    show("trace demo --cost", server)
