"""Taking a run to its end with an engine, in place of the model and the tools."""

from pathlib import Path
from typing import get_args

from jackline_journal import entries as e

from ..decisions import approvals
from ..decisions.stops import Stop, keeps_dying
from ..run import checkpointing
from ..run.clock import Ended
from ..run.work import Work
from .turn import Engine, EngineError, Turn

_NOT_RUN = "The server stopped before this call took effect."


async def drive(work: Work, engine: Engine, workspace: Path) -> Stop:
    """Give the engine the prompt, and then each steering message as a turn of its own."""
    if work.run.kind == "compact":
        await work.journal.record(e.Notice(kind="nothing_to_compact", text="This agent looks after its own context."))
        return Stop("complete")
    while True:
        if work.run.finish != "stop":
            await _take_turn(work, engine, workspace)
        elif steering := work.state.steering(work.run.id):
            work.clock.check()
            await work.journal.admit(steering[0])
        else:
            return Stop("complete")


async def _take_turn(work: Work, engine: Engine, workspace: Path) -> None:
    """Have the latest message answered. Raises `Ended` unless the answer is complete."""
    if stop := keeps_dying(work.run):
        raise Ended(stop)
    message = await _latest(work, "user")
    assert isinstance(message, e.User)
    turn = Turn(work, message, workspace)
    # A notice or a question after the message shows that an earlier server had begun this turn.
    if (await _latest(work, "user", "notice", "question")).id != message.id:
        await checkpointing.end_cut_off_step(work, workspace)
        turn.interrupted = " ".join(["The server stopped during this turn.", *await _settle(work, turn)])
    work.clock.check()

    # An engine may report a call after it has acted, or not at all, so the whole turn is one step.
    stop, turn._checkpoint = None, await checkpointing.begin_step(work, workspace)
    async with turn._answer.flowing():
        with (
            work.clock.interruptible(by_drain=True),
            turn._scope,
            checkpointing.during_step(work, workspace, turn._checkpoint),
        ):
            stop = await _outcome(engine, turn)
    await checkpointing.end_step(work, workspace, turn._checkpoint)
    stop = turn._stop or stop or work.clock.interruption()
    if stop is not None and stop.reason == "complete":
        for call in list(work.run.calls):
            await work.journal.record(
                approvals.result(call, "The agent reported no result for this call.", effect_unknown=True)
            )
        await turn._end_message(e.Assistant(finish="stop"))
        return
    if turn._answer.has_text and (stop is None or stop.reason == "error"):
        await turn._end_message(e.FailedAttempt(kind="interrupted", error="The answer was cut off before its end."))
    elif turn._answer.has_text and stop is not None:
        finish = {"length": "length", "blocked": "refused"}.get(stop.reason, "aborted")
        await turn._end_message(e.Assistant(finish=finish))
    if stop is not None:
        raise Ended(stop)
    work.clock.check()


async def _outcome(engine: Engine, turn: Turn) -> Stop:
    try:
        reason = await engine(turn) or "complete"
    except EngineError as error:
        return Stop("error", str(error)[:4000])
    if reason not in get_args(e.StopReason):
        return Stop("error", "The engine must return None or a stop reason. It gives its answer with turn.say.")
    return Stop(reason, None if reason in ("complete", "aborted") else f"The agent stopped early ({reason}).")


async def _latest(work: Work, *types: str) -> e.AgentEntry:
    return (await work.journal.page(run_id=work.run.id, types=types, newest_first=True, limit=1))[0][0]


async def _settle(work: Work, turn: Turn) -> list[str]:
    """Close the calls of an engine that is gone. Only a person can say whether a started one took effect."""
    told, asked = [], work.run.question and work.run.question.call_id
    for call in sorted(work.run.calls, key=lambda call: call.request.id != asked):
        if call.started and call.answer is None and work.run.question is None:
            effect = await checkpointing.effect_of(work, turn.workspace, call.checkpoint)
            await work.journal.record(approvals.verdict(call, effect))
        await work.wait_for_answer()  # a verdict, or an approval that was open when the server stopped
        request, answer, note = call.request, call.answer, _NOT_RUN
        if answer is not None and answer.decision.startswith("allow"):
            turn._granted.append(request)
            note += " The user has since allowed it: make the same call again."
        elif answer is not None and answer.decision == "deny":
            note = "The user denied this call."
        closed = answer and approvals.result_of_verdict(call, answer)
        result = closed or approvals.result(call, note + (approvals.remark(answer) if answer else ""))
        await work.journal.record(result)
        told.append(f"About your call of {request.name} with {str(request.arguments)[:500]}: {result.text}")
    return told
