"""The coding agent's tutorial, typed into a terminal from top to bottom. The model is scripted."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from tests.test_pages import ROOT, tokens

MENU = re.compile(r"^(.*\? \[.*: )(\w)$", re.MULTILINE)  # a question, and the letter that the reader types


def steps():
    """Each block of commands, and the output that the page shows for it."""
    blocks = [token for token in tokens(ROOT / "docs/tutorials/coding-agent.md") if token.type == "fence"]
    for block, after in zip_longest(blocks, blocks[1:]):
        if block.info == "sh":
            yield block.content, after.content if after and after.info == "text" else None


def type_in(user, commands, answers):
    """Runs the commands in a shell that goes on from the last one's folder and variables."""
    script = f'. ~/shell\n{commands}{{ export -p; printf "cd %q" "$PWD"; }} > ~/shell'
    env = user.env | {"NO_COLOR": "1", "PATH": f"{Path(sys.executable).parent}:{user.env['PATH']}"}
    ours, theirs = pty.openpty()
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen(["bash", "-ec", script], env=env, cwd=user.project, **terminal)
    os.close(theirs)
    seen = b""
    try:
        with suppress(OSError):  # how Linux reports that the other side has closed
            while data := os.read(ours, 65536):
                seen += data
                if answers and answers[0][0].encode() in seen:
                    os.write(ours, f"{answers.pop(0)[1]}\n".encode())
        assert shell.wait() == 0, (commands, seen)
    finally:
        os.close(ours)
        shell.kill()
        shell.wait()
    return seen.decode().replace("\r\n", "\n")


def test_the_tutorial_shows_what_happens(user):
    (user.home / "shell").touch()
    screen = ""
    for commands, shown in steps():
        if "PID" in commands:
            commands = commands.replace("PID", re.search(r"pid (\d+)", screen)[1])
        output = type_in(user, commands, MENU.findall(shown or ""))
        if shown:
            pattern = ".*".join(map(re.escape, re.split(r"…\n?", shown)))
            assert re.fullmatch(pattern, output, re.DOTALL), output
        screen += output
    assert (user.project / "greeter/CHANGES").read_text() == "Fixed a typo\n"
    assert not user.processes()
