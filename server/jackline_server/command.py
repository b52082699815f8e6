"""The `jackline` command's side of the server: all that the command needs of the server's insides.

This is not for programs. It ships in lockstep with the command, and any release may change it. What only one
subcommand needs is imported when it is called, so that `serve` does not wait for it.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jackline_journal._words import ASK_HUMAN
from jackline_protocol._extras import explain_import
from jackline_protocol._functions import FunctionTool

from ._agent import ScriptProvider, builtin_tools, command_environment
from ._doctor import Check, Description, describe
from ._hosting import OWNER, PendingChange
from ._network import make_room_for
from ._server import Server
from ._settings import Settings, data_folder
from ._store import StoreError
from ._store.writes import Transaction
from ._telemetry import log_fields

if TYPE_CHECKING:
    from jackline_journal._recording import Take

    from ._agent.replay.requests import Compacted, Rebuilder, RequestPart, SentRequest

__all__ = [
    "Check", "CommandServer", "Compacted", "Description", "ReplayServer", "RequestPart", "SentRequest", "StoreError",
    "back_up", "check_script", "command_environment", "describe", "log_fields", "migrate", "request_rebuilder",
    "service_calls", "tool_names",
]  # fmt: skip


class CommandServer(Server):
    """The server of `jackline serve`. Its methods need it to have started.

    `sources` says where each setting came from, for the doctor. Making one raises the process's limit on open files.
    """

    def __init__(self, settings: Settings, sources: dict[str, str]) -> None:
        make_room_for(settings.max_connections)
        super().__init__(settings)
        self._assembly.sources = sources

    def consoles(self) -> list[str]:
        return self._serving.entrances.consoles()

    def needs_token(self) -> bool:
        return bool(self._serving.entrances.addresses) and not self._serving.built.host.tokens.valid()

    async def make_owners_token(self) -> str:
        built, change = self._serving.built, PendingChange()
        _, token = built.host.tokens.create(change, OWNER.role, OWNER.principal)
        await built.store.commit(Transaction(change.writes))
        return token


class ReplayServer(Server):
    """The server of `jackline replay`, whose tools and model are replaced for each take of a recording."""

    def play_tools(self, take: "Take", *, live: bool, allow_new: bool, moved: tuple[str, str]) -> None:
        """Answer calls with the take's results. `RecordedTools` explains the options."""
        from ._agent.replay.recorded import RecordedTools

        runtime = self._assembly.runtime
        runtime.toolbox = RecordedTools(
            take, live=live, allow_new=allow_new, moved=moved, confined=runtime.sandbox is not None
        )

    def play_model(self, take: "Take", answers: int) -> None:
        """Give the take's answers, in a session that holds `answers` of them already."""
        from ._agent.replay.recorded import RecordedModel

        self._assembly.runtime.models.own_provider = RecordedModel(take, answers)


def request_rebuilder(*, turn: int | None, attempt: int | None, compaction: int | None) -> "Rebuilder":
    """Returns a fold that finds, in a journal, what the model was sent at that turn or after that compaction."""
    from ._agent.replay.requests import Rebuilder

    return Rebuilder(turn=turn, attempt=attempt, compaction=compaction)


def back_up(settings: Settings, target: Path) -> tuple[Path, int]:
    """Copy the SQLite store. Returns its folder and the number of sessions, or raises `StoreError`."""
    from ._store import backup

    source = data_folder(settings)
    return source, backup.back_up(source, target)


def migrate(settings: Settings, database: str) -> tuple[Path, str, int, int]:
    """Move the SQLite store into PostgreSQL, or raise `StoreError`.

    Returns the store's folder, the server's id, and the numbers of sessions and of receipts.
    """
    try:
        from ._store.move import move
    except ImportError as error:
        raise StoreError(explain_import(error, "PostgreSQL", "postgres")) from None
    source = data_folder(settings)
    return source, *move(source, database)


def service_calls() -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns a JSON Schema for each call of the built-in services, and the types that those refer to.

    The types are named SERVICE.MEMBER.args and SERVICE.MEMBER.result.
    """
    from . import _schema

    return _schema.service_calls()


def tool_names(own: Iterable[FunctionTool]) -> set[str]:
    """Returns the names that a model can call on a server that is given these tools."""
    return {ASK_HUMAN, *(tool.name for tool in builtin_tools()), *(tool.name for tool in own)}


def check_script(turns: list[dict[str, Any]]) -> None:
    """Raises `ValueError` if the scripted model cannot play these turns."""
    ScriptProvider(turns)
