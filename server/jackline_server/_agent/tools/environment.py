"""The environment that commands get: the server's, less its secrets."""

import os
import re
from collections.abc import Iterable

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

# Nobody is there to press a key.
_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb"}

_ORDINARY = re.compile(r"HOME|PATH|PWD|USER|LOGNAME|SHELL|LANG|TZ|TMPDIR|LC_.*|XDG_.*")
_withheld: set[str] = set()  # of the process, as its environment is


def withhold(names: Iterable[str]) -> None:
    """These variables hold another program's secrets."""
    _withheld.update(name for name in names if not _ORDINARY.fullmatch(name))


def command_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _withheld and not _SECRET_NAME.fullmatch(name) and not _DATABASE_URL.match(value)
    } | _UNATTENDED
