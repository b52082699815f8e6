"""The token and the CA for a server on the network. A token is never a flag's value, which others could see."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from jackline_protocol._endpoint import checked_token, is_network_url
from jackline_protocol._text import saved_encoding

from ._exits import Exit, Failure

Command = TypeVar("Command", bound=Callable[..., Any])

_LONGEST_FILE = 8192
_FILE = {"metavar": "FILE", "type": click.Path(readable=False)}  # for completion: click must not check it, or quote it
_OPTIONS: dict[str, dict[str, Any]] = {
    "--token-file": {**_FILE, "help": "Holds the token for a network server.  [default: $JACKLINE_TOKEN]"},
    "--ca": {**_FILE, "envvar": "JACKLINE_CA", "help": "Trust these CAs (PEM) in place of the system's."},
    "--allow-cleartext": {
        "is_flag": True,
        "envvar": "JACKLINE_ALLOW_CLEARTEXT",
        "help": "Send the token over tcp:// or ws:// even beyond this machine.",
    },
}


def credential_options(command: Command) -> Command:
    """The command's function does not get these as arguments: it calls `credentials`."""
    return _with_options(command, list(_OPTIONS))


def trust_options(command: Command) -> Command:
    """For a command that has no token of its own. Its function calls `given_trust`."""
    return _with_options(command, ["--ca", "--allow-cleartext"])


def _with_options(command: Command, flags: list[str]) -> Command:
    def keep(ctx: click.Context, param: click.Parameter, value: Any) -> None:
        ctx.meta.setdefault(__name__, {})[param.opts[0]] = value

    for flag in reversed(flags):
        command = click.option(flag, expose_value=False, callback=keep, **_OPTIONS[flag])(command)
    return command


def credentials(url: str) -> dict[str, Any]:
    """Keywords for `jackline.connect`. A local socket gets none, so a token for elsewhere does no harm there."""
    if not is_network_url(url):
        return {}
    return {"token": _token(_given()), **given_trust()}


def given_trust() -> dict[str, Any]:
    return {"ca": given_ca(), "allow_cleartext": bool(_given().get("--allow-cleartext"))}


def given_ca() -> str | None:
    return _given().get("--ca")


def credential_flags() -> list[str]:
    """What another command needs in order to connect as this one did."""
    given = {flag: value for flag, value in _given().items() if value}
    return [word for flag, value in given.items() for word in ([flag] if value is True else [flag, value])]


def _given() -> dict[str, Any]:
    ctx = click.get_current_context(silent=True)
    return {} if ctx is None else dict(ctx.meta.get(__name__, {}))


def _token(given: dict[str, Any]) -> str | None:
    path = given.get("--token-file")
    try:
        if path is None:
            return checked_token(text) if (text := os.environ.get("JACKLINE_TOKEN")) else None
        # The file is read only once, since it may be a pipe.
        if "token" not in (meta := click.get_current_context().meta.setdefault(f"{__name__}.read", {})):
            with open(path, "rb") as file:
                data = file.read(_LONGEST_FILE)
            meta["token"] = data.decode(saved_encoding(data), "replace")
        return checked_token(meta["token"])
    except OSError as error:  # without the path, in case that is the token itself
        raise Failure(f"cannot read the file that --token-file names: {error.strerror}", Exit.WRONG_USE) from None
    except ValueError as error:
        raise Failure(f"{'JACKLINE_TOKEN' if path is None else '--token-file'}: {error}", Exit.WRONG_USE) from None
