import json
import os
import stat
import subprocess

import trio

from jackline_server._agent.models.script import ScriptProvider
from tests.agent.helpers import agent

WAIT_FOR_GO = "until [ -e {0}/go ]; do sleep .01; done"


class Obedient(ScriptProvider):
    """A scripted model whose script is the prompt: a JSON list of tool calls, which it makes in one answer."""

    def __init__(self):
        super().__init__([{"text": "Done."}])
        self.requests = []

    async def stream(self, body, reply):
        request = json.loads(body)
        self.requests.append(request)
        last = request["messages"][-1]
        calls = [] if "call_id" in last else json.loads(last["text"])
        turn = {"toolCalls": calls} if calls else {"text": "Done."}
        await ScriptProvider([turn | {"repeat": True}]).stream(body, reply)


def serving(work, **options):
    return agent(work.parent, [{"text": "Only a name: the fixture `work` gives the model."}], **options)


def bash(command, **more):
    return {"name": "bash", "arguments": {"command": command, **more}}


def write(path, content):
    return {"name": "write", "arguments": {"path": path, "content": content}}


def read(path):
    return {"name": "read", "arguments": {"path": path}}


async def start(session, *calls):
    return await session.prompt(json.dumps([bash(call) if isinstance(call, str) else call for call in calls]))


async def ran(session, *calls):
    """A run that has made these calls. Text stands for a command."""
    run = await start(session, *calls)
    assert (result := await run.wait()).stop_reason == "complete", result
    return run


async def kinds(run):
    return {change.path: change.kind for change in await run.changes()}


async def eventually(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.005)


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def picture(folder):
    """Every path below a folder, with its type, its mode, and its bytes or target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = stat.filemode(mode), content
    return found


def git(folder, *arguments, input=None):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, input=input, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stored_bytes(work):
    return sum(file.stat().st_size for file in (work.parent / "data/checkpoints").glob("*"))
