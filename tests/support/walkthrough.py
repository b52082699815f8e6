"""Follows a tutorial as its reader would, in one shell."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

TUTORIALS = Path(__file__).parents[2] / "docs/tutorials"
_DONE = "-- the block has ended --"
# A file is a block after "Save this as `NAME`". What a block of commands prints is the `text` block after it.
_BLOCKS = re.compile(
    r"Save this as `(?P<name>[^`]+)`.*?```\w+\n(?P<content>.*?)```"
    r"|```sh\n(?P<commands>.*?)```(?:\n\n```text\n(?P<shown>.*?)```)?",
    re.DOTALL,
)


class Reader:
    def __init__(self, page, shell):
        self._steps = dict(re.findall(r"^## (\d+)\. (.*?)(?=^## )", page, re.DOTALL | re.MULTILINE))
        self._shell = shell

    def follow(self, *numbers):
        """Does those steps, or all that are left, and returns what the last commands printed."""
        printed = ""
        for number in map(str, numbers or list(self._steps)):
            for block in _BLOCKS.finditer(self._steps.pop(number)):
                printed = self._do(block)
        return printed

    def blocks_of(self, number):
        """Does one block of a step each time it is advanced."""
        return map(self._do, _BLOCKS.finditer(self._steps.pop(str(number))))

    def _do(self, block):
        if block["name"]:
            return Path(self._run("pwd").strip(), block["name"]).write_text(block["content"])
        printed, shown = self._run(block["commands"]), block["shown"] or ""
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed), f"{block[0]}\nprinted:\n{printed}"
        return printed

    def _run(self, commands):
        print(f"{{ {commands}\n}} </dev/null; echo {_DONE}", file=self._shell.stdin, flush=True)
        return "".join(iter(lambda: next(self._shell.stdout), f"{_DONE}\n"))


@contextmanager
def reading(name, folder, ports=()):
    """`ports` pairs each port of the page with a free one."""
    page = (TUTORIALS / name).read_text(encoding="utf-8")
    for written, free in ports:
        page = re.sub(rf"\b{written}\b", str(free), page)
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(folder), "PYTHONUTF8": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["bash"], cwd=folder, env=env, start_new_session=True, **pipes) as shell:
        try:
            yield Reader(page, shell)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
