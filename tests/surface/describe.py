"""The public surface as the code has it. `python -m tests.surface.describe` prints it in the form of surface.txt."""

import importlib
import inspect
import json
import re
import typing
from pathlib import Path

import click
import msgspec

import jackline_server
import jackline_web
from jackline import _outbox
from jackline_cli._eval import tasks
from jackline_cli._exits import Exit
from jackline_cli._local.settings import _OTHER_VARIABLES
from jackline_cli._main import _jackline
from jackline_journal import _cost, _export
from jackline_journal import entries as _entries
from jackline_protocol import _messages
from jackline_server import _exporters
from jackline_server._agent.models import script
from jackline_server._agent.tools.toolbox import Toolbox
from jackline_server._hosting.members import methods_of
from jackline_server._store import schema
from jackline_testing import _plugin

from .observed import observed

MODULES = (
    "jackline",
    "jackline.events",
    "jackline.sync",
    "jackline_bridge",
    "jackline_server",
    "jackline_protocol",
    "jackline_testing",
    "jackline_journal",
)
# The other classes are handed to them.
MADE_BY_USERS = (
    "BlockingRelay", "ClientMessageDecoder", "CostMeter", "Diagnoser", "FrameDecoder", "Hooks", "Relay", "Replica",
    "Server",
    "ServerMessageDecoder", "ServerThread", "ServiceError", "State", "ToolResult", "Tracer",
    "Verification",
)  # fmt: skip
ONLY_NAMED = ("FunctionTool", "Settings")  # one is for annotations, and the other has a section
STATEMENTS = {"__aenter__": "async-with", "__aiter__": "async-for", "__enter__": "with", "__iter__": "for"}
HEADER = """\
# What Jackline promises to keep. Each line is a thing, and then its parts.
# A test compares this with the code. To add to it: python -m tests.surface.describe > tests/surface/surface.txt
"""


def parameters(function):
    """In order, as they are written, but without annotations. A coroutine function begins with `await`."""
    signature = inspect.signature(function)
    public = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    written = str(inspect.Signature(public))[1:-1].replace(", ", " ")
    written = re.sub(r"=<.*?>|=TASK_STATUS_IGNORED", "=...", written)
    return ["await"] * inspect.iscoroutinefunction(function) + written.removeprefix("/").split()


def members(label, cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("jackline")]
    found = {name: value for base in ours for name, value in vars(base).items() if name[0] != "_"}
    attributes = {name for base in ours for name in inspect.get_annotations(base)} | set(found)
    for base in ours:
        if hasattr(init := vars(base).get("__init__"), "__code__") and init.__code__.co_filename.endswith(".py"):
            attributes |= set(re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(init)))
    methods = {name: getattr(cls, name) for name in sorted(found) if inspect.isroutine(getattr(cls, name))}
    yield label, sorted(name for name in attributes - set(methods) if name[0] != "_")
    if issubclass(cls, BaseException):
        yield f"{label} is a", [base.__name__ for base in cls.__bases__]
    if statements := [word for name, word in STATEMENTS.items() if any(name in vars(base) for base in ours)]:
        yield f"{label} works in", statements
    if cls.__module__ == "jackline.events" and getattr(cls, "__match_args__", ()):
        yield f"{label} matches", cls.__match_args__
    if cls.__name__ in MADE_BY_USERS:
        yield f"{label}()", parameters(cls)
    for name, method in methods.items():
        yield f"{label}.{name}()", parameters(method)


def python_names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            label, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value) and name not in ONLY_NAMED:
                yield from members(label, value)
            elif inspect.isfunction(value):
                yield f"{label}()", parameters(value)
            else:
                yield label, []
    for kind in sorted(_entries.ENTRY_TYPES.values(), key=lambda kind: kind.__name__):
        yield f"jackline_journal.entries.{kind.__name__}", sorted(kind.__struct_fields__)
    for method, result in (("feed", _cost.TurnCost), ("summary", _cost.CostSummary)):
        yield f"jackline_journal.CostMeter.{method}() gives", sorted(result.__struct_fields__)
    yield "pytest fixtures", sorted(name for name in vars(_plugin) if name.startswith("jackline_"))


def javascript_names():
    source = "".join(
        (Path(jackline_web.__file__).parent / f"client/{name}.js").read_text()
        for name in ("jackline", "session", "run", "watch", "errors")
    )
    entry = source[: source.index("class ClientHandle")]
    exported = re.findall(r"\w+", " ".join(re.findall(r"^export \{(.*?)\}", entry, re.M | re.S)))
    yield "jackline.js", sorted(exported + re.findall(r"^export (?:async )?function (\w+)", entry, re.M))
    options = re.search(r"const \{(.*?),\s+\.\.\.others\s+\} = options", entry, re.S)[1]
    yield "js connect()", [option.strip().replace(" = ", "=") for option in options.split(",")]
    for name, body in re.findall(r"^(?:export )?class (\w+).*?\n(.*?)^\}", source, re.M | re.S):
        if name in (*exported, "ClientHandle", "Session", "Run", "Watch"):
            found = re.findall(r"^  (?:async |get )?([a-z]\w*)\(|this\.([a-z]\w*) = ", body, re.M)
            yield f"js {name.removesuffix('Handle')}", sorted({"".join(each) for each in found} - {"constructor"})
    request = re.search(r"@typedef \{object\} UnknownRequest(.*?)\*/", source, re.S)[1]
    yield "js UnknownRequest", sorted(re.findall(r"@property \{.*?\} \[?(\w+)", request))
    yield "js FatalError codes", sorted(re.findall(r'"(\w+)"', re.search(r'@param \{(".*)\} code', source)[1]))


def commands(label="jackline", command=_jackline):
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each.name.upper() for each in command.params if each not in options]
    yield label, arguments + sorted(flag for each in options for flag in each.opts + each.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted(command.list_commands(context)):
            yield from commands(f"{label} {name}", command.get_command(context, name))


def settings():
    for name, default in sorted(msgspec.to_builtins(jackline_server.Settings()).items()):
        yield f"setting {name}", [json.dumps(default)]
    yield "other variables", sorted(_OTHER_VARIABLES)


def keys(kind, path=""):
    """The dotted path of each key that a msgspec type can hold. A `?` marks one that may be left out."""
    kind = kind if isinstance(kind, msgspec.inspect.Type) else msgspec.inspect.type_info(kind)
    for field in getattr(kind, "fields", ()):
        name = f"{path}{field.encode_name}"
        yield name + "?" * (not field.required)
        yield from keys(field.type, f"{name}.")
    for part in ("type", "item_type", "value_type"):
        if hasattr(kind, part):
            yield from keys(getattr(kind, part), path)
    for member in getattr(kind, "types", ()):
        yield from keys(member, path)


def positional(arguments):
    """On the wire an argument has a place, and no name."""
    for place, field in enumerate(msgspec.inspect.type_info(arguments).fields, start=1):
        yield f"{place}" + "?" * (not field.required)
        yield from keys(field.type, f"{place}.")


def server_source():
    return "".join(path.read_text() for path in Path(jackline_server.__file__).parent.rglob("*.py"))


def services(parent=jackline_server.Service):
    for service in parent.__subclasses__():
        is_public = not getattr(service, "service_id", "jackline._").startswith("jackline._")
        if service.__module__.startswith("jackline_server.") and is_public:
            states = re.findall(r"self\.([a-z]\w*)(?:: [^=\n]+)? = (?:State|Mirror)\(", inspect.getsource(service))
            yield f"service {service.service_id}", sorted([*methods_of(service), *states])
            for name, method in methods_of(service).items():
                yield f"service {service.service_id} {name}()", list(positional(method.arguments))
        yield from services(service)


def tools():
    for spec in Toolbox([]).specs:
        required = spec.parameters.get("required", ())
        yield f"tool {spec.name}", [name + "?" * (name not in required) for name in spec.parameters["properties"]]


def error_codes():
    for code in sorted(set(re.findall(r'(?:ServiceError|WireError)\(\s*"([a-z_]+)"', server_source()))):
        yield f"error {code}", []


def metrics():
    for name, (_, labels) in sorted(_exporters._COUNTERS.items()):
        yield f"metric jackline_{name}_total", labels
    for name, (_, labels) in sorted(_exporters._HISTOGRAMS.items()):
        yield f"metric jackline_{name}_seconds", labels
    for name in sorted(_exporters._LEVELS):
        yield f"metric jackline_{name}", []


def formats():
    yield "protocol version", [str(_messages.VERSION)]
    yield "store versions", [str(version + 1) for version in range(schema.latest_version())]
    yield f"outbox {_outbox._FORMAT} version", [str(_outbox._VERSION)]
    yield f"export {_export.TYPE} version", [str(_export.VERSION)]
    yield "exit status", [f"{each.name.lower()}={each.value}" for each in Exit]
    yield "stop reasons", sorted(typing.get_args(_entries.StopReason))
    yield "script turn", list(keys(script._ScriptedTurn))
    yield "eval task", [key for key in keys(tasks.Spec) if key.count(".") < 2]
    yield "eval task call", list(keys(tasks.Match))
    yield "eval task guard", [key for key in keys(tasks.Guard) if "." not in key]
    yield "eval task count", [key for key in keys(tasks.Tally) if "." not in key]
    for _, value in sorted(vars(_entries).items()):
        is_struct = isinstance(value, type) and issubclass(value, msgspec.Struct)
        if is_struct and value.__struct_config__.tag and not value.__subclasses__():
            yield f"entry {value.__struct_config__.tag}", sorted(value.__struct_encode_fields__)


def describe():
    sections = {
        "Python": python_names(),
        "JavaScript": javascript_names(),
        "The command": commands(),
        "Settings: each is also a flag, a JACKLINE_ variable and a key of the file": settings(),
        "Services": sorted(services(), key=lambda line: line[0].split()),
        "Built-in tools": tools(),
        "Error codes": error_codes(),
        "Formats": formats(),
        "Metrics, with their labels": metrics(),
        "Keys of results, states and --json, as a scripted session gives them": observed(),
    }
    return HEADER + "".join(
        f"\n# {title}\n" + "".join(f"{thing}: {' '.join(parts)}".rstrip(": ") + "\n" for thing, parts in lines)
        for title, lines in sections.items()
    )


if __name__ == "__main__":
    print(describe(), end="")
