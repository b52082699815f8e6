"""Whether entries from outside make a history that the agent could have written itself. No I/O.

Each is checked against those before it, so every beginning of an accepted journal is sound too, and can be forked.
"""

import base64
from collections import OrderedDict
from typing import Any

import msgspec

from jackline_journal import entries as e
from jackline_journal.entries import ENTRY_TYPES
from jackline_protocol._errors import convert

from .._hosting import MIB
from .decisions.recovery import close_inherited
from .models.base import ToolSpec
from .settings import check_overrides, invalid
from .state.agent_state import AgentState
from .transcript.clipping import clipped

# The other settings say where a session works, with which model and how freely: that is for the importer to choose.
_CARRIED = frozenset((
    "maxTurns", "stallTimeout", "maxRetries", "maxToolCalls", "maxToolErrors", "maxTotalTokens", "maxCost", "maxTime",
    "maxOutputTokens", "compactAt", "pinned", "instructions", "questionTimeout", "clientToolTimeout",
))  # fmt: skip
_LABELS = ("run_id", "input_id", "draft_id", "provider", "model", "raw_stop_reason")
_OF_A_CALL = e.ToolStart | e.ToolIntent | e.ToolOffer | e.ToolClaim | e.ToolEnd | e.Question | e.Answer
_OF_A_RUN = e.User | e.Assistant | e.Draft | _OF_A_CALL
_MAX_LABEL = 4096
_MAX_FIGURE = 10**9  # so that a session's sums fit the wire
_MAX_CALLS = 2000
_MAX_QUEUE = 200
_MAX_DRAFT = 15 * MIB
_MAX_CLIPPED = 64 * 1024
_NOTE = "This session was imported. Its history was copied; the files in its workspace were not."


class ImportedHistory:
    def __init__(self) -> None:
        self._state = AgentState()
        # For each call that is still in the context: the ids of the entry that made it, and of its result.
        self._calls: OrderedDict[str, tuple[int, int]] = OrderedDict()
        self._draft_bytes = 0

    def admit(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The entry as it is to be stored."""
        if fields["type"] not in ENTRY_TYPES:
            # Another service's entry cannot be checked here, so it is wrapped, and no service acts on it.
            inner = fields.get("entry") if fields["type"] == "imported" else fields
            return {"type": "imported", "id": fields["id"], "time": fields["time"], "entry": inner}
        entry: e.AgentEntry = convert(fields, ENTRY_TYPES[fields["type"]])
        stored: dict[str, Any] = fields | msgspec.to_builtins(entry)
        if isinstance(entry, e.Config):
            carried = check_overrides({name: value for name, value in entry.settings.items() if name in _CARRIED})
            if "tools" in entry.settings:  # a file could call any client's tool harmless, so only names are taken
                chosen = check_overrides({"tools": entry.settings["tools"]})["tools"]
                carried["tools"] = chosen and [each for each in chosen if isinstance(each, str)]
            if others := {name: value for name, value in entry.settings.items() if carried.get(name, ()) != value}:
                stored["notApplied"] = others
            stored["settings"] = entry.settings = carried
        _check_values(entry)
        _require("images" not in stored or hasattr(entry, "images"), "this type of entry has no images")
        _require(clipped(stored)[1] <= _MAX_CLIPPED, "it has too many fields to be shown")
        self._check_place(entry)
        self._follow_calls(entry)
        self._state.apply(entry)
        self._check_work_in_hand(entry)
        return stored

    def closing(self, source: str, at: int) -> list[e.Entry]:
        """Ends all work in hand, and forgets the tools that were allowed for the session."""
        entries = [e.Fork(source=source, at=at, text=_NOTE), *close_inherited(self._state)]
        if self._state.preamble is not None:
            # After a new preamble no thinking signature is sent back, and we cannot tell a good one from a bad one.
            entries.append(e.Preamble(system="", situation="", tools=[]))
        return entries

    def _check_place(self, entry: e.AgentEntry) -> None:
        state, run = self._state, self._state.run
        own = run if run is not None and run.id == entry.run_id else None
        unanswered = [] if run is None else [call.request.id for call in run.calls]
        _require(own is not None or not isinstance(entry, _OF_A_RUN), "its runId is not that of the run under way")
        if isinstance(entry, e.User | e.Assistant | e.Compaction) or (isinstance(entry, e.Notice) and entry.to_model):
            _require(not unanswered, "a tool call before it has no result")
            _require(isinstance(entry, e.User) or state.first_request, "no user's message comes before it")
        match entry:
            case e.RunStart():
                _require(entry.run_id, "it has no runId")
                _require(run is None, "the run before it has not ended")
            case e.Queued():
                _require(entry.run_id and state.queued(entry.input_id) is None, "its ids are missing or in use")
                is_new_run = entry.input_id == entry.run_id and own is None
                _require(entry.kind == "steer" or is_new_run, "a queued run needs a new runId, also as its inputId")
                _require(state.has_a_run(entry), "it is steering that waits for no run")
            case e.ToolEnd():
                _require(entry.call_id in unanswered, "no tool call waits for this result")
            case e.Compaction():
                _require(entry.first_request == state.first_request, "firstRequest is not the first user's message")
                _require(state.first_kept <= entry.first_kept <= entry.id, "firstKept is outside the context")
            case e.Trim():
                ends = entry.images_before, entry.reasoning_before, entry.rewritten_before
                is_past = max(ends) <= entry.id and all(each < entry.id for each in entry.refused)
                _require(is_past, "it trims entries that come after it")
            case e.Rewind():
                _require(not state.busy, "a run is under way or queued")
                _require(entry.to < entry.id and state.can_rewind(entry.to), "`to` is outside the context")
            case e.RunEnd():
                _require(own or state.queued(entry.run_id or ""), "its run is neither under way nor queued")
                _require(own is None or not unanswered, "a tool call of its run has no result")
                _require(entry.answer in (None, own and own.answer), "`answer` is not its run's last answer")

    def _follow_calls(self, entry: e.AgentEntry) -> None:
        calls = self._calls
        match entry:
            case e.Assistant():
                for call in entry.tool_calls:
                    _require(call.id not in calls, "a tool call's id was used before")
                    calls[call.id] = entry.id, entry.id
            case e.ToolEnd():
                calls[entry.call_id] = calls[entry.call_id][0], entry.id
            case e.Compaction():
                while calls and next(iter(calls.values()))[0] < entry.first_kept:
                    _, (_, result) = calls.popitem(last=False)
                    _require(result < entry.first_kept, "firstKept parts a tool call from its result")
            case e.Rewind():
                while calls and next(reversed(calls.values()))[0] >= entry.to:
                    calls.popitem()
                _require(all(result < entry.to for _, result in calls.values()), "`to` parts a call from its result")

    def _check_work_in_hand(self, entry: e.AgentEntry) -> None:
        run, queue = self._state.run, self._state.queue
        runs = {queued.run_id for queued in queue if queued.kind != "steer"} | {run and run.id}
        _require(all(queued.run_id in runs for queued in queue), "it leaves steering that waits for no run")
        _require(len(queue) <= _MAX_QUEUE, f"more than {_MAX_QUEUE} inputs wait")
        if run is None or not run.draft:
            self._draft_bytes = 0
        elif isinstance(entry, e.Draft):
            self._draft_bytes += len(entry.text.encode())
            _require(self._draft_bytes <= _MAX_DRAFT, "the unfinished answer is too long")


def _check_values(entry: e.AgentEntry) -> None:
    labels = [getattr(entry, name, None) for name in _LABELS]
    figures = [getattr(entry, "tokens_after", 0)]
    if (usage := getattr(entry, "usage", None)) is not None and not isinstance(entry, e.RunEnd):
        figures += msgspec.structs.astuple(usage)
    match entry:
        case e.Assistant():
            _require(len(entry.tool_calls) <= _MAX_CALLS, f"it has more than {_MAX_CALLS} tool calls")
            _require(all(call.id for call in entry.tool_calls), "a tool call has no id")
            labels += [label for call in entry.tool_calls for label in (call.id, call.name)]
        case e.Preamble():
            fields = set(ToolSpec.__annotations__)
            _require(all(tool.keys() == fields for tool in entry.tools), "a tool is not described as one")
            convert(entry.tools, list[ToolSpec])
        case e.User():
            _require(entry.text.strip() or entry.images, "the message is empty")
    if isinstance(entry, e.User | e.ToolEnd):
        _require(all(_is_base64(image.data) for image in entry.images), "an image's data is not base64")
    _require(all(len(label or "") <= _MAX_LABEL for label in labels), "an id or a name is too long")
    _require(all(0 <= (figure or 0) <= _MAX_FIGURE for figure in figures), "a token count or a cost is out of range")


def _is_base64(data: str) -> bool:
    try:
        return bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise invalid(fault)
