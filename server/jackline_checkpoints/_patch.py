"""A file's change as a patch that `git apply` takes. No I/O.

Content that is not UTF-8 text goes in git's binary form, so a patch is always valid text.
"""

import base64
import hashlib
import io
import os
import re
import stat
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from .alignment import Alignment

_CONTEXT = 3
_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # a binary line begins with its number of bytes
_NEEDS_QUOTING = re.compile(rb'[^ -~]|["\\]')


class Version(NamedTuple):
    mode: int
    data: bytes

    @property
    def git_mode(self) -> str:
        return "120000" if stat.S_ISLNK(self.mode) else "100755" if self.mode & stat.S_IXUSR else "100644"


def patch(path: str, old: Version | None, new: Version | None) -> str:
    """It is empty if git sees no change, as when a file has only become private."""
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return patch(path, old, None) + patch(path, None, new)
    first, second = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    text = ""
    if old and new:
        text += f"old mode {old.git_mode}\nnew mode {new.git_mode}\n" * (old.git_mode != new.git_mode)
    elif only := old or new:
        text += f"{'deleted' if old else 'new'} file mode {only.git_mode}\n"
    before, after = old.data if old else b"", new.data if new else b""
    if before != after:
        mode = f" {old.git_mode}" if old and new and old.git_mode == new.git_mode else ""
        if _is_text(before) and _is_text(after):
            end = "\t" * (" " in path)
            text += f"index {_git_id(old)[:7]}..{_git_id(new)[:7]}{mode}\n"
            text += f"--- {first + end if old else '/dev/null'}\n+++ {second + end if new else '/dev/null'}\n"
            text += "".join(_hunks(_lines(before), _lines(after)))
        else:
            text += f"index {_git_id(old)}..{_git_id(new)}{mode}\nGIT binary patch\n{_literal(after)}{_literal(before)}"
    return text and f"diff --git {first} {second}\n{text}"


def _quoted(name: str) -> str:
    escaped, count = _NEEDS_QUOTING.subn(lambda found: b"\\%03o" % found[0][0], os.fsencode(name))
    return f'"{escaped.decode()}"' if count else name


def _git_id(version: Version | None) -> str:
    if version is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(version.data), version.data), usedforsecurity=False).hexdigest()


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _lines(data: bytes) -> list[str]:
    return [line.decode() for line in io.BytesIO(data)]  # only LF ends one


def _literal(data: bytes) -> str:
    packed = zlib.compress(data)
    parts = (packed[start : start + len(_LINE_LENGTHS)] for start in range(0, len(packed), len(_LINE_LENGTHS)))
    lines = (f"{_LINE_LENGTHS[len(part) - 1]}{base64.b85encode(part, pad=True).decode()}\n" for part in parts)
    return f"literal {len(data)}\n{''.join(lines)}\n"


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for hunk in Alignment(old, new).get_grouped_opcodes(_CONTEXT):
        (_, i, _, j, _), (_, _, i_stop, _, j_stop) = hunk[0], hunk[-1]
        yield f"@@ -{i + (i_stop > i)},{i_stop - i} +{j + (j_stop > j)},{j_stop - j} @@\n"
        for tag, i, i_stop, j, j_stop in hunk:
            marked = [(" ", old[i:i_stop])] if tag == "equal" else [("-", old[i:i_stop]), ("+", new[j:j_stop])]
            for mark, lines in marked:
                for line in lines:
                    yield mark + line + "\n\\ No newline at end of file\n" * (line[-1] != "\n")
