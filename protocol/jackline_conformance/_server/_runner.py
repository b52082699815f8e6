"""Finds out what the target offers, and runs the cases that apply."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import trio

from jackline_protocol import ProtocolValidationError
from jackline_protocol._services import DIRECTORY, MANAGEMENT, PROBE, RECEIPTS, SESSIONS, TOOLS

from .._results import Result, Unreachable
from ._bytes import CATALOGUE, call
from ._link import Failed, Silent
from ._process import Process, SharedRestart
from ._target import ServerUnderTest
from ._trial import Case, ServerTrial, Skipped

KitReport = Callable[[Result], None]

_AT_ONCE = 24
_WAITS_PER_TRIAL = 6
_REMOVALS_AT_ONCE = 32
_SERVICES = {
    "sessions": MANAGEMENT,
    "directory": DIRECTORY,
    "receipts": RECEIPTS,
    "jackline": SESSIONS,
    "probe": PROBE,
    "tools": TOOLS,
}
# Cases read results as the rules shape them, so a result of another shape shows up as one of these.
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, ProtocolValidationError)


async def run_cases(target: ServerUnderTest, spawn: list[str] | None, cases: list[Case], report: KitReport) -> None:
    process = Process(spawn, target.url, target.tls) if spawn else None
    try:
        if process:
            await process.start()
            target.offers.add("restart")
        survey_fault = await _survey(target)
        queue = (case for case in cases if "restart" not in case.needs)
        async with trio.open_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(_work, target, queue, report)
        if not target.lost:
            await _run_restarts(target, process, [case for case in cases if "restart" in case.needs], report)
        if target.lost:
            raise Unreachable(f"the server stopped answering, so the run ended early: {target.lost}")
        if survey_fault and any(case.needs - target.offers - {"restart"} for case in cases):
            raise Unreachable(f"cases were skipped, since the kit could not learn what is offered: {survey_fault}")
    finally:
        with trio.CancelScope(deadline=trio.current_time() + 2 * target.patience, shield=True):
            await _remove_sessions(target)
        if process:
            await process.stop(gently=True)


async def _survey(target: ServerUnderTest) -> str:
    """Fills in what the target offers. Returns why that may be incomplete, if it may."""
    fault = ""
    async with ServerTrial(target) as trial:
        try:
            link = await trial.open()
            target.server_id = (await link.greet())["serverId"]
        except Failed as error:
            raise Unreachable(f"no handshake with {target.url}: {error}") from None
        link.server = {"serverId": target.server_id}
        listed: set[str] = set()
        try:
            listed |= {entry["serviceId"] for entry in await link.ask(CATALOGUE)}
            if MANAGEMENT in listed:
                name = await trial.create(link)
                listed |= {entry["serviceId"] for entry in await link.ask(CATALOGUE, await link.attach(name))}
                target.shared_session = name
        except Silent as error:
            raise Unreachable(f"{target.url} said hello and then stopped answering: {error}") from None
        except Failed as error:
            if link.unauthorized:
                raise Unreachable("the server needs a token: set JACKLINE_TOKEN or --token-file") from None
            fault = str(error)
        except _MISSHAPEN as error:
            fault = _wrong_shape(error)
        target.offers |= {need for need, service in _SERVICES.items() if service in listed}
    return fault


def _wrong_shape(error: Exception) -> str:
    return f"a result has the wrong shape ({type(error).__name__}: {str(error)[:200]})"


async def _work(target: ServerUnderTest, queue: Iterator[Case], report: KitReport) -> None:
    for case in queue:
        if target.lost:
            return
        report(await _judge(target, case))


async def _run_restarts(target: ServerUnderTest, process: Process | None, cases: list[Case], report: KitReport) -> None:
    if process is None:
        await _work(target, iter(cases), report)
        return
    shared = SharedRestart(process, len(cases))

    async def restart() -> None:
        await shared.wait()
        if shared.failure:
            raise Failed(shared.failure)

    async def one(case: Case) -> None:
        report(await _judge(target, case))
        shared.leave()

    target.restart = restart
    async with trio.open_nursery() as nursery:
        nursery.start_soon(shared.serve)
        for case in cases:
            nursery.start_soon(one, case)


async def _judge(target: ServerUnderTest, case: Case) -> Result:
    if missing := sorted(case.needs - target.offers):
        return Result(case.info, "skipped", f"needs {' and '.join(_SERVICES.get(n, '--spawn') for n in missing)}")
    began = trio.current_time()
    for delivery in case.deliveries:
        trial = ServerTrial(target, delivery)
        try:
            async with trial:
                with trio.fail_after(30 + _WAITS_PER_TRIAL * target.patience):
                    await case.body(trial, *case.args)
            continue
        except Skipped as reason:
            return Result(case.info, "skipped", str(reason))
        except trio.TooSlowError:
            message = "the case did not end in time"
        except Failed as error:
            message = str(error)
            if isinstance(error, Silent):
                await _check_alive(target)
        except _MISSHAPEN as error:
            message = _wrong_shape(error)
        return Result(case.info, "failed", message, delivery, trio.current_time() - began, trial.exchange())
    return Result(case.info, "passed", seconds=trio.current_time() - began)


async def _check_alive(target: ServerUnderTest) -> None:
    """Spares the remaining cases a wait each, if the target hangs or has died."""
    try:
        async with ServerTrial(target) as trial:
            await (await trial.ready()).ping()
    except Failed as error:
        target.lost = str(error)


async def _remove_sessions(target: ServerUnderTest) -> None:
    names = sorted(target.made)
    if not names:
        return
    with suppress(Failed):
        async with ServerTrial(target, "joined") as trial:
            link = await trial.ready()
            link.server = {"serverId": (link.hello or {})["serverId"]}  # a faulty restart may have changed it
            for at in range(0, len(names), _REMOVALS_AT_ONCE):
                batch = names[at : at + _REMOVALS_AT_ONCE]
                for id in [await link.start(call(MANAGEMENT, "remove", name)) for name in batch]:
                    await link.response(id)
