"""The real command in a pseudo-terminal, whose screen a test can read."""

import os
import select
import termios
import time

import pyte


class Terminal:
    def __init__(self, user, *args, **options):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, 100))
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs} | options
        self.process = user.start(*args, env={"TERM": "xterm"}, start_new_session=True, **streams)
        os.close(theirs)
        self.raw = b""
        self._screen = pyte.HistoryScreen(100, 40, history=1000)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def text(self):
        """The scrollback and the screen."""
        rows = [*self._screen.history.top, *(self._screen.buffer[y] for y in range(40))]
        return "\n".join("".join(row[x].data for x in range(100)).rstrip() for row in rows)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def sees(self, *wanted, without=()):
        deadline = time.monotonic() + 40
        while True:
            text = self.text
            found = (part in text if isinstance(part, str) else part.search(text) for part in wanted)
            if all(found) and not any(part in text for part in without):
                return text
            assert select.select([self._ours], [], [], max(0, deadline - time.monotonic()))[0], text
            assert time.monotonic() < deadline, text
            try:
                data = os.read(self._ours, 65536)
            except OSError:
                data = b""
            assert data, f"the command ended:\n{text}"
            self.raw += data
            self._stream.feed(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        os.close(self._ours)
