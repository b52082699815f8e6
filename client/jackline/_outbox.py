"""A file that carries unanswered changes over the client's own crash.

It is JSON lines: a header, then `{"sent": request}` before a change leaves and `{"settled": id}` once it is known.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread
import msgspec

from jackline_disk import publish, sync_path
from jackline_protocol._text import decode_saved_text

from ._errors import JacklineError, NotSent
from ._records import UnknownRequest

_FORMAT, _VERSION = "jackline-outbox", 1
_SLACK = 1024 * 1024

T = TypeVar("T")


class _Header(msgspec.Struct):
    format: str
    version: int


class _OutboxLine(msgspec.Struct, omit_defaults=True):
    sent: UnknownRequest | None = None
    settled: str | None = None


def put_in_order(items: dict[str, T], request: UnknownRequest, item: T) -> None:
    """A new attempt stands behind the one that it replaces, so that changes keep their order. Others go last."""
    later = []
    if request.replaces in items and request.request_id not in items:
        ids = list(items)
        later = ids[ids.index(request.replaces) + 1 :]
    items[request.request_id] = item
    for request_id in later:
        items[request_id] = items.pop(request_id)


def _encode(line: _Header | _OutboxLine) -> bytes:
    return msgspec.json.encode(line) + b"\n"


def _without_torn_lines(data: bytes) -> bytes:
    """A crash can cut the last line short, and a loss of power can leave zeros in any that was not yet synced.

    The request on such a line never left.
    """
    if data.startswith(b'{"'):  # or else it was saved as UTF-16, which is full of zeros
        data = b"\n".join(line for line in data.split(b"\n") if b"\0" not in line)
    whole, _, last = data.rpartition(b"\n")
    try:
        msgspec.json.decode(last)
    except (msgspec.DecodeError, UnicodeDecodeError):
        if whole.startswith(b"{"):
            return whole
    return data


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Outbox:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            import fcntl  # not on every platform, and only an outbox needs it
        except ImportError:
            raise JacklineError("an outbox needs the file locks of Linux or macOS: connect without one") from None

        self._path = Path(path).expanduser().resolve()
        self._open: dict[str, bytes] = {}
        self._syncing = anyio.Lock()
        self._rewrite_at = 0
        self._closed = False
        try:
            with ExitStack() as stack:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                lock = stack.enter_context(open(f"{self._path}.lock", "wb", opener=_private))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with suppress(FileNotFoundError):
                    self._load(self._path.read_bytes())
                self._rewrite()
                self._lock = stack.pop_all()
        except BlockingIOError:
            raise JacklineError(f"another client is using the outbox {self._path}: give each its own") from None
        except (OSError, ValueError) as error:
            raise JacklineError(f"cannot use {self._path} as an outbox: {error}") from None

    def requests(self) -> list[UnknownRequest]:
        lines = (msgspec.json.decode(line, type=_OutboxLine) for line in self._open.values())
        return [line.sent for line in lines if line.sent is not None]

    async def add(self, request: UnknownRequest) -> None:
        """Returns once the request is on disk."""
        line = _encode(_OutboxLine(sent=request))
        async with self._syncing:
            try:
                if self._closed:
                    raise NotSent("nothing was sent, because the client was closed")
                if self._size >= self._rewrite_at:
                    self._rewrite()
                self._append(line)
                put_in_order(self._open, request, line)
                await anyio.to_thread.run_sync(sync_path, self._path)
            except OSError as error:
                raise NotSent(f"nothing was sent, because the outbox could not be written: {error}") from None

    def remove(self, request_id: str) -> None:
        # Not synced, and allowed to fail: a request that is wrongly still there is just resolved again.
        if self._open.pop(request_id, None) is not None and not self._closed and self._rewrite_at:
            with suppress(OSError):
                self._append(_encode(_OutboxLine(settled=request_id)))

    def close(self) -> None:
        self._closed = True
        with self._lock, suppress(OSError):
            self._rewrite()

    def _load(self, data: bytes) -> None:
        if not data.strip():
            return
        first, *lines = decode_saved_text(_without_torn_lines(data)).split("\n")
        try:
            header = msgspec.json.decode(first, type=_Header)
        except msgspec.DecodeError:
            header = None
        if header is None or header.format != _FORMAT:
            raise ValueError("it is some other kind of file; name a new one")
        if header.version != _VERSION:
            raise ValueError(f"it has format version {header.version}, and this client reads {_VERSION}; upgrade")
        for number, source in enumerate(lines, start=2):
            try:
                line = msgspec.json.decode(source.strip() or "{}", type=_OutboxLine)
            except msgspec.DecodeError:
                raise ValueError(f"line {number} is damaged; mend or delete that line") from None
            if line.sent is not None:
                put_in_order(self._open, line.sent, _encode(line))
            elif line.settled is not None:
                self._open.pop(line.settled, None)
        for request in self.requests():
            if request.replaces is not None:  # a crash within `finish` leaves both attempts
                self._open.pop(request.replaces, None)

    def _append(self, line: bytes) -> None:
        try:
            with open(self._path, "ab", opener=_private) as file:
                file.write(line)
        except OSError:
            self._rewrite_at = 0  # nothing may follow half a line
            raise
        self._size += len(line)

    def _rewrite(self) -> None:
        """Replace the file by one without the settled requests."""
        data = b"".join([_encode(_Header(_FORMAT, _VERSION)), *self._open.values()])
        fresh = Path(f"{self._path}.new")
        with open(fresh, "wb", opener=_private) as file:
            file.write(data)
        publish(fresh, self._path)
        self._size, self._rewrite_at = len(data), 2 * len(data) + _SLACK
