"""What reading a reply from a stream is like for every vendor: when it is settled, and how it fails."""

from abc import ABC, abstractmethod

from .base import ModelError, Reply
from .failures import classify

MAX_REPLY_BYTES = 4 * 2**20


class Reader(ABC):
    """Builds one reply from one vendor's events."""

    def __init__(self, reply: Reply) -> None:
        self.settled = False  # the outcome is known, so the rest of the stream is not waited for
        self._reply = reply
        self._size = 0
        self._began = False
        self._finished = False
        self._error: ModelError | None = None

    def read_event(self, name: str, data: str) -> None:
        """Take an event. A body that was not streamed comes as one event named "body"."""
        if self.settled and not self._error:
            return
        self._reply.on_activity()
        if name == "error":
            self._fail(classify(data))
        else:
            self._take(name, data)

    def end(self, cause: ModelError) -> None:
        """The stream is over. Raise `cause`, or a better error, unless the reply is whole."""
        if self._error:
            raise self._error
        if not self._finished:
            raise cause
        if not self._began:
            raise ModelError("transient", "The model server ended the stream with no answer in it.")
        self._complete()

    @abstractmethod
    def _take(self, name: str, data: str) -> None:
        """Read an event in the vendor's format."""

    @abstractmethod
    def _complete(self) -> None:
        """Give the reply what was held until the stream proved whole."""

    def _fail(self, error: ModelError) -> None:
        self._error = self._error or error
        self.settled = True

    def _fail_garbled(self, data: str, *, is_body: bool) -> None:
        """Never skipped: a lost event would be a silent hole in the answer."""
        garbled = ModelError("transient", "The model server sent an unreadable event.", raw=data)
        self._fail(unreadable(data) if is_body else garbled)


def too_large() -> ModelError:
    return ModelError("fatal", f"The model's reply passed the limit of {MAX_REPLY_BYTES >> 20} MiB; ask for less.")


def unreadable(raw: str) -> ModelError:
    return ModelError("fatal", "The model server's answer is not in this provider's format; check --base-url.", raw=raw)
