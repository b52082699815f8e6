"""The agent's settings. The server gives the defaults, and a session may override some."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from jackline_protocol._advice import did_you_mean, explain_invalid, near_names

from .._hosting import MIB, Count, Dollars, Limits, Seconds, ServiceError, about
from .tools.function import Declaration
from .tools.paths import real

_Pinned = Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=20)]
_Share = Annotated[float, Meta(ge=0.1, le=1)]
_Instructions = Annotated[str, Meta(min_length=1, max_length=100_000)]
_Name = Annotated[str, Meta(min_length=1, max_length=4096)]


class AgentSettings(Limits, kw_only=True, frozen=True):
    workspace: Annotated[_Name | None, about("The folder in which new sessions work (default: this one).")] = None
    allow_workspace: Annotated[list[str], about("Another folder in which sessions may work.")] = []
    model: Annotated[
        _Name | None,
        about("PROVIDER:NAME, for openai, openai-responses, anthropic, gemini, openrouter, ollama or script."),
    ] = None
    model_header: Annotated[list[str], about("Another HTTP header for the model's API, as NAME: VALUE.")] = []
    base_url: Annotated[str | None, about("The address of the model's API, for a server other than the vendor's.")] = (
        None
    )
    context_window: Annotated[Count | None, about("The model's window in tokens (default: looked up).")] = None
    approve: Annotated[
        Literal["ask", "auto", "all", "none"],
        about("Tools that change things: ask a person, allow what the sandbox confines, allow all, or allow none."),
    ] = "ask"
    sandbox: Annotated[
        Literal["on", "off"] | None, about("Confine commands with bubblewrap (default: on only for approve auto).")
    ] = None
    sandbox_read: Annotated[list[str], about("Another folder that confined commands may read.")] = []
    sandbox_write: Annotated[list[str], about("Another folder in which confined commands may write.")] = []
    sandbox_hide: Annotated[list[str], about("A file or folder that the sandbox hides, such as a token's.")] = []
    sandbox_network: Annotated[bool, about("Let every confined command use the network.")] = False
    sandbox_max_processes: Annotated[int, Meta(ge=16), about("Processes and threads of a run's confined commands.")] = (
        512
    )
    sandbox_max_memory_bytes: Annotated[int, Meta(ge=32 * MIB), about("Memory of a run's confined commands.")] = (
        4096 * MIB
    )
    share_environment: Annotated[bool, about("Give the server's variables to runs whose caller lent none.")] = True
    ask_human: Annotated[bool, about("Let the model stop to ask a person a question.")] = True
    instructions: Annotated[_Instructions | None, about("The model's system prompt, in place of the coding one.")] = (
        None
    )
    tools: Annotated[
        list[str] | None, about("The tools that the model gets, as in read,search; or none (default: all).")
    ] = None
    member_model: Annotated[list[str], about("Another PROVIDER:NAME that members may choose.")] = []
    member_tools: Annotated[list[str] | None, about("The tools that members get (default: built-in ones).")] = None
    question_timeout: Annotated[Seconds | None, about("Seconds after which an approval is denied.")] = None
    client_tool_timeout: Annotated[Seconds, about("Seconds that a call of a client's tool may take.")] = 300.0
    client_tool_lease: Annotated[Seconds, about("Seconds of silence after which a tool's client counts as dead.")] = (
        10.0
    )
    max_turns: Annotated[Count, about("Model answers in a run.")] = 200
    stall_timeout: Annotated[
        Seconds, about("Seconds of silence that end a model's answer; five times as long before its first word.")
    ] = 120.0
    max_retries: Annotated[int, Meta(ge=0), about("Retries of a model call after a passing fault.")] = 5
    max_tool_calls: Annotated[Count | None, about("Tool calls in a run.")] = None
    max_tool_errors: Annotated[Count, about("Failed tool calls in a row.")] = 20
    max_total_tokens: Annotated[Count | None, about("Tokens in and out in a run.")] = None
    max_cost: Annotated[Dollars | None, about("US dollars in a run.")] = None
    max_time: Annotated[Seconds | None, about("Seconds in a run, not counting waits for a person.")] = None
    max_output_tokens: Annotated[Count | None, about("Tokens in one answer.")] = None
    thinking: Annotated[
        Literal["off", "low", "medium", "high"] | None, about("How hard the model thinks (default: as it chooses).")
    ] = None
    compact_at: Annotated[_Share, about("The share of the window at which the context is compacted.")] = 0.8
    pinned: Annotated[_Pinned, about("A constraint that the model always sees word for word.")] = []
    capture_events: Annotated[bool, about("Keep the raw events of a session's latest model calls.")] = False
    checkpoints: Annotated[Literal["on", "off"], about("Record what runs change, for diff and undo.")] = "on"
    checkpoint_max_files: Annotated[Count, about("Files in a workspace that gets checkpoints.")] = 100_000
    checkpoint_max_bytes: Annotated[Count, about("Bytes in a workspace that gets checkpoints.")] = 1024 * MIB
    checkpoint_max_stored_bytes: Annotated[int, Meta(ge=MIB), about("Bytes of all stored checkpoints.")] = 8192 * MIB
    mcp_config: Annotated[list[str], about("A JSON file with mcpServers, whose tools the model gets.")] = []
    mcp_timeout: Annotated[Seconds, about("Seconds that a call of an MCP tool may take.")] = 300.0
    mcp_start_timeout: Annotated[Seconds, about("Seconds that an MCP server may take to start.")] = 30.0
    max_prompt_bytes: Annotated[int, Meta(ge=1, le=15 * MIB), about("Bytes in a prompt with its images.")] = 8 * MIB
    max_queued: Annotated[int, Meta(ge=1, le=200), about("Inputs that wait in a session.")] = 100
    max_tool_output_bytes: Annotated[int, Meta(ge=1024), about("Bytes of a tool's output that the model gets.")] = (
        32 * 1024
    )
    max_tool_file_bytes: Annotated[Count, about("Bytes of a tool's output that are kept in a file.")] = 64 * MIB


_OF_A_SESSION = (
    "workspace", "model", "context_window", "approve", "max_turns", "stall_timeout", "max_retries", "max_tool_calls",
    "max_tool_errors", "max_total_tokens", "max_cost", "max_time", "max_output_tokens", "compact_at", "pinned",
    "thinking", "capture_events", "ask_human", "instructions", "tools", "question_timeout", "client_tool_timeout",
    "checkpoints",
)  # fmt: skip
_TYPES = {field.name: field.type for field in msgspec.structs.fields(AgentSettings) if field.name in _OF_A_SESSION}
_TYPES["tools"] = Annotated[list[str | Declaration], Meta(max_length=128)]
_Overrides = msgspec.defstruct("Overrides", [(name, kind, None) for name, kind in _TYPES.items()], rename="camel")
WIRE_NAMES = dict(zip(_Overrides.__struct_encode_fields__, _Overrides.__struct_fields__, strict=True))


def invalid(message: str) -> ServiceError:
    return ServiceError("service_invalid_value", message)


def check_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """A session's settings as they are stored. Null goes back to the server's value."""
    for name in overrides.keys() - WIRE_NAMES.keys():
        raise invalid(f"bad settings: {_advise(name)}")
    try:
        checked = msgspec.convert({name: value for name, value in overrides.items() if value is not None}, _Overrides)
    except msgspec.ValidationError as error:
        raise invalid(f"bad settings: {explain_invalid(error, _Overrides)}") from None
    return {name: msgspec.to_builtins(getattr(checked, WIRE_NAMES[name])) for name in overrides}


def usable_overrides(stored: dict[str, Any]) -> dict[str, Any]:
    """Without the values that `check_overrides` would refuse, which only another service can have stored."""
    usable: dict[str, Any] = {}
    for name, value in stored.items():
        with suppress(ServiceError):
            usable |= check_overrides({name: value})
    return usable


def _advise(unknown: str) -> str:
    name = unknown if len(unknown) <= 64 and unknown.isascii() and unknown.isidentifier() else "one of them"
    meant = near_names(unknown, AgentSettings.__struct_fields__)
    if meant and set(meant).isdisjoint(_OF_A_SESSION):
        return f"a session cannot set {name}. Only the server sets {' or '.join(meant)}."
    advice = did_you_mean(unknown, WIRE_NAMES, str) or f"Use {', '.join(WIRE_NAMES)}."
    return f"a session cannot set {name}. {advice}"


def in_force(server: AgentSettings, overrides: dict[str, Any]) -> AgentSettings:
    chosen = {WIRE_NAMES[name]: value for name, value in overrides.items() if name in WIRE_NAMES and value is not None}
    if "tools" in chosen:
        chosen["tools"] = [each if isinstance(each, str) else each["name"] for each in chosen["tools"]]
    if server.approve == "none":
        chosen.pop("approve", None)
    if chosen.get("approve") == "auto" and server.sandbox != "on":  # set while an earlier server had the sandbox
        chosen["approve"] = "ask"
    if chosen.get("model", server.model) != server.model:
        chosen.setdefault("context_window", None)  # the server's figure is for its own model
    return msgspec.structs.replace(server, **chosen)


def on_the_wire(settings: AgentSettings) -> dict[str, Any]:
    return {wire_name: getattr(settings, name) for wire_name, name in WIRE_NAMES.items()}


def private_paths(settings: AgentSettings, own: Sequence[str | Path]) -> tuple[Path, ...]:
    """Returns the real paths of the server's `own` files and of the hidden ones, and those of symlinks among them."""
    named = [Path(name).expanduser().absolute() for name in (*own, *settings.mcp_config, *settings.sandbox_hide)]
    return tuple(dict.fromkeys((*map(real, named), *(real(path.parent) / path.name for path in named))))


def real_folder(name: str) -> Path:
    """Returns the folder's real path, or raises `ValueError` if there is no such folder."""
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if not os.path.isdir(path):
        raise ValueError(f"{name} is not a folder on the server's machine")
    return path
