from dataclasses import replace
from functools import partial

import click

import jackline
from jackline_journal import entries as e
from jackline_journal._reading import read_entries, read_questions
from jackline_journal._transcript import TranscriptState

from .._connecting import NAME, server_option, talk, timeout_option
from .._display.questions import DECISIONS, Decision, Terminal, decisions_for
from .._exits import Exit, Failure
from .._follow import Follower, first_of
from .._terminal import note


class _Decisions(click.Choice[str]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).replace("_", "-")  # as the wire spells it, too


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@click.argument(
    "decision",
    metavar="[DECISION]",
    required=False,
    type=_Decisions([name for names in DECISIONS.values() for name in names]),
)
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@server_option
@click.option("--question", "question_id", metavar="ID", type=NAME, help="Answer only if this question is open.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object at the end, in place of the answer.")
@click.option("--detach", is_flag=True, help="Leave once the decision is stored.")
@timeout_option
def command(
    session_id: str,
    decision: str | None,
    words: tuple[str, ...],
    server: str | None,
    question_id: str | None,
    as_json: bool,
    detach: bool,
    timeout: float,
) -> None:
    """Answer what a session's run waits for, then follow the run as `ask` does.

    With no DECISION, it shows the question, and on a terminal asks it.

    \b
    An approval:                  allow | allow-session | allow-prefix [WORDS] | deny [REASON]
    The model's question:         reply TEXT
    A tool that a crash cut off:  done | not-done | go-on

    \b
    Example:
      jackline answer review deny "Use make test"
    """
    text = " ".join(words).strip() or None
    if decision == "reply" and text is None:
        raise click.UsageError('a reply needs its text, as in: reply "Use the second one"')
    if detach and decision is None:
        raise click.UsageError("--detach needs a DECISION")

    async def answer(client: jackline.Client) -> Exit:
        session = await client.session(session_id)
        follower = Follower(client, session, server, Terminal.find(), as_json, timeout)
        async with await session.transcript() as transcript:
            # Never wait with an approval or a reply in hand, which would go to a question that nobody has seen.
            if question_id is None and decision in (None, *DECISIONS["verdict"]):
                await first_of(partial(_wait_out_recovery, transcript), follower.watch_link)
            question = _choose(read_questions(transcript.value), question_id, decision)
        start = (await session.history(run_id=question.run_id, after=0, limit=1, whole=True)).entries[0]
        follower = replace(follower, typed=start.get("outputSchema") is not None)

        async def send() -> jackline.Run:
            if decision is not None:
                await follower.answer(question, Decision(decision, text))
            return session.run(question.run_id or "")

        if detach:
            return await follower.detach(await send())
        return await follower.follow(send, after_question=question.question_id)

    talk(server, answer, timeout)


async def _wait_out_recovery(transcript: jackline.Subscription) -> None:
    """A restarted server asks for a verdict only after it has examined the call, and this command may come sooner."""
    if (tool := _cut_off_tool(transcript.value)) is None:
        return
    note(f"Waiting for the server to find out what became of a call of {tool}.")
    async for state in transcript:
        if _cut_off_tool(state) is None:
            if not state["questions"]:
                raise Failure(f"the call of {tool} was settled meanwhile, so it needs no verdict.")
            return


def _cut_off_tool(state: TranscriptState) -> str | None:
    """The tool of a call that an earlier server started, and that has neither a result nor a question yet."""
    if state["status"] != "running" or state["run"] is None or state["tools"]:
        return None
    unfinished: dict[str, str] = {}
    for entry in read_entries(state["entries"]):
        if isinstance(entry, e.ToolStart) and entry.run_id == state["run"]["runId"]:
            unfinished[entry.call_id] = entry.tool
        elif isinstance(entry, e.ToolEnd):
            unfinished.pop(entry.call_id, None)
    return next(iter(unfinished.values()), None)


def _choose(waiting: list[e.Question], question_id: str | None, decision: str | None) -> e.Question:
    question = next((question for question in waiting if question_id in (None, question.question_id)), None)
    if question is None:
        raise Failure("that question is not open." if question_id else "nothing in that session waits for an answer.")
    fitting = decisions_for(question)
    if decision is not None and decision not in fitting:
        raise Failure(f"the open {question.kind} takes {' or '.join(fitting)}, not {decision}.", Exit.WRONG_USE)
    return question
