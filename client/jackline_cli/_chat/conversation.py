"""One session on the screen: what each key does, and what each change of the transcript shows."""

import os
import re
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import anyio
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.text import Text

import jackline
from jackline_journal._reading import read_entry, read_questions
from jackline_journal._transcript import TranscriptState

from .._display.questions import DECISIONS, left_to_another, read_decision
from .._display.render import lines, plain, row
from .._exits import Failure
from .._follow import SCRIPTED, first_of
from .._prompter import Prompter
from .._terminal import one_line
from . import live, slash
from .drafts import Drafts, UnsentMessage, chat_folder, sessions_with_drafts
from .screen import Screen
from .scrollback import Parts, Scrollback
from .sender import Sender

_SHOWN_WHOLE = ("user", "assistant", "question", "tool_result", "queued")
TIMEOUT = 30  # for an abort or a slash command; messages and the view outlast any outage
_MAX_JOBS = 16
_COLOUR = re.compile("\x1b\\[[0-9;]*m")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Visit(NamedTuple):
    """What the command brings to each session that it shows."""

    server: str | None  # as the user named it, for the commands that the chat suggests
    new_settings: dict[str, Any]
    variables: dict[str, str] | None  # to lend to its runs
    images: list[bytes]  # for the next message; emptied once that has them


class Chat:
    def __init__(
        self,
        client: jackline.Client,
        session: jackline.Session,
        transcript: jackline.Subscription,
        drafts: Drafts,
        visit: Visit,
    ) -> None:
        self._client, self._session, self._transcript, self._drafts = client, session, transcript, drafts
        # The state whose entries have all been printed: nobody is asked about what they cannot see yet.
        self._state: TranscriptState = transcript.value | {"questions": [], "partial": None}
        self._viewer = client.access is not None and client.access.role == "viewer"
        self._scrollback = Scrollback()
        self._screen = Screen(chat_folder() / "history", self._above, self._below)
        self._buffer = self._screen.buffer
        self._images = visit.images
        self._interrupted: str | None = None  # the run that Ctrl-C has been pressed for
        self._prompter = Prompter(client, session, visit.variables)
        self._sender = Sender(client, session, self._prompter, drafts, self._screen.say, self._give_back)
        self._slash = slash.Slash(client, session, self._screen, visit.new_settings, visit.server)
        self._add_job, self._jobs = anyio.create_memory_object_stream[Callable[[], Awaitable[None]]](_MAX_JOBS)
        self._begun_at: str | None = None  # the question that was open when the draft was begun
        self._next: jackline.Session | None = None
        self._buffer.document = Document(drafts.draft)
        self._buffer.on_text_changed += self._edited
        bind = self._screen.bind
        bind(self._enter, "enter")
        bind(partial(self._buffer.insert_text, "\n"), "escape", "enter")
        bind(partial(self._buffer.insert_text, "\n"), "c-j")
        bind(self._abort, "escape")
        bind(self._complete, "tab")
        bind(self._interrupt, "c-c")
        bind(self._leave, "c-d")
        bind(self._screen.app.suspend_to_background, "c-z")

    async def run(self) -> jackline.Session | None:
        """Returns the session to go to next, or None when the person leaves."""
        self._greet()
        with self._add_job, self._jobs:
            helpers = (self._sender.run, self._prompter.keep_lending, self._work, self._tick, _until_told_to_end)
            await first_of(self._show, self._follow, *helpers)
        return self._next

    def _greet(self) -> None:
        workspace = self._state["settings"].get("workspace") or ""
        self._screen.print("", plain(f"Session {self._session.id}", "bold"), row(f"{workspace} · /help", "dim"))
        if self._state["scripted"]:
            self._screen.print(plain(SCRIPTED, "yellow"))
        if self._viewer:
            self._screen.print(plain("Read-only: this token can watch, but not act.", "yellow"))
        for other in sorted(sessions_with_drafts(self._client) - {self._session.id})[:5]:
            self._screen.print(plain(f"You have unsent text in another session: /sessions {other}", "dim"))
        if self._state["before"]:
            self._screen.say("Older entries are not shown.")

    async def _show(self) -> None:
        try:
            await self._screen.app.run_async()
        except EOFError:  # the terminal has gone
            return

    async def _tick(self) -> NoReturn:
        """For the spinner, and for what changes with no word from the transcript."""
        was_busy = False
        while True:
            busy = bool(self._state["run"] or self._drafts.messages or self._transcript.stale)
            if busy or was_busy:
                self._screen.app.invalidate()
            was_busy = busy
            await anyio.sleep(0.125)

    async def _follow(self) -> NoReturn:
        first = self._transcript.value["entries"]
        last = first[0]["id"] - 1 if first else 0
        state: TranscriptState
        async for state in self._transcript:
            while last < state["lastEntry"]:
                try:
                    for stored in await self._entries_after(last, state):
                        if stored.get("clipped") and stored["type"] in _SHOWN_WHOLE:
                            stored = await self._session.entry(stored["id"])
                        if (entry := read_entry(stored)) is not None:
                            self._screen.print(*self._scrollback.entry(entry))
                        last = stored["id"]
                except (jackline.NotSent, jackline.ConnectionLost):
                    await anyio.sleep(0.5)
            self._state = state
            self._screen.print(*self._scrollback.stream(state["partial"]))
            await anyio.sleep(0.02)  # a fast model's words are taken several at a time
        raise Failure("the session was closed")

    async def _entries_after(self, last: int, state: TranscriptState) -> list[dict[str, Any]]:
        entries = state["entries"]
        if state["before"] and last + 1 < state["before"]:  # more happened than the state holds
            entries = (await self._session.history(after=last)).entries
        return [entry for entry in entries if last < entry["id"] <= state["lastEntry"]]

    def _above(self, width: int) -> list[str]:
        rows = lines(live.under_way(self._state, self._scrollback), width)
        parts: Parts = [""]
        for message in self._drafts.messages:
            parts += [row(f"> {one_line(message.text)}", "bold"), self._fate(message)]
        if self._sender.held:
            parts.append(plain("  Enter alone settles it: sent only if it never arrived. Or /discard.", "yellow"))
        if self._transcript.stale:
            rows = [f"\x1b[90m{_COLOUR.sub('', line)}\x1b[0m" for line in rows]
            parts.append(row(" Connection lost. This view is stale; reconnecting… ", "bold reverse red"))
        else:
            parts += live.activity(self._state, anyio.current_time(), self._client.access)
        if count := len(self._images):
            parts.append(row(f"  Your next message takes {count} image{'s' * (count > 1)}.", "dim"))
        if self._drafts.error:
            parts.append(plain(self._drafts.error, "red"))
        if choices := slash.matching(self._buffer.text):
            parts.append(slash.listing(choices))
        return rows + lines(parts, width)

    def _fate(self, message: UnsentMessage) -> Text:
        if self._sender.is_unknown(message):
            return row("  ? outcome unknown: it may have arrived, and will not run twice", "yellow")
        return row("  waiting to be sent" if self._transcript.stale or self._sender.held else "  sending…", "dim")

    def _below(self, width: int) -> list[str]:
        return lines([live.status_line(self._state, stale=self._transcript.stale)], width)

    @property
    def _question_id(self) -> str | None:
        return next((question.question_id for question in read_questions(self._state)), None)

    def _edited(self, buffer: Buffer) -> None:
        if not self._drafts.draft:
            self._begun_at = self._question_id
        self._drafts.draft = _SURROGATE.sub("\ufffd", buffer.text)
        self._drafts.save()

    def _give_back(self, message: UnsentMessage) -> None:
        self._buffer.document = Document("\n".join(filter(None, [message.text, self._buffer.text])))
        if message.images:  # kept, they could make every later message fail too
            self._screen.say("Its images are dropped.")
        self._begun_at = None

    def _clear(self, *, remember: bool = True) -> None:
        if remember:
            with suppress(OSError):  # it is still in this chat's history
                self._buffer.history.append_string(_SURROGATE.sub("\ufffd", self._buffer.text))
        self._buffer.reset()
        self._edited(self._buffer)

    def _enter(self) -> None:
        text = self._drafts.draft
        if not text.strip():
            self._sender.release()
        elif command := slash.parse(text):
            self._command(*command)
        elif self._begun_at not in (None, self._question_id):
            self._begun_at = None
            self._screen.say("That question is closed, so nothing was sent. Enter sends your text as a message.")
        elif self._sender.add(message := self._message(text.strip())):
            if message.images:
                self._images.clear()
            self._clear(remember=message.kind != "answer" or bool(message.decision[1]))

    def _message(self, text: str) -> UnsentMessage:
        """Words that were begun before an approval was asked for are no answer to it."""
        questions, run = read_questions(self._state), self._state["run"]
        kind = questions[0].kind if questions and not left_to_another(self._client.access, questions[0].kind) else ""
        if kind in DECISIONS and (self._begun_at or kind == "question") and (decision := read_decision(kind, text)):
            answer = (decision.name.replace("-", "_"), decision.text)
            return UnsentMessage(text, "answer", questions[0].question_id, answer)
        if run and run["kind"] == "prompt":
            return UnsentMessage(text, "steer", run["runId"], images=list(self._images))
        return UnsentMessage(text, images=list(self._images))

    def _command(self, name: str, argument: str) -> None:
        if name not in slash.COMMANDS:
            self._screen.say(f"There is no {name}; see /help. To send this as a message, begin it with a space.")
            return
        self._clear()
        if name == "/quit":
            self._leave()
        elif name != "/discard":
            self._start(partial(self._run_command, name, argument))
        elif self._sender.held:
            self._sender.discard()
            self._screen.say("Discarded. If it had arrived, it is in the transcript. Up brings the text back.")
        else:
            self._screen.say("No message is held.")

    async def _run_command(self, name: str, argument: str) -> None:
        if session := await self._slash.run(name, argument, self._state):
            self._next = session
            self._leave()

    def _abort(self) -> None:
        if run := self._state["run"]:
            self._start(self._session.run(run["runId"]).abort)
            if self._transcript.stale:
                self._screen.say(f"The run is aborted if the link comes back within {TIMEOUT} s.")

    def _start(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            self._add_job.send_nowait(job)
        except anyio.WouldBlock:
            self._screen.say("Not done: too many commands are waiting for the server.", "red")

    async def _work(self) -> None:
        async for job in self._jobs:
            try:
                await job()
            except jackline.OutcomeUnknown as lost:
                self._screen.say(f"? outcome unknown: {lost.request.member} may have happened.", "yellow")
            except (jackline.JacklineError, ValueError) as error:
                self._screen.say(f"Not done: {error}", "red")

    def _complete(self) -> None:
        if names := list(slash.matching(self._buffer.text)):
            common = os.path.commonprefix(names)  # noqa: RUF071 (they are not paths)
            self._buffer.document = Document(common + " " * (len(names) == 1))

    def _interrupt(self) -> None:
        run = None if self._viewer else self._state["run"]
        if self._buffer.text:
            self._clear()
        elif run and run["runId"] != self._interrupted:
            self._interrupted = run["runId"]
            self._screen.say("Aborting the run. Press Ctrl-C again to leave.")
            self._abort()
        elif run and not self._transcript.stale:
            self._start(self._leave_in_turn)  # behind the abort, which leaving would cancel
        else:
            self._leave()

    async def _leave_in_turn(self) -> None:
        self._leave()

    def _leave(self) -> None:
        if self._screen.app.is_running and not self._screen.app.is_done:
            self._screen.app.exit()


async def _until_told_to_end() -> None:
    """So that the terminal is put back as it was."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP) as signals:
        await anext(signals)
