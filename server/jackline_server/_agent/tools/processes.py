"""Starting and marking the server's processes, which `reaper` ends.

Every process that the server starts has a mark in its environment, which its descendants inherit. The mark names the
server and the call, agent or MCP server that the process works for. Ending goes by marks, and never by remembered
process ids, so it reaches daemons that left their parent and the processes of a server that has died, and it cannot
hit a stranger that was given a reused id. A process that dropped its environment is found through its parent, or
through the leader of its session.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, NamedTuple

import trio

from .census import MARK_VARIABLE
from .reaper import adopt

_VENDORS = (
    "ANTHROPIC|AWS_BEARER|AZURE_OPENAI|CEREBRAS|CLAUDE|COHERE|DEEPSEEK|FIREWORKS|GEMINI|GROQ|HF|HUGGING_?FACE"
    "|MISTRAL|OLLAMA|OPENAI|OPENROUTER|PERPLEXITY|REPLICATE|TOGETHER|XAI"
)
_SECRET_NAME = re.compile(
    rf"JACKLINE_.*|OTEL_.*_HEADERS|(.*_)?API_KEY|({_VENDORS})_(.*_)?(KEY|TOKEN|SECRET|HEADERS)(_.*)?"
    r"|(.*_)?(DATABASE|DB)_(URL|URI|DSN)|PG(PASSWORD|PASSFILE|SSLPASSWORD)|POSTGRES_PASSWORD",
    re.IGNORECASE,
)
_DATABASE_URL = re.compile(r"postgres(ql)?(\+\w+)?://")

# Programs must not wait for a key: nobody is there to press one.
_UNATTENDED = {
    # `true` accepts the text as it is. Git's own variables are set because they outrank its configuration.
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "HGEDITOR", "JJ_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # empty also turns off core.askPass
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
}
# A program's own choice would outrank the above, and gpg would ask on the server's terminal.
_ATTENDED_NAME = re.compile(r"(.*_|CVS|HG)(EDITOR|PAGER|ASKPASS)|GPG_TTY")

_ORDINARY = re.compile(r"HOME|PATH|PWD|USER|LOGNAME|SHELL|LANG|TZ|TMPDIR|LC_.*|XDG_.*")
_withheld: set[str] = set()  # shared by every server in this process, as the environment is


def withhold(names: Iterable[str]) -> None:
    """Keep these variables from commands, since they hold the secrets of another program such as an MCP server."""
    _withheld.update(name for name in names if not _ORDINARY.fullmatch(name))


def unattended(environment: dict[str, str]) -> dict[str, str]:
    """Returns `environment`, changed so that programs open no editor or pager and ask for no password."""
    return {name: value for name, value in environment.items() if not _ATTENDED_NAME.fullmatch(name)} | _UNATTENDED


def ordinary(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns only those that say who and where the user is, such as HOME and PATH."""
    return {name: value for name, value in variables.items() if _ORDINARY.fullmatch(name)}


def vendor_variables() -> dict[str, str]:
    """Returns the server's keys and addresses for models."""
    return {name: value for name, value in os.environ.items() if re.match(f"({_VENDORS})_", name)}


class Environment(NamedTuple):
    """What a run's processes start from."""

    variables: Mapping[str, str]
    is_lent: bool = False  # by the run's caller
    is_lost: bool = False  # the caller lent others, which the server no longer has


async def servers_environment() -> Environment:
    return Environment(os.environ)


def command_environment(variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Returns the environment that commands get: these variables, less the secrets of models and servers."""
    harmless = {
        name: value
        for name, value in variables.items()
        if name not in _withheld and not _SECRET_NAME.fullmatch(name) and not _DATABASE_URL.match(value)
    }
    return unattended(harmless)


class Program(NamedTuple):
    """A process to start. It leads a group of its own, so the signals of the server's terminal do not reach it."""

    command: Sequence[str]
    cwd: Path | str | None
    env: dict[str, str]

    @classmethod
    def marked(cls, command: Sequence[str], cwd: Path | str | None, env: dict[str, str], mark: str) -> "Program":
        return cls(command, cwd, env | {MARK_VARIABLE: mark})

    async def start(self, **streams: Any) -> trio.Process:
        """Returns the running process, which the caller ends with `end_marked`. Raises `OSError`."""
        process = await trio.lowlevel.open_process(**self._asdict(), **streams, start_new_session=True)
        adopt(process, self.env[MARK_VARIABLE])
        return process

    async def run(self, stdin: bytes) -> CompletedProcess[bytes]:
        """Run a program that has no children to its end, and return its output. Cancelling this ends the program."""
        # A group, not a session: Linux shares the processor evenly among sessions, however nice their processes are.
        options: dict[str, Any] = {"capture_stdout": True, "capture_stderr": True, "process_group": 0}
        return await trio.run_process(**self._asdict(), **options, stdin=stdin, check=False)
