"""What was typed and has not reached the server, kept on disk in case the chat is closed or killed."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Literal

import msgspec

import jackline
from jackline_disk import publish

from .._local.places import made_state_folder


class UnsentMessage(msgspec.Struct):
    """All of its call is fixed before it leaves, so that sending it again under `key` cannot have a second effect."""

    text: str
    kind: Literal["prompt", "steer", "answer"] = "prompt"
    target: str = ""  # the run to steer, or the question to answer
    decision: tuple[str, str | None] = ("", None)
    key: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    images: list[bytes] = []


class _Saved(msgspec.Struct):
    session: str = ""
    draft: str = ""
    messages: list[UnsentMessage] = []


def chat_folder() -> Path:
    folder = made_state_folder() / "chat"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class Drafts:
    """One chat's text. It is one file, so a draft turns into a message in one step."""

    def __init__(self, path: Path, session_id: str) -> None:
        self._path, self._session_id = path, session_id
        saved = _read(path)
        self.draft, self.messages = saved.draft, saved.messages
        self.error: str | None = None

    def save(self, *, sync: bool = False) -> bool:
        fresh = self._path.with_suffix(".new")
        try:
            if self.draft or self.messages:
                fresh.write_bytes(msgspec.json.encode(_Saved(self._session_id, self.draft, self.messages)))
                (publish if sync or self.messages else os.replace)(fresh, self._path)
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            self.error = f"Your text cannot be saved in {self._path.parent}: {error.strerror}"
        else:
            self.error = None
        return self.error is None


@contextmanager
def open_drafts(client: jackline.Client, session_id: str) -> Iterator[Drafts]:
    """Each chat on a session locks a file of its own, and takes first one that an earlier chat left."""
    folder, stem = chat_folder(), f"{_author(client)}-{_digest(session_id)}"
    left = sorted(folder.glob(f"{stem}-*.json"))
    for number in count(-len(left)):
        path = left[number] if number < 0 else folder / f"{stem}-{number}.json"
        with path.with_suffix(".lock").open("wb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield Drafts(path, session_id)
            return


def sessions_with_drafts(client: jackline.Client) -> set[str]:
    return {_read(path).session for path in chat_folder().glob(f"{_author(client)}-*.json")} - {""}


def _author(client: jackline.Client) -> str:
    """Not the token, as its successor must settle what it left. Under another principal, a key would count as new."""
    principal, role = (client.access.principal, client.access.role) if client.access else ("local", "operator")
    return _digest(f"{client.server_id} {role} {principal}")


def _read(path: Path) -> _Saved:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Saved)
    except (msgspec.DecodeError, UnicodeDecodeError):
        with suppress(OSError):
            path.replace(path.with_suffix(".damaged"))  # a person may still get the text out
    except FileNotFoundError:
        pass
    return _Saved()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
