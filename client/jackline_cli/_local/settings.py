"""The server's settings from flags, variables and the TOML file, all derived from the `Settings` struct."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from jackline_protocol._advice import did_you_mean
from jackline_server import Settings

from .._exits import Exit, Failure
from . import places
from .settings_file import PATH_LISTS, anchor, read_file
from .tool_names import read_tool_names

_OTHER_VARIABLES = ("JACKLINE_CONFIG", "JACKLINE_SERVER", "JACKLINE_TOKEN", "JACKLINE_CA", "JACKLINE_ALLOW_CLEARTEXT")


@dataclass(frozen=True)
class Setting:
    name: str
    annotation: Any
    kind: inspect.Type  # without its metadata, and without None
    description: str
    default: Any

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "JACKLINE_" + self.name.upper()

    @property
    def is_list(self) -> bool:
        return isinstance(self.kind, inspect.CollectionType)


class Loaded(NamedTuple):
    settings: Settings
    sources: dict[str, str]  # for each setting: its flag, its variable, the file's path, or "default"
    warnings: list[str]


class _Given(NamedTuple):
    setting: Setting
    value: Any
    source: str
    folder: Path | None = None  # where relative paths start, if not in the current folder


def _describe(field: msgspec.structs.FieldInfo) -> Setting:
    kind, description = inspect.type_info(field.type), ""
    while isinstance(kind, inspect.Metadata | inspect.UnionType):
        if isinstance(kind, inspect.Metadata):
            description = description or (kind.extra_json_schema or {}).get("description", "")
            kind = kind.type
        else:
            kind = next(member for member in kind.types if not isinstance(member, inspect.NoneType))
    default = None if field.default is msgspec.NODEFAULT else field.default
    return Setting(field.name, field.type, kind, description, default)


SETTINGS = {field.name: _describe(field) for field in msgspec.structs.fields(Settings)}


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str], config: Path | None) -> Loaded:
    """Flags beat variables, which beat the file. A bad value is refused even where a later one would beat it."""
    values: dict[str, Any] = {}
    sources = dict.fromkeys(SETTINGS, "default")
    for given in (*_from_file(config), *_from_variables(environ), *_from_flags(flags)):
        values[given.setting.name] = _convert(given)
        sources[given.setting.name] = given.source
    if not values.get("listen"):
        values["listen"] = [f"unix://{places.default_socket()}"]
    return Loaded(Settings(**values), sources, list(_mistyped_variables(environ)))


def name_sources(problem: str, loaded: Loaded) -> str:
    """Adds where to change each setting that `problem` is about, unless that is the command line."""
    origins = []
    for name, source in loaded.sources.items():
        setting, value = SETTINGS[name], getattr(loaded.settings, name)
        if source in ("default", setting.flag) or source in problem or isinstance(setting.kind, inspect.LiteralType):
            continue
        texts = [each for each in (value if setting.is_list else [value]) if isinstance(each, str) and each]
        words = [re.sub("^(script:|unix://)", "", text) for text in texts]
        quoted = any(re.search(rf"(?<![\w/.-]){re.escape(word)}(?![\w/-])", problem) for word in words)
        if quoted or problem.startswith((f"{name}:", f"{name} must", f"{setting.flag} ")):
            origins.append(f"{name} is set in {source}")
    return f"{problem} ({'; '.join(origins)})" if origins else problem


def _from_flags(flags: Mapping[str, Any]) -> Iterator[_Given]:
    for name, value in flags.items():
        if value not in (None, ()):
            yield _Given(SETTINGS[name], list(value) if isinstance(value, tuple) else value, SETTINGS[name].flag)


def _from_variables(environ: Mapping[str, str]) -> Iterator[_Given]:
    for setting in SETTINGS.values():
        if text := environ.get(setting.variable, "").strip():
            separator = "," if setting.name in ("listen", "origin", *PATH_LISTS) else "\n"  # a sentence holds commas
            items = [item.strip() for item in text.split(separator) if item.strip()]
            yield _Given(setting, items if setting.is_list else text, setting.variable)


def _mistyped_variables(environ: Mapping[str, str]) -> Iterator[str]:
    """Only a warning, because other programs may share the prefix."""
    known = [name.removeprefix("JACKLINE_") for name in _OTHER_VARIABLES] + [name.upper() for name in SETTINGS]
    for variable in environ:
        name = variable.removeprefix("JACKLINE_")
        if name != variable and name not in known and (hint := did_you_mean(name, known, "JACKLINE_{}".format, 0.75)):
            yield f"{variable} is not a setting, and is ignored. {hint}"


def asked_log_format(flag: str | None, environ: Mapping[str, str], config: Path | None) -> object:
    """For reporting that the other settings cannot be loaded."""
    table: dict[str, Any] = {}
    with suppress(Failure):
        _, table = read_file(config)
    return flag or environ.get("JACKLINE_LOG_FORMAT", "").strip() or table.get("log_format", table.get("log-format"))


def _from_file(named: Path | None) -> Iterator[_Given]:
    path, table = read_file(named)
    if [table.pop(key) for key in ("mcp_servers", "mcp-servers", "mcpServers") if key in table]:
        # The server reads these tables itself, so that their secrets never become settings.
        others = table.pop("mcp_config", table.pop("mcp-config", []))
        table["mcp_config"] = [*(others if isinstance(others, list) else [others]), path.name]
    for key, value in table.items():
        if (setting := SETTINGS.get(key.replace("-", "_"))) is None:
            hint = "Settings go at the top, in no [table]." if isinstance(value, dict) else did_you_mean(key, SETTINGS)
            hint = hint or "`jackline serve --help-all` lists them."
            raise Failure(f"{path}: there is no setting {key!r}. {hint}", Exit.WRONG_USE)
        if setting.is_list and isinstance(value, str):
            value = [value]
        yield _Given(setting, value, str(path), path.absolute().parent)


def _convert(given: _Given) -> Any:
    setting = given.setting
    value = given.value
    if isinstance(setting.kind, inspect.BoolType) and isinstance(value, str):
        value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
    try:
        if setting.name in ("tools", "member_tools"):
            value = read_tool_names(msgspec.convert(value, list[str]))
        elif isinstance(value, list):
            value = [anchor(setting.name, item, given.folder) for item in value]
        else:
            value = anchor(setting.name, value, given.folder)
        return msgspec.convert(value, setting.annotation, strict=False)
    except ValueError as error:
        problem = str(error).replace(" | null", "").replace(", got `str`", "")
        if isinstance(setting.kind, inspect.LiteralType):
            problem = "Expected one of " + ", ".join(map(str, setting.kind.values))
        place = f"{given.source}: {setting.name}" if given.folder else given.source
        shown = "that" if setting.name == "database" else repr(given.value)  # it may hold a password
        raise Failure(f"{place} cannot be {shown}. {problem}.", Exit.WRONG_USE) from None
