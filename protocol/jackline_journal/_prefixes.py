"""Whether a command begins with words that a person has allowed.

Only a plain command has words here: one program with literal arguments. Whatever the shell would expand, redirect or
chain makes it none, so that it is put to a person.
"""

import re
import shlex

from .entries import Question, ToolCall

_PART = r"""[A-Za-z0-9_@%+=:,./-]|'[^'\0]*'|"[^"$`\\!\0]*" """.strip()
_WORD = rf"(?:{_PART})(?:{_PART}|[~^])*"  # as in HEAD~1; at a word's start, ~ is a home folder
_PLAIN = re.compile(rf"{_WORD}(?:[ \t]+{_WORD})*")
_MAX_LENGTH = 10_000


def plain_words(command: str) -> list[str] | None:
    command = command.strip(" \t\n")
    if len(command) > _MAX_LENGTH or not _PLAIN.fullmatch(command) or re.search("[=:]~", command):
        return None
    words = shlex.split(command)
    return None if "=" in words[0] else words  # an assignment can change what any program does


def words_of(tool: str, call: ToolCall | Question) -> list[str] | None:
    """None unless it is a call of `bash` with a plain command, and with no argument that could change its meaning."""
    command = call.arguments.get("command")
    is_bash = tool == "bash" and call.arguments.keys() <= {"command", "timeout", "network"}
    return plain_words(command) if is_bash and isinstance(command, str) else None


def begins_with(words: list[str] | None, prefix: str) -> bool:
    wanted = plain_words(prefix)
    return words is not None and wanted is not None and words[: len(wanted)] == wanted


def chosen(question: Question, text: str) -> str:
    """Returns the prefix that an answer allows: its text, or else the whole command. Raises `ValueError`."""
    if (words := words_of(question.tool, question)) is None:
        raise ValueError(
            "allow_prefix is for a plain bash command, with no operator, redirection, wildcard or variable; "
            "answer this question with allow, allow_session or deny"
        )
    prefix = text.strip() or question.arguments["command"].strip()
    if not begins_with(words, prefix):
        raise ValueError("the prefix must be the first words of the command that is asked about")
    return str(prefix)
