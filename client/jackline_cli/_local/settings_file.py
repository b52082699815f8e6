"""Finding and reading the TOML file of settings, without importing the server."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import click

from jackline_protocol._endpoint import require_scheme
from jackline_protocol._text import decode_saved_text

from .._exits import Exit, Failure
from . import places

PATH_LISTS = ("allow_workspace", "sandbox_read", "sandbox_write", "sandbox_hide")
_PATHS = ("data", "workspace", "tls_cert", "tls_key", "node_ca", "mcp_config", *PATH_LISTS)
_OPTION: dict[str, Any] = {
    "type": click.Path(path_type=Path),
    "metavar": "FILE",
    "envvar": "JACKLINE_CONFIG",
    "help": "A TOML file of settings, in place of ~/.config/jackline/config.toml.",
}


def _keep(ctx: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    ctx.meta[__name__] = path
    return path


config_option = click.option("--config", callback=_keep, **_OPTION)
# The command's function does not get it as an argument. What looks for the user's server calls `given_config`.
kept_config_option = click.option("--config", expose_value=False, callback=_keep, **_OPTION)


def given_config() -> Path | None:
    ctx = click.get_current_context(silent=True)
    return None if ctx is None else ctx.meta.get(__name__)


def config_flags() -> list[str]:
    """What another command needs in order to find the same server."""
    config = given_config()
    return [] if config is None or config == Path(os.environ.get("JACKLINE_CONFIG", "")) else ["--config", str(config)]


def read_file(named: Path | None) -> tuple[Path, dict[str, Any]]:
    path = named.expanduser() if named else places.config_file()
    try:
        return path, parse_toml(decode_saved_text(path.read_bytes()))
    except OSError as error:
        if named is None and isinstance(error, FileNotFoundError | NotADirectoryError):
            return path, {}
        raise Failure(f"cannot read {path}: {error.strerror}", Exit.WRONG_USE) from None
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} is not valid TOML: {error}", Exit.WRONG_USE) from None


def parse_toml(text: str) -> dict[str, Any]:
    """Names the character at fault, which in pasted text is often invisible, or looks like a quote."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        if place and (found := text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]):
            raise ValueError(f"{error}: found {found!r} ({unicodedata.name(found, 'a control').lower()})") from None
        raise


def anchor(name: str, value: Any, folder: Path | None) -> Any:
    """Expand `~`, which no shell has done, and start a file's relative paths at that file."""
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise ValueError("Expected text without NUL")
    if name == "listen":
        require_scheme(value)
    if name in _PATHS or (name == "listen" and "://" not in value):
        prefix = ""
    elif name == "listen" and value.startswith("unix://"):
        prefix = "unix://"
    elif name == "model" and value.startswith("script:"):
        prefix = "script:"
    else:
        return value
    if not (path := value.removeprefix(prefix)):
        raise ValueError("Expected a path")
    return prefix + os.path.abspath(os.path.join(folder or "", os.path.expanduser(path)))
