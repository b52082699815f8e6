import re
import shlex
import sys
from datetime import datetime
from typing import Any

import click

import jackline
from jackline_protocol._services import ACCESS

from .._connecting import DURATION, NAME, command_line, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._local.background import listener_pid, stop_command
from .._local.own_server import own_server
from .._local.settings_file import config_flags
from .._terminal import note, print_json, print_table, printable

_CONSOLE = ("--listen", "ws://127.0.0.1:8765")


@click.group()
def command() -> None:
    """Create, list and revoke the tokens that a server's network addresses need.

    \b
    Examples:
      jackline token create --link
      jackline token create --role member --principal ann
      jackline token create --role viewer --session fix-tests --expires 12h
    """


@command.command()
@server_option
@click.option("--role", type=click.Choice(["operator", "viewer", "member"]), default="operator", show_default=True)
@click.option("--session", metavar="ID", type=NAME, help="For this session only.")
@click.option("--expires", metavar="TIME", type=DURATION, help="Such as 30m, 12h or 7d.  [default: never]")
@click.option("--principal", metavar="NAME", type=NAME, help="Who holds it; a member needs one.  [default: local]")
@click.option("--link", is_flag=True, help="Print the console's link, with the token in it.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@timeout_option
def create(
    server: str | None,
    role: str,
    session: str | None,
    expires: int | None,
    principal: str | None,
    link: bool,
    as_json: bool,
    timeout: float,
) -> None:
    """Print a new token. It is shown only now, since the server keeps just its hash.

    \b
    Example:
      jackline token create --role viewer --expires 12h > token
    """
    if link and as_json:
        raise click.UsageError("give --link or --json, not both")
    if principal is not None and not re.fullmatch(r"[\w.-]{1,64}", principal):
        raise click.BadParameter("use up to 64 letters, digits, dots and dashes", param_hint="--principal")

    if link and server is None and listener_pid((own := own_server()).socket) is None:
        serve = shlex.join(["jackline", "serve", *config_flags(), *([] if own.has_console else _CONSOLE)])
        raise Failure(
            f"no server is running, so there is no console to link to. Start one with `{serve}`, then repeat this."
        )

    async def make(client: jackline.Client) -> Exit:
        if role == "member":
            client._context.require_tool_service("members and guests")
        options = {"role": role, "sessionId": session, "expiresIn": expires, "principal": principal}
        made = await client.call(ACCESS, "create", options)
        if made["token"] is None or (link and not made["consoles"]):
            await client.call(ACCESS, "revoke", made["id"])
            if made["token"] is None:
                raise Failure("the reply with the token was lost, so it has been revoked. Run the command again.")
            start = "Start it with" if server else f"Run `{stop_command()}`, then `jackline serve` with"
            raise Failure(f"this server has no console. {start} {shlex.join(_CONSOLE)}, or drop --link.")
        if as_json:
            print_json(made)
        else:
            print(printable(f"{made['consoles'][0]}#token={made['token']}" if link else made["token"]))
        if sys.stderr.isatty():
            note(f"It is shown only now. To end it: `{command_line('token revoke', server, made['id'])}`")
        return Exit.COMPLETE

    talk(server, make, timeout)


@command.command("list")
@server_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@timeout_option
def list_tokens(server: str | None, as_json: bool, timeout: float) -> None:
    """List the valid tokens, oldest first.

    \b
    Example:
      jackline token list --json
    """

    async def show(client: jackline.Client) -> Exit:
        found = await client.call(ACCESS, "list", change=False)
        if as_json:
            print_json(found)
        elif found:
            print_table([("ID", "ROLE", "SESSION", "PRINCIPAL", "CREATED", "EXPIRES"), *map(_row, found)])
        else:
            note(f"There are no tokens. `{command_line('token create', server)}` makes one.")
        return Exit.COMPLETE

    talk(server, show, timeout)


@command.command()
@click.argument("token_id", metavar="ID", type=NAME)
@server_option
@timeout_option
def revoke(token_id: str, server: str | None, timeout: float) -> None:
    """End a token, and the connections that use it. `list` shows the ids.

    \b
    Example:
      jackline token revoke 3f9c2a71d0be
    """

    async def end(client: jackline.Client) -> Exit:
        await client.call(ACCESS, "revoke", token_id)
        note("Revoked.")
        return Exit.COMPLETE

    talk(server, end, timeout)


def _row(token: dict[str, Any]) -> tuple[str, ...]:
    created, expires = (
        "never" if ms is None else f"{datetime.fromtimestamp(ms / 1000):%Y-%m-%d %H:%M}"
        for ms in (token["createdAt"], token["expiresAt"])
    )
    name = token["principal"].partition("@")[0]
    sessions = token["sessionId"] or ("(its own)" if token["role"] == "member" else "(all)")
    return tuple(map(printable, (token["id"], token["role"], sessions, name, created, expires)))
