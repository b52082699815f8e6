"""What the commands that talk to a server share."""

import os
import shlex
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, NoReturn, TypeVar

import anyio
import click

import jackline
from jackline_protocol._durations import parse_duration
from jackline_protocol._services import DOCTOR

from ._credentials import credential_flags, credential_options, credentials
from ._exits import Exit, Failure
from ._local.background import ensure_background_server, stop_command, warn_of_older_settings
from ._local.own_server import OwnServer, own_server
from ._local.session_settings import without_session_variables
from ._local.settings_file import config_flags, kept_config_option
from ._names import NAME as NAME
from ._terminal import note

Command = TypeVar("Command", bound=Callable[..., Any])

_RESOLUTIONS = {
    "committed": "it had arrived, so it was not sent again",
    "not_committed": "it had not arrived, so it was safe to send again",
    "key_used": "its key was already in use, so nothing ran twice",
}
_WRONG_USE = ("key_conflict", "service_invalid_value")


class _Duration(click.ParamType[int]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()
url_option = click.option(
    "--server",
    metavar="URL",
    type=NAME,
    envvar="JACKLINE_SERVER",
    help="A unix, tcp, tls, ws or wss URL, or a socket's path.  [default: your background server]",
)


class _Seconds(click.FloatRange):
    name = "number of seconds"  # click would say "float range"


timeout_option = click.option(
    "--reconnect-timeout",
    "timeout",
    metavar="SECONDS",
    type=_Seconds(0, min_open=True),
    default=60,
    help="How long to wait for a server that has gone.  [default: 60]",
)


def server_option(command: Command) -> Command:
    """Gives the command `server`. --config and the options for the token and the CA come with it, for `talk`."""
    return url_option(kept_config_option(credential_options(command)))


def connect(url: str, **options: Any) -> AbstractAsyncContextManager[jackline.Client]:
    """`jackline.connect`, with the token and the CA that the running command was given."""
    return jackline.connect(url, **credentials(url), **options)


def talk(
    server: str | None,
    conversation: Callable[[jackline.Client], Awaitable[Exit]],
    timeout: float,
    *,
    backend: str = "trio",
    approve: str | None = None,
    uses_model: bool = False,
) -> NoReturn:
    """Run `conversation` with a client, and exit with its status. `approve` is what its sessions will ask for."""
    own, url = None, server
    if url is None:
        own, environ = own_server(), without_session_variables(os.environ)
        sandbox = "auto" in (approve, os.environ.get("JACKLINE_APPROVE", "").strip())
        url = ensure_background_server(own, environ, sandbox=sandbox)
        if uses_model:
            warn_of_older_settings(own, environ)
    connecting = connect(url, on_unknown="resolve", reconnect_timeout=timeout)

    async def connected() -> Exit:
        async with connecting as client:
            if own is not None:
                await _warn_of_another_store(client, own)
            return await conversation(client)

    try:
        status = anyio.run(connected, backend=backend)
    except jackline.OutcomeUnknown as lost:
        raise Failure(str(lost), Exit.UNKNOWN) from None
    except jackline.ServerError as error:
        raise Failure(explain(error, server), Exit.WRONG_USE if error.code in _WRONG_USE else Exit.ERROR) from None
    except jackline.JacklineError as error:
        raise Failure(str(error)) from None
    except ValueError as error:  # the client refused an address, a key or a text
        raise Failure(str(error), Exit.WRONG_USE) from None
    raise click.exceptions.Exit(status)


async def _warn_of_another_store(client: jackline.Client, own: OwnServer) -> None:
    """Settings with no address share the default socket, whichever store they name."""
    if own.data is not None:
        used = (await client.call(DOCTOR, "describe", change=False))["settings"]["data"]["value"]
        if used is None or os.path.realpath(used) != os.path.realpath(own.data):
            note(f"The server on {own.socket} does not use your store, {own.data}. `{stop_command()}` stops it.")


def explain(error: jackline.ServerError, server: str | None) -> str:
    match error.code:
        case "no_model" if server is None:
            return (
                f"No model is set. Run `{stop_command()}`, then ask again with a vendor's key, such as OPENAI_API_KEY, "
                "or JACKLINE_MODEL set.\n"
                "For Ollama: export JACKLINE_MODEL=ollama:qwen3"
            )
        case "service_invalid_value" if server is None and error.message.startswith("approve auto needs the sandbox"):
            return (
                "--approve auto needs the sandbox, and the background server runs without it. "
                f"Run `{stop_command()}`, then repeat this command."
            )
        case "session_not_found":
            return f"{error.message.rstrip('.')}. `{command_line('sessions', server)}` lists them."
        case "run_not_found":
            return f"{error.message.rstrip('.')}. `{command_line('trace', server, 'SESSION')}` lists its runs."
        case "key_conflict":
            return "that key was used for another prompt or session. Repeat the same command, or take a new key."
    return error.message


def command_line(name: str, server: str | None, *arguments: str, run: str | None = None) -> str:
    """For the user to paste."""
    options = ["--server", server, *credential_flags()] if server else config_flags()
    options += ["--run", run] if run else []
    if any(argument.startswith("-") for argument in arguments):
        options.append("--")
    return shlex.join(["jackline", *name.split(), *options, *arguments])


@contextmanager
def telling_resolutions(client: jackline.Client, what: str) -> Iterator[None]:
    """Say so if the client had to ask what became of a change made in this block."""
    start = anyio.current_time()
    try:
        yield
    finally:
        for fact in client.evidence:
            if fact.kind == "resolved" and fact.time >= start and (said := _RESOLUTIONS.get(fact.details["status"])):
                note(f"The link dropped, leaving the outcome of {what} unknown. Asked the server: {said}.")
