"""A streamed body, cut into events. No I/O.

The HTTP library has a parser of server-sent events, but it costs more than all else that is done with a token, and it
hides the comments by which some servers show that they are still at work.
"""

from .reader import MAX_REPLY_BYTES, too_large

MAX_EVENT_BYTES = 4 * MAX_REPLY_BYTES  # a whole reply may come as one event, swollen by JSON's escapes

Event = tuple[str, str]  # its name and its data


class JsonLines:
    """Each line is an event."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Event]:
        return [("line", line.decode(errors="replace").strip()) for line in self._lines(chunk)]

    def end(self) -> list[Event]:
        return self.feed(b"\n") if self._unfinished.rstrip().endswith(b"}") else []

    def _lines(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes. They end in LF, CR or both, and the two may come in different chunks."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if lines and self._unfinished:
            lines[0], self._unfinished = bytes(self._unfinished) + lines[0], bytearray()
        self._unfinished += rest
        if len(self._unfinished) > MAX_EVENT_BYTES:
            raise too_large()
        return lines


class ServerSentEvents(JsonLines):
    """An event that lacks its closing empty line is never given out, since it may be cut short."""

    def __init__(self) -> None:
        super().__init__()
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[Event]:
        events = []
        for line in self._lines(chunk):
            field, _, value = line.partition(b":")
            if field in (b"data", b"\xef\xbb\xbfdata"):  # the stream may begin with a byte order mark
                self._data.append(value.removeprefix(b" "))
                self._size += len(line)
                if self._size > MAX_EVENT_BYTES:
                    raise too_large()
            elif field in (b"event", b"\xef\xbb\xbfevent"):
                self._name = value.removeprefix(b" ")
            elif not line and (self._data or self._name):
                data = b"\n".join(self._data).decode(errors="replace")
                events.append((self._name.decode(errors="replace") or "message", data))
                self._name, self._data, self._size = b"", [], 0
        return events

    def end(self) -> list[Event]:
        return []
