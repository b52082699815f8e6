"""What the commands that talk to a server share."""

import shlex
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, NoReturn, TypeVar

import anyio
import click

import jackline
from jackline_protocol._durations import parse_duration

from ._credentials import credential_flags, credential_options, credentials
from ._exits import Exit, Failure
from ._local.background import ensure_background_server
from ._terminal import note, printable

Command = TypeVar("Command", bound=Callable[..., Any])

_RESOLUTIONS = {
    "committed": "it had arrived, so it was not sent again",
    "not_committed": "it had not arrived, so it was safe to send again",
    "key_used": "its key was already in use, so nothing ran twice",
}
_WRONG_USE = ("key_conflict", "service_invalid_value")


class _Name(click.ParamType[str]):
    """An empty value is usually a shell variable that was not set, and must not pass for "none given"."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value or printable(value) != value or "\n" in value or "\t" in value:
            self.fail("it holds a control character, or is not UTF-8" if value else "it is empty", param, ctx)
        return str(value)


class _Duration(click.ParamType[int]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


NAME, DURATION = _Name(), _Duration()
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


approve_option = click.option(
    "--approve",
    type=click.Choice(["ask", "auto", "all", "none"]),
    help="For the session's tools that change things. auto allows what the sandbox confines.",
)


def server_option(command: Command) -> Command:
    """Gives the command `server`. The options for the token and the CA come with it, and `connect` reads them."""
    return url_option(credential_options(command))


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
) -> NoReturn:
    """Run `conversation` with a client, and exit with its status. `approve` is what its sessions will ask for."""
    url = server or ensure_background_server(sandbox=approve == "auto")
    connecting = connect(url, on_unknown="resolve", reconnect_timeout=timeout)

    async def connected() -> Exit:
        async with connecting as client:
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


def explain(error: jackline.ServerError, server: str | None) -> str:
    match error.code:
        case "no_model" if server is None:
            return (
                "No model is set. Run `jackline stop`, then ask again with a vendor's key, such as OPENAI_API_KEY, or "
                "JACKLINE_MODEL set.\n"
                "For Ollama: export JACKLINE_MODEL=ollama:qwen3"
            )
        case "service_invalid_value" if server is None and error.message.startswith("approve auto needs the sandbox"):
            return (
                "--approve auto needs the sandbox, and the background server runs without it. "
                "Run `jackline stop`, then repeat this command."
            )
        case "session_not_found":
            return f"{error.message.rstrip('.')}. `{command_line('sessions', server)}` lists them."
        case "run_not_found":
            return f"{error.message.rstrip('.')}. `{command_line('trace', server, 'SESSION')}` lists its runs."
        case "key_conflict":
            return "that key was used for another prompt or session. Repeat the same command, or take a new key."
    return error.message


def command_line(name: str, server: str | None, *arguments: str) -> str:
    """For the user to paste."""
    options = ["--server", server, *credential_flags()] if server else []
    if any(argument.startswith("-") for argument in arguments):
        options.append("--")
    return shlex.join(["jackline", name, *options, *arguments])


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
