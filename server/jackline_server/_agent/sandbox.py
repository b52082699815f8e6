"""The server's sandbox: whether it can work here, and each session's `Confinement`."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._store.backup import COMMANDS_TMP
from .mcp.config import ServerConfig
from .settings import AgentSettings, invalid, private_paths, real_folder
from .tools.bubblewrap import find_bubblewrap, try_out
from .tools.confinement import SYSTEM_FOLDERS, SYSTEM_PATH, Confinement
from .tools.paths import real

_SYSTEM_PROGRAMS = (*SYSTEM_FOLDERS, *map(Path, SYSTEM_PATH.split(":")))
_OWN_IMPORTS = "the server imports Python modules from it. Install the server elsewhere, or start it with python -P"


def is_wanted(settings: AgentSettings) -> bool:
    """Raises `ValueError` if the settings contradict each other."""
    if settings.approve == "auto" and settings.sandbox == "off":
        raise ValueError("approve auto needs the sandbox, and sandbox is off; remove one of the two settings")
    return settings.sandbox == "on" or settings.approve == "auto"


def working_bubblewrap() -> str:
    """Returns the program, once it has confined a command. Blocks. A `ValueError` says how to mend it."""
    program = find_bubblewrap()
    with tempfile.TemporaryDirectory(prefix="jackline-") as name:
        (workspace := real(Path(name, "work"))).mkdir()
        try_out(Confinement(bubblewrap=program, workspace=workspace, temporary=workspace.with_name("tmp")))
    return program


class Sandbox:
    """Making one blocks, and raises `ValueError` if it cannot work. `private` names the server's own files."""

    def __init__(self, settings: AgentSettings, private: Sequence[str | Path], mcp: Sequence[ServerConfig]) -> None:
        try:
            self._bubblewrap = working_bubblewrap()
        except ValueError as error:
            raise ValueError(f"the sandbox cannot work: {error}") from None
        self._private = private_paths(settings, private)
        self._home = real(Path(os.path.expanduser("~")))
        self._programs = dict(_programs(mcp))
        names = ", ".join(server.name for server in mcp)
        self.warning = f"The sandbox does not confine MCP servers: {names}." if mcp else None
        # Resolved once: a command may later put a symlink where one of these was.
        self._folders = {name: real_folder(name) for name in (*settings.sandbox_read, *settings.sandbox_write)}
        for name, folder in self._folders.items():
            if any(map(folder.is_relative_to, self._private)):
                raise ValueError(f"{name} is among the server's own files, so the sandbox cannot be widened to it")
            if name in settings.sandbox_write and (fault := self._why_not_writable(folder)):
                raise ValueError(f"sandbox_write cannot be {name}: {fault}")
        workspaces = [real_folder(name) for name in (settings.workspace, *settings.allow_workspace) if name]
        self._among_the_systems = tuple(filter(_only_lies_among_the_systems, (self._home, *workspaces)))

    def confinement(self, settings: AgentSettings, session_folder: Path, *, may_ask_for_network: bool) -> Confinement:
        """For the settings in force in a session, whose workspace has passed `check`. They may leave out some of the
        server's folders. The workspace is taken as it was stored, so one that has become a symlink cannot be used.
        """
        workspace = Path(settings.workspace or "")
        readable = tuple(self._folders[name] for name in settings.sandbox_read)
        writable = tuple(self._folders[name] for name in settings.sandbox_write)
        shown = (workspace, *readable, *writable)
        others = (folder for folder in self._among_the_systems if not any(map(folder.is_relative_to, shown)))
        return Confinement(
            bubblewrap=self._bubblewrap,
            workspace=workspace,
            temporary=real(session_folder) / COMMANDS_TMP,
            readable=readable,
            writable=writable,
            hidden=(*self._private, *others),
            programs=tuple(self._programs),
            network=settings.sandbox_network,
            may_ask_for_network=may_ask_for_network,
            max_processes=settings.sandbox_max_processes,
            max_memory_bytes=settings.sandbox_max_memory_bytes,
        )

    def check(self, workspace: Path) -> None:
        """Raises `ServiceError` unless commands can be confined to this real path."""
        if fault := self._why_not_writable(workspace):
            raise invalid(f"the sandbox cannot have {workspace} as a workspace: {fault}")

    def _why_not_writable(self, folder: Path) -> str | None:
        if self._home.is_relative_to(folder):
            return "it holds the user's home, with its keys and start-up files. Use a project's own folder"
        if folder in self._private:
            return "it holds the server's own files. Use another folder"
        for place, why in self._programs.items():
            # A folder inside one that Python searches matters only if it is in a package that is imported.
            package = folder.relative_to(place).parts[0] if place in folder.parents else None
            if folder == place or (why is _OWN_IMPORTS and package in sys.modules):
                return why
        return None


def _programs(mcp: Sequence[ServerConfig]) -> Iterator[tuple[Path, str]]:
    """Yields each place from which the server runs code outside the sandbox, and why no command may write there."""
    for folder in _SYSTEM_PROGRAMS:
        yield real(folder), "it holds the system's programs. Use another folder"
    for name in (sys.prefix, sys.base_prefix):
        yield real(Path(name)), "it holds the server's Python. Use another folder"
    for name in (*sys.path, str(Path(__file__).parents[2])):
        yield real(Path(name)), _OWN_IMPORTS
    for server in mcp:
        if server.command and server.cwd is not None:
            why = f"the MCP server {server.name!r} runs from it, outside the sandbox. Give that server another cwd"
            searched = server.env.get("PATH", os.environ.get("PATH", "")).split(":")
            files = (server.cwd / word for word in server.command if os.path.isfile(server.cwd / word))
            for path in (server.cwd, *(server.cwd / folder for folder in searched), *files):
                yield real(path), why


def _only_lies_among_the_systems(folder: Path) -> bool:
    """As /usr/src/app does. Some system users have a folder of programs as their home, which must stay in sight."""
    holds_programs = any(real(each).is_relative_to(folder) for each in _SYSTEM_PROGRAMS)
    return any(map(folder.is_relative_to, SYSTEM_FOLDERS)) and not holds_programs
