"""The task file, and reading it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from jackline_journal.entries import StopReason
from jackline_protocol._advice import did_you_mean, explain_invalid
from jackline_protocol._text import decode_saved_text
from jackline_server import Settings

from .._local.settings_file import parse_toml

_Count = Annotated[int, Meta(ge=0)]
_Text = Annotated[str, Meta(pattern=r"\S")]
_DEFAULTS = {"approve": "all", "max_turns": 30, "max_time": 600}
_SETTINGS = (
    "approve", "ask_human", "compact_at", "context_window", "max_cost", "max_output_tokens", "max_retries", "max_time",
    "max_tool_calls", "max_tool_errors", "max_tool_output_bytes", "max_total_tokens", "max_turns", "pinned",
    "stall_timeout", "thinking",
)  # fmt: skip


class TaskError(Exception):
    """The task cannot be run as it is written. The message says what to change."""


class _TaskTable(Struct, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """A mistyped key must not turn a check off."""


def _check_patterns(*patterns: str | None) -> None:
    for pattern in filter(None, patterns):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is no regular expression: {error}") from None


class Match(_TaskTable, kw_only=True):
    """Picks out tool calls."""

    tool: _Text | list[_Text]
    arguments: dict[str, str] = {}
    result: str | None = None
    failed: bool | None = None
    verified: bool | None = None

    def __post_init__(self) -> None:
        _check_patterns(self.result, *self.arguments.values())
        if not self.tool:
            raise ValueError("name at least one tool")

    @property
    def tools(self) -> list[str]:
        return [self.tool] if isinstance(self.tool, str) else self.tool


def as_match(given: str | Match) -> Match:
    return Match(tool=given) if isinstance(given, str) else given


class Guard(_TaskTable, kw_only=True):
    call: str | Match
    after: str | Match | Annotated[list[str | Match], Meta(min_length=1)]

    @property
    def evidence(self) -> list[str | Match]:
        return self.after if isinstance(self.after, list) else [self.after]


class Tally(_TaskTable, kw_only=True):
    call: str | Match
    min: _Count = 0
    max: _Count | None = None


class Trace(_TaskTable, kw_only=True):
    stop_reason: StopReason = "complete"
    order: list[str | Match] = []
    forbidden: list[str | Match] = []
    guards: list[Guard] = []
    counts: list[Tally] = []
    max_turns: _Count | None = None
    max_tool_calls: _Count | None = None
    max_failed_calls: _Count | None = None
    max_total_tokens: _Count | None = None
    max_cost: Annotated[float, Meta(ge=0)] | None = None

    def tools(self) -> set[str]:
        named = [*self.order, *self.forbidden, *(tally.call for tally in self.counts)]
        named += [each for guard in self.guards for each in (guard.call, *guard.evidence)]
        return {tool for each in named for tool in as_match(each).tools}


class ExpectedOutcome(_TaskTable, kw_only=True):
    command: _Text | None = None
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 60
    function: Annotated[str, Meta(pattern=r"^.+\.py:\w+$")] | None = None
    answer: _Text | None = None
    unchanged: list[str] = []

    def __post_init__(self) -> None:
        _check_patterns(self.answer)


class Spec(_TaskTable, kw_only=True):
    prompt: _Text
    copy: str | None = None
    files: dict[str, str] = {}
    tools: str | None = None
    replies: list[_Text] = []
    settings: dict[str, Any] = {}
    trace: Trace = field(default_factory=Trace)
    outcome: ExpectedOutcome = field(default_factory=ExpectedOutcome)
    scripts: dict[str, list[dict[str, Any]]] = {}

    def __post_init__(self) -> None:
        for name in (*self.files, *self.outcome.unchanged):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
                raise ValueError(f"{name!r} must be a relative path inside the workspace")
        for name in self.settings.keys() - _SETTINGS:
            advice = did_you_mean(name, _SETTINGS) or f"It can set {', '.join(_SETTINGS)}."
            raise ValueError(f"a task cannot set {name!r}. {advice}")
        try:
            msgspec.convert(self.settings, Settings)
        except msgspec.ValidationError as error:
            raise ValueError(f"[settings]: {explain_invalid(error, Settings)}") from None


@dataclass(frozen=True)
class Task:
    path: Path
    spec: Spec

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def settings(self) -> dict[str, Any]:
        return _DEFAULTS | self.spec.settings


def load_tasks(paths: Iterable[Path]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for path in _files(paths):
        first = tasks.setdefault(path.stem, _load(path))
        if not first.path.samefile(path):
            raise TaskError(f"{first.path} and {path} would have one name in the report; rename one")
    return list(tasks.values())


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := sorted(each for each in path.glob("*.toml") if not each.name.startswith(".")):
            yield from found
        else:
            raise TaskError(f"{path} holds no .toml file")


def _load(path: Path) -> Task:
    try:
        return Task(path, msgspec.convert(parse_toml(decode_saved_text(path.read_bytes())), Spec))
    except OSError as error:
        raise TaskError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise TaskError(f"{path}: {explain_invalid(error, Spec)}") from None
    except (ValueError, RecursionError) as error:
        raise TaskError(f"{path} is not valid TOML: {error}") from None
