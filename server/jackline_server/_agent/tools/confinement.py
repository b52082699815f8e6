"""What a session's commands and file tools may reach while the sandbox is on.

The boundary is a set of rules, each for a path and all below it, and the nearest rule decides. So the data folder can
be hidden inside a readable folder, with one workspace inside it writable. Commands get the rules as mounts, and file
tools ask the same rules about each path.
"""

import itertools
import os
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from msgspec import Struct

from jackline_journal.entries import SandboxLevel

from .git_files import GitFiles
from .paths import real

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SYSTEM_FOLDERS = tuple(Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"))
# Not all of /etc: a command of a server that runs as root owns the passwords and keys there.
_SYSTEM_SETTINGS = (
    "alternatives", "ld.so.cache", "localtime", "os-release", "mime.types", "protocols", "services", "fonts",
    "java*", "ssl/openssl.cnf", "crypto-policies",
)  # fmt: skip
_NETWORK_SETTINGS = (
    "hosts", "resolv.conf", "nsswitch.conf", "ssl/certs", "ssl/cert.pem", "ca-certificates", "pki/ca-trust",
    "pki/tls/certs", "pki/tls/cert.pem",
)  # fmt: skip


class Reach(Enum):
    NONE = "none"
    READ = "read"
    WRITE = "write"


class Rules(dict[Path, Reach]):
    def access(self, path: Path) -> Reach:
        return next((self[each] for each in itertools.chain([path], path.parents) if each in self), Reach.NONE)

    def is_writable(self, path: Path) -> bool:
        return self.access(path) is Reach.WRITE

    def keep_read_only(self, paths: Iterable[Path]) -> None:
        for path in sorted(paths):
            if self.is_writable(path):
                self[path] = Reach.READ


class Confinement(Struct, frozen=True, kw_only=True):
    """One session's. Its paths are real ones. The methods that return rules block."""

    bubblewrap: str  # the program
    workspace: Path
    temporary: Path  # the session's own folder, which its commands have as /tmp
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    programs: tuple[Path, ...] = ()  # what the server itself runs or imports, which must not be changed
    network: bool = False  # every command has it
    may_ask_for_network: bool = True  # if not, a command that wants the network is refused, and nobody is asked
    max_processes: int = 512
    max_memory_bytes: int = 4 * 2**30

    def level(self, *, wants_network: bool) -> SandboxLevel:
        return "network" if self.network or wants_network else "no_network"

    def reading_rules(self, system: Iterable[Path] = ()) -> Rules:
        """What can be seen. These rules still let git's files be written; `writing_rules` adds those guards."""
        rules = dict.fromkeys(system, Reach.READ)
        writable = (self.workspace, *self.writable)
        rules |= {path: Reach.READ for path in self.readable if not any(map(path.is_relative_to, writable))}
        rules |= dict.fromkeys(writable, Reach.WRITE)
        # Resolved again, since a key is often renewed by pointing a symlink at another file.
        return Rules(rules | dict.fromkeys((*self.hidden, *map(real, self.hidden)), Reach.NONE))

    def writing_rules(self, system: Iterable[Path] = ()) -> tuple[Rules, GitFiles]:
        rules = self.reading_rules(system)
        rules.keep_read_only(self.programs)
        git = GitFiles(filter(rules.is_writable, (self.workspace, *self.writable)), rules.is_writable)
        rules.keep_read_only(git.folders | git.files)
        return rules, git


def system_paths(*, network: bool) -> list[Path]:
    """Returns the system's programs and libraries, and the settings that they need. Blocks."""
    names = _SYSTEM_SETTINGS + _NETWORK_SETTINGS * network
    settings = (path for name in names for path in (Path("/etc").glob(name) if "*" in name else [Path("/etc", name)]))
    return list(filter(os.path.exists, (*SYSTEM_FOLDERS, *settings)))
