"""Telling the model how the sandbox may have blocked a command, from the errors that the command printed. No I/O."""

import re
from pathlib import Path

from .confinement import Confinement, Reach, Rules

_NO_NETWORK = re.compile(
    r"network is unreachable|could not resolve|name resolution|name or service not known|connection refused"
    r"|(couldn't|failed to) connect|no such host|dial (tcp|udp)|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"read-only file system|EROFS|device or resource busy|EBUSY", re.IGNORECASE)
_NO_ROOM = re.compile(
    r"fork: |resource temporarily unavailable|can't start new thread"
    r"|cannot allocate|out of memory|MemoryError|bad_alloc",
    re.IGNORECASE,
)
_MISSING = re.compile(r"no such file|permission denied|not found|cannot execute|not a git repository", re.IGNORECASE)
_ABSOLUTE = re.compile(r"(?<![\w./:~-])/[\w.@+-]+(?:/[\w.@+-]+)*")
_ALWAYS_THERE = ("/dev/shm", "/tmp", "/dev", "/proc")


def reasons(printed: str, confinement: Confinement, rules: Rules, *, had_network: bool, failed: bool) -> list[str]:
    """`printed` is the end of the output. A pipeline can hide a failure, so the plainest signs count without one."""
    found = []
    if failed and printed.startswith("bwrap: "):
        return ["It could not be set up, so the command was not run."]
    if not had_network and _NO_NETWORK.search(printed):
        advice = "run it again with network: true, which asks the user"
        found.append(
            "This command had no network, and a localhost of its own. If it needs the network, "
            f"{advice if confinement.may_ask_for_network else 'tell the user: this session cannot have it'}."
        )
    if _READ_ONLY.search(printed):
        places = ", ".join(map(str, (confinement.workspace, *confinement.writable)))
        found.append(
            f"Commands can write only in {places} and /tmp. Even there, git's hooks and settings and the server's own "
            "files cannot be changed, moved or removed. Tell the user if that is needed."
        )
    if failed and _NO_ROOM.search(printed):
        found.append(
            f"Commands are limited to {confinement.max_processes:,} processes and threads, "
            f"and {confinement.max_memory_bytes >> 20:,} MiB of memory."
        )
    if failed and (lines := list(filter(_MISSING.search, printed.splitlines()))):
        if unseen := [name for line in lines for name in _ABSOLUTE.findall(line) if _is_unseen(Path(name), rules)]:
            found.append(f"{unseen[0][:200]} is outside what commands can see, whether or not it exists.")
        elif any(re.search("command not found|cannot execute|bad interpreter", line) for line in lines):
            found.append("Commands see only the system's programs and the workspace's, and none in a home folder.")
    return found


def _is_unseen(path: Path, rules: Rules) -> bool:
    if rules.access(path) is not Reach.NONE:
        return False
    own = next((Path(each) for each in _ALWAYS_THERE if path.is_relative_to(each)), None)
    # In a folder of the sandbox's own, only the way to a mount stands for anything outside.
    return own is None or any(
        own in mount.parents and mount.is_relative_to(Path(*path.parts[: len(own.parts) + 1])) for mount in rules
    )
