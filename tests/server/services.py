"""Services as a user would write them, with gates by which a test holds them at a chosen point."""

import msgspec
import trio

from jackline_server import Change, Service, ServiceError, State, read, transactional

NOTES, MAIL = "test.notes", "test.mail"


class Gate:
    def __init__(self):
        self.reached, self.opened = trio.Event(), trio.Event()

    async def wait(self):
        self.reached.set()
        await self.opened.wait()


class Note(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    stars: int = 0


class Notes(Service):
    service_id = NOTES

    def __init__(self, session, gate=None):
        self._gate = gate
        self._folded = 0
        self.state = State([])

    def on_entries(self, entries):
        self._folded += len(entries)
        for entry in entries:
            if entry["type"] == "note":
                self.state.set([len(self.state.value)], entry["text"])

    def save_checkpoint(self):
        return self.state.value

    def load_checkpoint(self, checkpoint):
        self.state.set([], checkpoint)

    @transactional
    async def add(self, change: Change, note: Note) -> int:
        if note.text in self.state.value:
            raise ServiceError("duplicate", "that note exists")
        entry_id = change.append({"type": "note", "text": note.text})
        if note.text == "slow":
            await self._gate.wait()
        if note.text == "crash":
            raise RuntimeError(note.text)
        return entry_id

    @transactional
    def add_and_nest(self, change: Change, depth: int) -> list:
        change.append({"type": "note", "text": "nested"})
        result = []
        for _ in range(depth - 1):
            result = [result]
        return result

    @read
    def all(self) -> list[str]:
        return self.state.value

    @read
    def folded(self) -> int:
        return self._folded


class Mail(Service):
    """Its effect is outside the store: in the list `sent`."""

    service_id = MAIL

    def __init__(self, sent, gate):
        self._sent, self._gate = sent, gate

    async def send(self, text: str) -> int:
        if text.startswith("slow"):
            await self._gate.wait()
        if text.endswith("refuse"):
            raise ServiceError("no_recipient", "nothing was sent")
        self._sent.append(text)
        if text == "crash":
            raise RuntimeError(text)
        return len(self._sent)
