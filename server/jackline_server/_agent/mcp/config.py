"""Reading `mcpServers` files. A message names keys but never quotes a value, which could be a secret."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from jackline_protocol._advice import did_you_mean
from jackline_protocol._mcp import prefix
from jackline_protocol._text import clean_text, decode_saved_text
from jackline_protocol._written_json import explain_json, parse_written_json

_TABLES = ("mcpServers", "mcp_servers", "mcp-servers", "servers")
_TYPES = ("stdio", "http", "streamable-http", "streamableHttp", "streamable_http")
# Ours, and what other programs call the same.
_ALLOWING = ("tools", "includeTools", "enabled_tools")
_DENYING = ("disabledTools", "excludeTools", "disabled_tools")
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class _ServerEntry(msgspec.Struct):
    """One server in a configuration file. Unknown keys only get a warning: another program may use the file."""

    type: str | None = None
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    enabled: bool = True


class ToolChoice(NamedTuple):
    """Which of a server's tools to offer, by name or pattern."""

    allowing: list[list[str]]  # a tool must be on each of these lists
    denying: list[str]

    def allows(self, tool: str) -> bool:
        def is_on(patterns: list[str]) -> bool:
            return tool in patterns or any(fnmatchcase(tool, pattern) for pattern in patterns)

        return all(map(is_on, self.allowing)) and not is_on(self.denying)


@dataclass(frozen=True, repr=False)
class ServerConfig:
    name: str
    file: Path
    tools: ToolChoice
    warnings: list[str]
    variables: set[str]  # those of our environment that it draws on
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)

    def without_secrets(self, text: str) -> str:
        words = [word for value in self.headers.values() for word in value.split()]  # the token of "Bearer TOKEN"
        for secret in sorted([self.url, *self.env.values(), *words], key=len, reverse=True):
            if len(secret) >= 8:
                text = text.replace(secret, "[withheld]")
        return text


def load(files: Sequence[str], environ: Mapping[str, str]) -> list[ServerConfig]:
    """Returns the servers that `files` describe. A `ValueError` names the file, the key and the remedy."""
    found: dict[str, ServerConfig] = {}
    for path in dict.fromkeys(Path(name).expanduser().absolute() for name in files):
        table, entries = _read(path)
        for name, entry in entries.items():
            try:
                config = _server(name, entry, path, environ)
                if config and (other := found.setdefault(prefix(name), config)) is not config:
                    raise ValueError(f"its tools would be named as those of {other.name!r} in {other.file}; rename it")
            except ValueError as error:
                raise ValueError(clean_text(f"{path}: {table}.{name}: {error}")) from None
    return [found[key] for key in sorted(found)]


def _read(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        text = decode_saved_text(path.read_bytes())
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        document = parse_written_json(text) if is_json else tomllib.loads(text)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; correct --mcp-config") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {explain_json(error)}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be used: {error}") from None
    for table in _TABLES:
        if isinstance(document, dict) and isinstance(document.get(table), dict):
            return table, document[table]
    raise ValueError(f'{path} lists no servers; write {{"mcpServers": {{"NAME": {{"command": "PROGRAM"}}}}}}')


def _entry(given: Any) -> _ServerEntry:
    if not isinstance(given, dict):
        raise ValueError('write a table with "command" or "url"')
    for key in _unknown_keys(given):
        if hint := did_you_mean(key, (*_ServerEntry.__struct_fields__, "tools"), cutoff=0.8):
            raise ValueError(f"there is no key {key!r}. {hint}")
    try:
        return msgspec.convert({key: value for key, value in given.items() if value is not None}, _ServerEntry)
    except UnicodeEncodeError as error:  # msgspec encodes a key, and text where it expects something else
        place = next((key for key, value in given.items() if value == error.object), "a key")
        raise ValueError(f"{place} holds half a surrogate pair; type it again") from None
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None


def _unknown_keys(given: dict[str, Any]) -> list[str]:
    return [key for key in given if key not in (*_ServerEntry.__struct_fields__, *_ALLOWING, *_DENYING)]


def _choice(given: dict[str, Any]) -> ToolChoice:
    lists = {key: given[key] for key in (*_ALLOWING, *_DENYING) if given.get(key) is not None}
    for key, names in lists.items():
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError(f'{key} must be a list of names; write ["NAME"]')
    denied = [name for key in _DENYING for name in lists.get(key, ())]
    return ToolChoice([lists[key] for key in _ALLOWING if key in lists], denied)


def _server(name: str, given: Any, path: Path, environ: Mapping[str, str]) -> ServerConfig | None:
    entry, used = _entry(given), set[str]()
    if entry.disabled or not entry.enabled:
        return None
    tools = _choice(given)
    warnings = [
        f"the key {key!r} is ignored. {did_you_mean(key, (*_ALLOWING, *_DENYING), cutoff=0.8)}".strip()
        for key in _unknown_keys(given)
    ]

    def expand(key: str, value: str | float) -> str:
        def lookup(match: re.Match[str]) -> str:
            used.add(variable := match[1])
            if variable not in environ and match[2] is None:
                raise ValueError(f"{key} needs the variable {variable}; set it for the server")
            return environ.get(variable) or match[2] or ""

        text = _VARIABLE.sub(lookup, value) if isinstance(value, str) else json.dumps(value)
        if "${input:" in text:
            raise ValueError(f"{key} asks for an editor's input; write ${{VARIABLE}} instead")
        if "\0" in text or clean_text(text) != text:
            raise ValueError(f"{key} holds NUL or broken text; type it again")
        return text

    if entry.type not in (None, *_TYPES):
        raise ValueError('type must be "stdio" or "http"; for "sse", use the server\'s streamable HTTP address')
    if bool(entry.command.strip()) == bool(entry.url):
        raise ValueError('give one of "command" and "url"')
    if entry.url:
        headers = {key: expand(f"headers.{key}", value).strip() for key, value in entry.headers.items()}
        for key, value in headers.items():
            if not (_HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()):
                raise ValueError("headers holds a name or value that HTTP cannot carry; use one line of plain ASCII")
        return ServerConfig(name, path, tools, warnings, used, url=_url(expand("url", entry.url)), headers=headers)
    if not all(key and "=" not in key and key.isprintable() for key in entry.env):
        raise ValueError('env holds a name that no variable can have; write {"NAME": "VALUE"}')
    program = expand("command", entry.command).strip()
    program = str(path.parent / os.path.expanduser(program)) if "/" in program else program
    command = [program, *(expand("args", argument) for argument in entry.args)]
    env = {key: expand(f"env.{key}", value) for key, value in entry.env.items()}
    cwd = path.parent / os.path.expanduser(expand("cwd", entry.cwd))
    if not cwd.is_dir():
        raise ValueError("cwd is not a folder; create it, or name another")
    return ServerConfig(name, path, tools, warnings, used, command, env, cwd)


def _url(text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text.strip()
    except ValueError:
        pass
    raise ValueError("url is no web address; write https://HOST/PATH")
