"""One large read stays in the context, and every later turn pays for it."""

from _stage import call, show, stage

script = [
    call("read", path="build.log") | {"usage": {"input": 1500, "output": 20}},
    call("list") | {"usage": {"input": 9500, "cacheRead": 1500, "output": 20}},
    call("read", path="build.log", limit=1) | {"usage": {"input": 9600, "cacheRead": 9500, "output": 20}},
    {"text": "Only warnings.", "usage": {"input": 9700, "cacheRead": 9600, "output": 20}},
]

with stage(script) as (server, session):
    (server.workspace / "build.log").write_text("warning: this variable is never used anywhere\n" * 600)
    session.prompt("Why did the build fail?").wait()
    show("trace demo --cost", server)
