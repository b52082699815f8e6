"""Playing a recording on a private server, and comparing what happens with what was recorded."""

import hashlib
import os
import shutil
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

import jackline
from jackline_journal import read_entries
from jackline_journal._reading import read_questions
from jackline_journal._recording import RECORDING_ENDS, RecordedCall, Recorder, Take, call_key
from jackline_protocol._services import AGENT
from jackline_server import Settings
from jackline_server.command import ReplayServer
from jackline_testing._servers import prepare, running

from ._journal import pages

_LIMITS = ("maxTurns", "maxRetries", "maxToolCalls", "maxToolErrors", "maxTotalTokens")
_FOR_A_MODEL = ("maxCost", "maxTime", "maxOutputTokens", "thinking", "compactAt", "pinned", "askHuman", "instructions")


@dataclass(frozen=True)
class Layers:
    """What is real in a replay. The rest comes from the recording."""

    live: Path | None  # the folder to copy
    model: str | None
    base_url: str | None
    allow_new: bool


async def replay(recording: Recorder, in_force: dict[str, Any], layers: Layers, folder: Path) -> list[dict[str, Any]]:
    """A report for each take. `in_force` has the recorded session's settings, and `folder` is empty."""
    script, work, recorded_in = prepare(folder, [{}]), folder / "work", in_force["workspace"]
    if layers.live:
        _copy(layers.live, work)
    settings = Settings(
        listen=[str(folder / "s.sock")],
        data=str(folder / "data"),
        workspace=str(work),
        model=layers.model or script,
        base_url=layers.base_url,
        approve="all",
        sandbox="on" if layers.live and (recording.was_confined or in_force.get("approve") == "auto") else "off",
        # Recorded results were shortened when they were made, and must not be shortened again.
        max_tool_output_bytes=Settings().max_tool_output_bytes if layers.live else 2**24,
    )
    server, reports, answers, seen = ReplayServer(settings), [], 0, 0
    names = _LIMITS + _FOR_A_MODEL if layers.model else _LIMITS
    async with running(server), jackline.connect(server.urls[0]) as client:
        session = await client.create_session("replay")
        played: dict[int | None, str | None] = {}  # by the id of a recorded prompt: the run that played it
        for index, take in enumerate(recording.takes):
            moved = (take.settings.get("workspace") or recorded_in, str(work))
            server.play_tools(take, live=bool(layers.live), allow_new=layers.allow_new, moved=moved)
            if not layers.model:
                server.play_model(take, answers)
            # Settings that the session first set after this take go back to their defaults.
            later = dict.fromkeys(recording.settings)
            chosen = in_force | later | take.settings
            await session.call(AGENT, "configure", {name: chosen.get(name) for name in names})
            error = await _play(session, take, played.get(recording.rewinds.get(index)))
            again = Recorder()
            async for page in pages(session, after=seen):
                again.feed(read_entries(page))
                seen = page[-1]["id"]
            played[take.prompt.id] = again.takes[0].run_id
            answers += len(again.takes[0].turns)
            reports.append(_compare(take, again.takes[0], error, moved))
    return reports


def _copy(source: Path, copy: Path) -> None:
    source = source.resolve()
    if copy.is_relative_to(source):
        raise ValueError(f"{source} holds the scratch folder itself; name the project's own folder")

    def special(parent: str, names: list[str]) -> list[str]:
        paths = [Path(parent, name) for name in names]
        return [path.name for path in paths if not (path.is_symlink() or path.is_file() or path.is_dir())]

    shutil.copytree(source, copy, symlinks=True, ignore=special, dirs_exist_ok=True)
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        if (target := Path(os.path.realpath(link))).is_relative_to(source):  # it would lead back to the original
            link.unlink()
            link.symlink_to(copy / target.relative_to(source))


async def _play(session: jackline.Session, take: Take, replaces: str | None) -> str | None:
    prompt = {"text": take.prompt.text, "images": msgspec.to_builtins(take.prompt.images), "replaces": replaces}
    if take.output_schema is not None:
        prompt["outputSchema"] = take.output_schema
    run_id = (await session.call(AGENT, "prompt", prompt))["runId"]
    answered = set()
    async with await session.transcript() as transcript:
        async for state in transcript:
            for question in read_questions(state):
                if question.question_id not in answered:
                    answered.add(question.question_id)
                    if question.kind == "approval":
                        await session.answer(question.question_id, "deny", "A replay's commands get no network.")
                    else:
                        await session.answer(question.question_id, "reply", (await session.entry(question.id))["text"])
            if state["status"] == "idle":
                break
    return (await session.run(run_id).wait()).error


def _compare(recorded: Take, played: Take, error: str | None, moved: tuple[str, str]) -> dict[str, Any]:
    ran_out = error is not None and RECORDING_ENDS in error
    same_calls: dict[str, deque[RecordedCall]] = defaultdict(deque)
    for exchange in recorded.exchanges:
        same_calls[call_key(exchange.call)].append(exchange)
    differences = []
    for exchange in played.exchanges:
        now = _told(exchange).replace(moved[1], moved[0])
        if not (waiting := same_calls[call_key(exchange.call)]):
            differences.append(_difference(None, "a new call", "", _called(exchange)))
        elif (before := waiting.popleft()).result is not None and _told(before) != now:
            differences.append(_difference(before.step, f"the result of {before.call.name}", _told(before), now))
    for missed in sorted((each for left in same_calls.values() for each in left), key=lambda each: each.step):
        differences.append(_difference(missed.step, "a call that was not made", _called(missed), ""))
    if not ran_out and recorded.stop_reason not in (None, played.stop_reason):
        differences.append(_difference(None, "the stop reason", recorded.stop_reason or "", played.stop_reason or ""))
    return {
        "runId": recorded.run_id,
        "recordedStopReason": recorded.stop_reason,
        "stopReason": "end_of_recording" if ran_out else played.stop_reason,
        "error": None if ran_out else error,
        "turns": len(played.turns),
        "toolCalls": len(played.exchanges),
        "text": played.answer,
        **({} if recorded.output_schema is None else {"output": played.output}),
        "differences": differences,
    }


def _difference(step: int | None, what: str, recorded: str, replayed: str) -> dict[str, Any]:
    return {"step": step, "what": what, "recorded": recorded, "replayed": replayed}


def _told(exchange: RecordedCall) -> str:
    """What the model was told, with a short hash in place of each image."""
    if (result := exchange.result) is None:
        return ""
    hashes = [hashlib.sha256(image.data.encode()).hexdigest()[:12] for image in result.images]
    return "Error: " * result.is_error + result.text + "".join(f" [image {each}]" for each in hashes)


def _called(exchange: RecordedCall) -> str:
    call = exchange.call
    return f"{call.name} {call.malformed or msgspec.json.encode(call.arguments).decode()}"
