import logging
import os
import shlex
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import trio
from click.shell_completion import CompletionItem
from msgspec import inspect, structs

from jackline_server import Settings, StartError
from jackline_server.command import CommandServer, StoreError

from .._exits import Exit, Failure, reworded
from .._local.background import with_advice_to_stop
from .._local.logs import json_error, log_to_stderr
from .._local.own_server import added_socket, unix_socket
from .._local.places import config_file, default_socket, state_folder
from .._local.settings import SETTINGS, Setting, asked_log_format, load_settings, name_sources
from .._local.settings_file import config_option
from .._terminal import printable

log = logging.getLogger("jackline")

# What --help shows. Every other setting is in --help-all.
_EVERYDAY = (
    "listen", "tls_cert", "tls_key", "behind_proxy", "origin", "data", "database", "workspace", "allow_workspace",
    "model", "base_url", "agent", "context_window", "thinking", "approve", "ask_human", "max_turns", "stall_timeout",
    "sandbox", "sandbox_read", "sandbox_write", "sandbox_network",
    "mcp_config", "log_format", "metrics_port", "otlp_endpoint", "probe",
    "instructions", "tools",
)  # fmt: skip
# The name of a flag's value, by the last word of the setting's name.
_VALUES = {
    "URL": ("listen", "origin", "database", "url", "endpoint"),
    "FILE": ("cert", "key", "ca", "config", "hide"),
    "DIR": ("data", "workspace", "read", "write"),
    "PROVIDER:NAME": ("model",),
    "COMMAND": ("agent",),
    "PORT": ("port",),
    "TOKENS": ("window", "tokens"),
    "SECONDS": ("timeout", "period", "time", "lease"),
    "BYTES": ("bytes",),
    "DOLLARS": ("cost",),
    "SHARE": ("at",),
    "NAMES": ("tools",),
}


def _option(setting: Setting) -> click.Option:
    """Values stay text here, so that a flag is checked by the same code as a variable and the file."""
    hidden = setting.name not in _EVERYDAY
    if isinstance(setting.kind, inspect.BoolType):
        both = f"{setting.flag}/--no-{setting.flag[2:]}"
        return click.Option([both], default=None, help=setting.description, hidden=hidden)
    numeric = isinstance(setting.kind, inspect.IntType | inspect.FloatType)
    word = setting.name.rpartition("_")[2]
    metavar = next((name for name, words in _VALUES.items() if word in words), "N" if numeric else "TEXT")
    if isinstance(setting.kind, inspect.LiteralType):
        metavar = "|".join(map(str, setting.kind.values))
    text = setting.description + (" Repeatable." if setting.is_list else "")
    if setting.default not in (None, "", ()):
        text += f"  [default: {setting.default}]"
    option = partial(click.Option, shell_complete=partial(_complete, metavar))
    return option([setting.flag], multiple=setting.is_list, metavar=metavar, help=text, hidden=hidden)


def _complete(metavar: str, ctx: click.Context, param: click.Parameter, begun: str) -> list[CompletionItem]:
    if metavar in ("FILE", "DIR"):
        return [CompletionItem(begun, type=metavar.lower())]
    return [CompletionItem(word) for word in metavar.split("|") if "|" in metavar and word.startswith(begun)]


def _show_all(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        for option in ctx.command.params:
            if isinstance(option, click.Option):
                option.hidden = False
        click.echo(ctx.get_help())
        click.echo("\nThe limits that are fixed are in docs/guarantees.md.")
        ctx.exit()


class _Serve(click.Command):
    """Under --log-format json, every line is JSON, even the complaint about a mistyped flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError as error:
            lenient = self.make_context(ctx.info_name, args, resilient_parsing=True, ignore_unknown_options=True)
            raise _in_log_format(reworded(error), lenient.params) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Failure as failure:
            raise _in_log_format(failure, ctx.params) from None


def _in_log_format(error: click.ClickException, params: dict[str, Any]) -> click.ClickException:
    if asked_log_format(params["log_format"], os.environ, params["config"]) != "json":
        return error
    return _JsonFailure(error.format_message(), Exit(error.exit_code))


class _JsonFailure(Failure):
    def show(self, file: object = None) -> None:
        click.echo(json_error(self.message), err=True)


@click.command(cls=_Serve, params=[_option(SETTINGS[name]) for name in dict.fromkeys([*_EVERYDAY, *SETTINGS])])
@config_option
@click.option("--verbose", "-v", is_flag=True, help="Also log each request.")
@click.option(
    "--help-all", is_flag=True, is_eager=True, expose_value=False, callback=_show_all, help="Show every setting."
)
def command(config: Path | None, verbose: bool, **flags: Any) -> None:
    """Run a server until Ctrl-C or SIGTERM. Logs go to stderr.

    Each setting is also a variable (JACKLINE_MAX_TURNS) and a key of the TOML file (max_turns).
    Flags beat variables, which beat the file.

    \b
    Example:
      jackline serve --model openai:qwen3 --base-url http://localhost:11434/v1
    """
    loaded = load_settings(flags, os.environ, config)
    log_to_stderr(loaded.settings.log_format, verbose=verbose)
    for warning in loaded.warnings:
        log.warning("%s", warning)
    failure = None
    try:
        trio.run(_serve, CommandServer(_hiding_own_files(_with_unix_socket(loaded.settings), config), loaded.sources))
    except* StartError as group:
        failure = group.exceptions[0]
    if failure is not None:  # raised in `except*`, Python before 3.11.4 would wrap it in a group
        raise Failure(with_advice_to_stop(name_sources(str(failure), loaded)))


def _with_unix_socket(settings: Settings) -> Settings:
    """Adds a Unix socket if there is none, since an owner who has no token can get one only there."""
    if unix_socket(settings.listen):
        return settings
    path = added_socket(settings.listen, settings.data, settings.database)
    path = path or Path(settings.data or default_socket().parent, f"jackline-p{os.getpid()}.sock")
    return structs.replace(settings, listen=[*settings.listen, f"unix://{path}"])


def _hiding_own_files(settings: Settings, config: Path | None) -> Settings:
    """Adds the files that only the command knows of to what the sandbox hides."""
    if settings.sandbox != "on" and settings.approve != "auto":
        return settings
    folders = [config_file().parent, state_folder()]
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)  # or a confined command could, with settings of its own
    own = [*folders, config_file(), *filter(None, [config])]
    return structs.replace(settings, sandbox_hide=[*settings.sandbox_hide, *map(str, own)])


async def _offer_first_token(server: CommandServer) -> None:
    if not server.needs_token():
        return
    consoles = server.consoles()
    # The terminal of a container's first process is also that container's log.
    if sys.stdin.isatty() and sys.stdout.isatty() and os.getpid() != 1:
        try:
            token = await server.make_owners_token()
        except StoreError as error:
            log.warning("no token could be made: %s", error)
        else:
            shown = f"The console: {consoles[0]}#token={token}" if consoles else f"Your token: {token}"
            print(
                printable(f"\n{shown}\nIt gives full access, and is shown only now. See `jackline token`.\n"),
                flush=True,
            )
        return
    unix = next(url for url in server.urls if url.startswith("unix://"))
    how = shlex.join(["jackline", "token", "create", "--server", unix, *(["--link"] if consoles else [])])
    log.warning("network addresses need a token, and there is none. To make one: %s", how)


async def _serve(server: CommandServer) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:

            async def stop_on_signal() -> None:
                await anext(signals)
                server.stop()
                await anext(signals)
                log.warning("a second signal: stopping without waiting")
                nursery.cancel_scope.cancel()

            async def run(task_status: trio.TaskStatus[None]) -> None:
                await server.run(task_status=task_status)
                nursery.cancel_scope.cancel()

            nursery.start_soon(stop_on_signal)
            await nursery.start(run)
            await _offer_first_token(server)
