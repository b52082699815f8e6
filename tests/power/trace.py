"""Recording a program's system calls with strace, and reading them as the history of one folder."""

import os
import re
import stat
import subprocess
from pathlib import Path

from .disk import Disk, Name, Node, Resize, SetMode, Write

_CALLS = """open openat write pwrite64 lseek ftruncate fsync fdatasync mkdir mkdirat rename renameat renameat2
    link linkat symlink symlinkat unlink unlinkat rmdir chmod fchmod fchmodat""".split()  # noqa: SIM905
# A trace does not show the bytes that these copy. They are made to fail, and Python then copies with plain writes.
_KERNEL_COPIES = "sendfile,copy_file_range"
_UMASK = 0o022
_HEX = re.compile(r'[<"]((?:\\x..)*)[>"]')
_ENDED = re.compile(r"(\w+)\((.*)\) += (\d\S*)$")


def record(command, trace, **options):
    """Run a command and all that it starts. Strings are in hex, and each descriptor has its path."""
    calls = ",".join(f"?{call}" for call in _CALLS)  # not every processor has them all
    flags = ["-f", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", str(2**26), "-e", "signal=none"]
    flags += ["-e", f"trace={calls},{_KERNEL_COPIES}", "-e", f"inject={_KERNEL_COPIES}:error=ENOSYS"]
    subprocess.run(["strace", *flags, "-o", trace, *command], check=True, umask=_UMASK, **options)


def snapshot(path):
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return Node(stat.S_IMODE(mode), {child.name: snapshot(child) for child in path.iterdir()})
    return Node(stat.S_IMODE(mode), os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes())


def _calls(trace):
    """Yields the calls that succeeded, as they ended, with the numbers of the lines at which they began and ended."""
    unfinished = {}
    with trace.open() as lines:
        for number, line in enumerate(lines):
            thread, text = line.rstrip().split(None, 1)
            began = number
            if text.endswith(" <unfinished ...>"):
                unfinished[thread] = number, text.removesuffix(" <unfinished ...>")
                continue
            if text.startswith("<... "):
                began, start = unfinished.pop(thread)
                text = start + text.partition(" resumed>")[2]
            if call := _ENDED.match(text):
                yield call[1], call[2].split(", "), call[3], began, number


def _bytes(argument):
    return bytes.fromhex(_HEX.search(argument)[1].replace("\\x", ""))


def _path(*arguments):
    """From a string, a descriptor, or a folder's descriptor and a string."""
    return Path(*(os.fsdecode(_bytes(each)) for each in arguments if _HEX.search(each)))


class History:
    """`disk` has what happened in `folder`, and `notes` has each write to the file `notebook`, with its time.

    Syncs of paths that match the pattern `unsynced` are left out, as if the program had not made them.
    """

    def __init__(self, trace, folder, first_state, notebook, unsynced=None):
        self.disk, self.notes = Disk(first_state), []
        self._folder, self._notebook, self._unsynced = folder, notebook, unsynced
        self._positions = {}  # of each file's latest writer: its descriptor, and its offset unless it appends
        for name, arguments, result, self._began, self._time in _calls(trace):
            self._take(name, arguments, result)

    def _take(self, name, arguments, result):
        match name, arguments:
            case ("open", [_, flags, *mode]) | ("openat", [_, _, flags, *mode]):
                if "O_WRONLY" in flags or "O_RDWR" in flags or "O_CREAT" in flags:
                    self._open(result, flags, mode)
            case "write", [file, data, _] if _path(file) == self._notebook:
                self.notes.append((self._time, _bytes(data)))
            case "write", [file, data, _] if node := self._find(_path(file)):
                self._write(node, _bytes(data)[: int(result)])
            case "pwrite64", [file, data, _, offset] if node := self._find(_path(file)):
                self._change(Write(node, int(offset), _bytes(data)[: int(result)]))
            case "lseek", [file, _, _] if writer := self._positions.get(node := self._find(_path(file))):
                if writer[0] == file and writer[1] is not None:
                    self._positions[node] = file, int(result)
            case "ftruncate", [file, size] if node := self._find(_path(file)):
                self._change(Resize(node, int(size)))
            case "fsync" | "fdatasync", [file] if node := self._find(_path(file)):
                if not (self._unsynced and re.search(self._unsynced, str(_path(file).relative_to(self._folder)))):
                    self.disk.sync(node, self._began, self._time)
            case "chmod" | "fchmod" | "fchmodat", [*place, mode] if node := self._find(_path(*place)):
                self._change(SetMode(node, int(mode, 8) & 0o7777))
            case "mkdir" | "mkdirat", [*place, mode]:
                self._name(_path(*place), Node(int(mode, 8) & ~_UMASK, {}))
            case "symlink" | "symlinkat", [text, *place]:
                self._name(_path(*place), Node(0o777, os.fsdecode(_bytes(text))))
            case ("unlink" | "rmdir", [*place]) | ("unlinkat", [*place, _]):
                self._name(_path(*place), None)
            case "link" | "linkat" | "rename" | "renameat" | "renameat2", _:
                half = 2 if "at" in name else 1
                old, new = _path(*arguments[:half]), _path(*arguments[half : 2 * half])
                moved_from = (self._find(old.parent), old.name) if "rename" in name else None
                self._name(new, self._find(old), moved_from)

    def _find(self, path):
        inside = path.is_relative_to(self._folder)
        return self.disk.now.find(path.relative_to(self._folder).parts) if inside else None

    def _change(self, change):
        self.disk.change(change, self._time)

    def _name(self, path, target, old=None):
        if folder := self._find(path.parent):
            self._change(Name(folder, path.name, target, old))

    def _open(self, file, flags, mode):
        if self._find(path := _path(file)) is None and "O_CREAT" in flags:
            self._name(path, Node(int(mode[0], 8) & 0o7777 & ~_UMASK, b""))
        if node := self._find(path):
            self._positions[node] = file, None if "O_APPEND" in flags else 0
            if "O_TRUNC" in flags:
                self._change(Resize(node, 0))

    def _write(self, node, data):
        file, offset = self._positions[node]
        self._change(Write(node, len(self.disk.now[node].content) if offset is None else offset, data))
        self._positions[node] = file, None if offset is None else offset + len(data)
