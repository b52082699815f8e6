"""The public surface as the code has it. `python -m tests.surface.describe` prints it in the form of surface.txt."""

import importlib
import inspect
import re
import typing
from pathlib import Path

import click
import msgspec

import jackline_server
import jackline_web
from jackline import _outbox
from jackline_cli._exits import Exit
from jackline_cli._main import _jackline
from jackline_cli._transfer import jsonl
from jackline_protocol import _entries, _messages
from jackline_server._hosting.members import methods_of
from jackline_server._store import schema

MODULES = ("jackline", "jackline.events", "jackline.sync", "jackline_server", "jackline_protocol", "jackline_testing")
HEADER = """\
# What Jackline promises to keep. Each line is a thing, and then its parts. `name=` may be left out.
# A test compares this with the code. To add to it: python -m tests.surface.describe > tests/surface/surface.txt
"""


def parameters(function):
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        marks.get(each.kind, "") + each.name + "=" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]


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
    if cls.__name__ in ("Server", "ServiceError", "State", "Hooks", "ToolResult", "ServerThread", "Relay"):
        yield f"{label}()", parameters(cls)  # users make these; the others are handed to them
    for name, method in methods.items():
        yield f"{label}.{name}()", parameters(method)


def python_names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            label, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value) and value is not jackline_server.Settings:
                yield from members(label, value)
            elif inspect.isfunction(value):
                yield f"{label}()", parameters(value)
            else:
                yield label, []


def javascript_names():
    source = Path(jackline_web.__file__).with_name("client").joinpath("jackline.js").read_text()
    listed = re.findall(r"\w+", " ".join(re.findall(r"^export \{(.*?)\}", source, re.M | re.S)))
    yield "jackline.js", sorted(listed + re.findall(r"^export (?:async )?(?:function|class|const) (\w+)", source, re.M))


def commands(label="jackline", command=_jackline):
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each.name.upper() for each in command.params if each not in options]
    yield label, arguments + sorted(flag for each in options for flag in each.opts + each.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted(command.list_commands(context)):
            yield from commands(f"{label} {name}", command.get_command(context, name))


def settings():
    for name in sorted(jackline_server.Settings.__struct_fields__):
        yield f"setting {name}", []


def server_source():
    return "".join(path.read_text() for path in Path(jackline_server.__file__).parent.rglob("*.py"))


def services(parent=jackline_server.Service):
    for service in parent.__subclasses__():
        if service.__module__.startswith("jackline_server.") and hasattr(service, "service_id"):
            states = re.findall(r"self\.([a-z]\w*)(?:: [^=\n]+)? = (?:State|Mirror)\(", inspect.getsource(service))
            yield f"service {service.service_id}", sorted([*methods_of(service), *states])
        yield from services(service)


def error_codes():
    for code in sorted(set(re.findall(r'(?:ServiceError|WireError)\(\s*"([a-z_]+)"', server_source()))):
        yield f"error {code}", []


def formats():
    yield "protocol version", [str(_messages.VERSION)]
    yield "store versions", [str(version + 1) for version in range(schema.latest_version())]
    yield f"outbox {_outbox._FORMAT} version", [str(_outbox._VERSION)]
    yield f"export {jsonl.TYPE} version", [str(jsonl.VERSION)]
    yield "exit status", [f"{each.name.lower()}={each.value}" for each in Exit]
    yield "stop reasons", sorted(typing.get_args(_entries.StopReason))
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
        "Services": sorted(services()),
        "Error codes": error_codes(),
        "Formats": formats(),
    }
    return HEADER + "".join(
        f"\n# {title}\n" + "".join(f"{thing}: {' '.join(parts)}".rstrip(": ") + "\n" for thing, parts in lines)
        for title, lines in sections.items()
    )


if __name__ == "__main__":
    print(describe(), end="")
