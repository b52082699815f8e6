"""The program behind `list` and `search`. It reads a job as JSON, and imports none of the server, to start fast.

Paths are plain text here, because `pathlib` would take most of the time. A folder's path ends in a slash.
As in `descriptors`, no symlink is followed on the way to a file, even one that appears during the walk.
"""

import io
import itertools
import json
import os
import re
import signal
import stat
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from pathspec import GitIgnoreSpec

from jackline_checkpoints._ignore import Rules, is_ignored, with_lines

_FILE_BYTES = 64 * 1024 * 1024
_SHOWN_CHARACTERS = 300
_SNIFFED = 8192  # bytes in which a NUL marks a file as binary
_codecs: dict[bytes, str] = {}  # by byte order mark; the job brings them
_hidden: set[str] = set()  # by the sandbox; the job brings them too
_open_folder: dict[str, int] = {}
_PLACE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW | os.O_DIRECTORY


def _descriptor(folder: str) -> int:
    """Returns a descriptor of the folder, which stays open until another folder is asked for."""
    if folder not in _open_folder:
        descriptor = os.open("/", _PLACE)
        for name in filter(None, folder.split("/")):
            try:
                inner = os.open(name, _PLACE, dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = inner
        if _open_folder:
            os.close(_open_folder.popitem()[1])
        _open_folder[folder] = descriptor
    return _open_folder[folder]


def _entries(folder: str) -> list[tuple[str, bool]]:
    """Returns each name in the folder that is not hidden, and whether it is a folder's."""
    descriptor = os.open(".", os.O_RDONLY, dir_fd=_descriptor(folder))
    try:
        found = ((entry.name, entry.is_dir(follow_symlinks=False)) for entry in os.scandir(descriptor))
        return sorted(each for each in found if folder + each[0] not in _hidden)
    finally:
        os.close(descriptor)


def _text(path: str) -> TextIO | None:
    """Open a file as text. Returns None for a binary file, and for whatever is not a regular file."""
    folder, _, name = path.rpartition("/")
    if not name or path in _hidden:
        return None
    found = os.lstat(name, dir_fd=(parent := _descriptor(f"{folder}/")))
    if not stat.S_ISREG(found.st_mode):
        return None
    if found.st_size > _FILE_BYTES:
        raise OSError("too large")
    raw = io.FileIO(
        name, opener=lambda each, flags: os.open(each, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    )
    file = io.BufferedReader(raw, _SNIFFED)
    head = file.peek()
    codec = next((codec for mark, codec in _codecs.items() if head.startswith(mark)), "utf-8-sig")
    if codec == "utf-8-sig" and b"\0" in head:
        file.close()
        return None
    return io.TextIOWrapper(file, encoding=codec, errors="replace")


def _with_rules_of(folder: str, outer: Rules) -> Rules:
    with suppress(OSError, UnicodeError), _text(f"{folder}.gitignore") or io.StringIO() as file:
        return with_lines(outer, folder, file)
    return outer


def _choices(glob: str) -> list[str]:
    """Spell out braces, as in *.{py,txt}, which gitignore's patterns lack."""
    if (braces := re.search(r"\{([^{}]*,[^{}]*)\}", glob)) is None:
        return [glob]
    start, end = glob[: braces.start()], glob[braces.end() :]
    return [each for choice in braces[1].split(",") for each in _choices(start + choice + end)]


def _spec(glob: str) -> GitIgnoreSpec | None:
    return GitIgnoreSpec.from_lines(_choices(glob.removeprefix("./"))) if glob else None


class _Scanner:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._root = os.path.join(job["root"], "")
        self._start = os.path.join(job["path"], "") if os.path.isdir(job["path"]) else job["path"]
        self._glob = _spec(job["glob"])
        self._path_glob = _spec(job["pathGlob"])
        self.skipped: list[str] = []

    def has_files(self) -> bool:
        return next(self._chosen(), None) is not None

    def names(self) -> Iterator[str]:
        return (self._name(path) + "/" * path.endswith("/") for path in self._chosen())

    def matches(self, pattern: re.Pattern[str]) -> Iterator[str]:
        for path in self._chosen():
            try:
                with _text(path) or io.StringIO() as file:
                    for number, line in enumerate(file, 1):
                        if found := pattern.search(line := line.rstrip("\n")):
                            yield f"{self._name(path)}:{number}:{_around(line, found.start())}"
            except (OSError, UnicodeError):
                self.skipped.append(self._name(path))

    def _name(self, path: str) -> str:
        name = path.removeprefix(self._root).removesuffix("/") or "."
        return name if name.isprintable() else json.dumps(name)

    def _chosen(self) -> Iterator[str]:
        if not self._start.endswith("/"):
            yield self._start
            return
        for path in self._walk():
            below, is_folder = path[len(self._start) :], path.endswith("/")
            if self._path_glob is not None and (is_folder or not self._path_glob.match_file(below)):
                continue
            if self._glob is None or (not is_folder and any(map(self._glob.match_file, {below, self._name(path)}))):
                yield path

    def _walk(self) -> Iterator[str]:
        """Breadth first, so that a list that is cut short still shows the whole top. Links are not followed."""
        pending = deque([(self._start, self._outer_rules(), 1)])
        while pending:
            folder, rules, depth = pending.popleft()
            rules = _with_rules_of(folder, rules)
            try:
                entries = _entries(folder)
            except OSError:
                self.skipped.append(self._name(folder))
                continue
            listing = folder + "/".join(name for name, _ in entries)
            rules_here = [rule for rule in rules if rule.clue in listing]
            for name, is_folder in entries:
                if name != ".git" and not is_ignored(path := folder + name + "/" * is_folder, rules_here):
                    yield path
                    if is_folder and depth != self._job.get("depth"):
                        pending.append((path, rules, depth + 1))

    def _outer_rules(self) -> Rules:
        rules: Rules = []
        if self._start.startswith(folder := self._root):
            for name in self._start[len(folder) :].split("/")[:-1]:
                rules = _with_rules_of(folder, rules)
                if is_ignored(folder := f"{folder}{name}/", rules):
                    rules = []  # the caller named this ignored folder, so its contents are shown
        return rules


def _around(line: str, index: int) -> str:
    start = max(0, min(index - _SHOWN_CHARACTERS // 3, len(line) - _SHOWN_CHARACTERS))
    stop = start + _SHOWN_CHARACTERS
    return "..." * (start > 0) + line[start:stop] + "..." * (stop < len(line))


def _say(line: str) -> None:
    sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()  # the alarm ends the process without flushing


def _scanner(job: dict[str, Any]) -> _Scanner:
    """The glob's other reading is used only if it matches a file and the glob as written matches none."""
    if job["otherGlob"] != job["glob"] and not _Scanner(job).has_files():
        other = job | {"glob": job["otherGlob"]}
        with suppress(ValueError, re.error):
            if _Scanner(other).has_files():
                _say(f"[The glob as written matches nothing, so {other['glob'] or '*'} was used.]")
                return _Scanner(other)
    return _Scanner(job)


def _expression(pattern: str, flags: int) -> re.Pattern[str]:
    try:
        return re.compile(pattern, flags)
    except (re.error, OverflowError, RecursionError) as error:
        _say(f"[The pattern is not a regular expression ({error}), so it was searched for as plain text.]")
        return re.compile(re.escape(pattern), flags)


def _main() -> None:
    job = json.load(sys.stdin)
    _codecs.update({bytes.fromhex(mark): codec for mark, codec in job["codecs"].items()})
    _hidden.update(job["hidden"])
    # The kernel ends this process, whatever it is doing and whether or not the server still lives.
    for alarm in signal.SIGPROF, signal.SIGALRM:
        signal.signal(alarm, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [alarm])
    signal.setitimer(signal.ITIMER_PROF, job["seconds"])
    signal.setitimer(signal.ITIMER_REAL, job["patience"])
    os.nice(10)
    try:
        scanner = _scanner(job)
    except (ValueError, re.error) as error:
        sys.exit(f"bad glob: {error}")
    results = scanner.names()
    if "pattern" in job:
        results = scanner.matches(_expression(job["pattern"], re.IGNORECASE if job["ignoreCase"] else 0))
    count = 0
    for result in itertools.islice(results, job["limit"]):
        _say(result)
        count += 1
    if not count:
        _say("[Nothing found.]")
    elif next(results, None) is not None:
        _say(f"[Only the first {count} are shown. Narrow the path or the glob, or raise the limit.]")
    if skipped := scanner.skipped:
        _say(f"[Left out {len(skipped)}, unreadable or over {_FILE_BYTES >> 20} MiB: {', '.join(skipped[:5])}]")


if __name__ == "__main__":
    _main()
