"""Getting messages to the server in order, each at most once."""

from collections.abc import Callable
from typing import NoReturn

import anyio

import jackline

from .._prompter import Prompter
from .drafts import Drafts, UnsentMessage

_PAUSE = 0.5


class Sender:
    def __init__(
        self,
        client: jackline.Client,
        session: jackline.Session,
        prompter: Prompter,
        drafts: Drafts,
        say: Callable[[str], None],
        give_back: Callable[[UnsentMessage], None],
    ) -> None:
        self._client, self._session, self._drafts = client, session, drafts
        self._say, self._give_back = say, give_back
        self._prompter = prompter
        self._wake = anyio.Event()
        self._doubted = {message.key for message in drafts.messages}
        self.held = bool(drafts.messages)  # an order from another day must not leave unasked

    def is_unknown(self, message: UnsentMessage) -> bool:
        return message.key in self._doubted or any(lost.key == message.key for lost in self._client.unknown_requests)

    def release(self) -> None:
        self.held = False
        self._wake.set()

    def add(self, message: UnsentMessage) -> bool:
        """The draft becomes this message. False if that could not be stored, and so has not happened."""
        draft, self._drafts.draft = self._drafts.draft, ""
        self._drafts.messages.append(message)
        if not self._drafts.save(sync=True):
            self._drafts.draft = draft
            self._drafts.messages.pop()
            return False
        self._wake.set()
        return True

    def discard(self) -> None:
        self._drafts.messages.clear()
        self._drafts.save(sync=True)
        self.held = False

    async def run(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake = anyio.Event()
            while self._drafts.messages and not self.held:
                await self._try(self._drafts.messages[0])

    async def _try(self, message: UnsentMessage) -> None:
        start = anyio.current_time()
        try:
            await self._send(message)
        except jackline.OutcomeUnknown as lost:
            self._doubted.add(message.key)
            self.held = not await _can_be_settled(lost)
        except (jackline.NotSent, jackline.ConnectionLost):
            await anyio.sleep(_PAUSE)
        except (jackline.ServerError, ValueError) as error:
            self._refused(message, error)
        else:
            self._drafts.messages.pop(0)
            self._drafts.save()
            resolved = any(fact.kind == "resolved" and fact.time >= start for fact in self._client.evidence)
            if resolved or message.key in self._doubted:
                self._say("Settled: the server has your message, once.")

    def _refused(self, message: UnsentMessage, error: Exception) -> None:
        code = error.code if isinstance(error, jackline.ServerError) else None
        if code == "run_ended":  # too late to steer, so it begins the next run
            self._drafts.messages[0] = UnsentMessage(message.text, key=f"{message.key}-prompt", images=message.images)
            self._drafts.save(sync=True)
            return
        if message.key in self._doubted and code != "question_closed":
            # This says nothing of the earlier attempt. Back in the draft, it would leave under a new key.
            self.held = True
            self._say(f"Not settled: {error}")
            return
        self._drafts.messages.pop(0)
        if code != "question_closed" or message.decision[1]:
            self._give_back(message)
        self._drafts.save(sync=True)
        self._say("Someone else answered first." if code == "question_closed" else f"Not sent: {error}")

    async def _send(self, message: UnsentMessage) -> None:
        if message.kind == "answer":
            await self._session.answer(message.target, *message.decision, key=message.key)
        elif message.kind == "steer":
            await self._session.run(message.target).steer(message.text, images=message.images, key=message.key)
        else:
            await self._prompter.prompt(message.text, message.images, key=message.key)


async def _can_be_settled(lost: jackline.OutcomeUnknown) -> bool:
    """Outlasts any outage. After a yes, sending under the same key gives the first answer, or is the first."""
    while True:
        await anyio.sleep(_PAUSE)
        try:
            return (await lost.resolve()).status != "unknown"
        except jackline.OutcomeUnknown:
            continue
