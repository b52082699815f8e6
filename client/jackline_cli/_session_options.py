"""A session's settings as flags and variables, and opening a session with them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

import jackline
from jackline._arguments import snake_case
from jackline_protocol._services import AGENT, DOCTOR
from jackline_protocol._text import clean_text

from ._connecting import Command
from ._exits import Failure
from ._local.session_settings import DEFAULT, DEFINING, OF_THE_MODEL, SETTINGS, STANDING, Number, variable_of
from ._local.settings_file import anchor
from ._local.tool_names import read_tool_names
from ._terminal import note


class _SettingOption(click.Option):
    """Listed under a heading of its own."""


class SessionCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading, are_settings in (("Options", False), ("The session's settings, from now on", True)):
            params = [each for each in options if isinstance(each, _SettingOption) == are_settings]
            with formatter.section(heading):
                formatter.write_dl([row for each in params if (row := each.get_help_record(ctx))])


def session_options(*, without: str | None = None) -> Callable[[Command], Command]:
    """Gives the command a keyword for each setting. It passes them to `read_choices`."""

    def decorate(command: Command) -> Command:
        for name, setting in reversed(SETTINGS.items()):
            flag = "--" + name.replace("_", "-")
            options: dict[str, Any] = {"type": setting.kind, "metavar": setting.metavar, "multiple": setting.repeatable}
            if setting.kind is click.BOOL:
                flag, options = f"{flag}/--no-{flag[2:]}", {"default": None}
            if name != without:
                command = click.option(flag, name, cls=_SettingOption, help=setting.help, **options)(command)
        return command

    return decorate


@dataclass
class Choices:
    flags: dict[str, Any]
    variables: dict[str, Any]  # those that no flag beats

    @property
    def approve(self) -> str | None:
        return (self.variables | self.flags).get("approve")

    async def for_new_session(self, client: jackline.Client) -> dict[str, Any]:
        """The server's own model is not named, so that the session follows a later server's."""
        settings = self.variables | self.flags
        if exported := [name for name in OF_THE_MODEL if name in self.variables]:
            servers = (await client.call(DOCTOR, "describe", change=False))["settings"]
            if all(settings[name] == servers[name]["value"] for name in exported):
                return {name: value for name, value in settings.items() if name not in exported}
        return settings

    async def apply_to(self, client: jackline.Client, session: jackline.Session) -> None:
        may_configure = client.access is None or not (client.access.role == "viewer" or client.access.is_guest)
        settings = (self.variables if may_configure else {}) | self.flags
        if not settings:
            return
        async with await session.transcript() as transcript:
            in_force = {snake_case(name): value for name, value in transcript.value["settings"].items()}
        kept = {name: in_force.get(name) for name in STANDING if settings.get(name) != "none"}
        if may_configure and any(name in self.variables for name in DEFINING):
            own = await _own_settings(session, otherwise=in_force)
            kept |= {name: own[name] for name in DEFINING if own.get(name) is not None}
        for name, value in kept.items():
            if name in self.variables and name in settings and settings.pop(name) != value:
                flag = "--" + name.replace("_", "-")
                note(f"This session keeps its own {name}, whatever {variable_of(name)} says. {flag} changes it.")
        if "workspace" in settings and settings["workspace"] == in_force.get("workspace"):
            del settings["workspace"]  # a busy session would refuse it
        if settings:
            await session.configure(**settings)


async def _own_settings(session: jackline.Session, otherwise: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(await session.call(AGENT, "overrides", change=False))
    except jackline.ServerError as error:
        if error.code != "service_member_not_found":  # the first release cannot tell them from its own
            raise
        return otherwise


def read_choices(given: dict[str, Any], server: str | None) -> Choices:
    flags = {name: _checked(name, value, f"--{name}") for name, value in given.items() if value not in (None, ())}
    if server is None and "workspace" in flags:
        flags["workspace"] = os.path.realpath(os.path.expanduser(flags["workspace"]))
    if server is None and flags.get("model", "").removeprefix("script:"):
        flags["model"] = anchor("model", flags["model"], None)
    ignored = {*flags, "workspace", *(STANDING if server else OF_THE_MODEL if "model" in flags else ())}
    texts = {name: os.environ.get(variable_of(name), "").strip() for name in given if name not in ignored}
    if texts.get("model", "").startswith("script:"):  # only a server can name a script
        del texts["model"]
    return Choices(flags, {name: _from_variable(name, text) for name, text in texts.items() if text})


def _from_variable(name: str, text: str) -> Any:
    setting = SETTINGS[name]
    try:
        value = list(filter(None, map(str.strip, text.split("\n")))) if setting.repeatable else setting.kind(text)
    except click.BadParameter as error:
        raise click.UsageError(f"{variable_of(name)}: {error.message}") from None
    return _checked(name, value, variable_of(name))


def _checked(name: str, value: Any, source: str) -> Any:
    if name == "tools":
        try:
            return read_tool_names(value)
        except ValueError as error:
            raise click.UsageError(f"{source}: {error}") from None
    if SETTINGS[name].repeatable:
        return list(map(clean_text, value))
    if name == "instructions":
        if not value.strip():
            raise click.UsageError(f"{source} is empty")
        return clean_text(value)
    return None if value == DEFAULT and isinstance(SETTINGS[name].kind, Number | click.Choice) else value


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Failure("the current folder no longer exists. Change to one that does.") from None


async def open_or_create(
    client: jackline.Client, session_id: str | None, workspace: str | None, choices: Choices
) -> jackline.Session:
    """`workspace` is for a new session, unless the choices name another."""
    session = await _open(client, session_id)
    if session is None:
        try:
            settings: dict[str, Any] = {"workspace": workspace} | await choices.for_new_session(client)
            return await client.create_session(session_id, **settings)
        except jackline.ServerError:
            if (session := await _open(client, session_id)) is None:  # else another command was first
                raise
    await choices.apply_to(client, session)
    return session


async def _open(client: jackline.Client, session_id: str | None) -> jackline.Session | None:
    try:
        return None if session_id is None else await client.session(session_id)
    except jackline.ServerError as error:
        if error.code != "session_not_found":
            raise
        return None
