"""The doctor's walk through the layers, from the settings to the model's cache."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio

import jackline
from jackline._errors import parse_result
from jackline._transport import connector_for, describe_failure
from jackline_protocol._services import DOCTOR
from jackline_server import Server, Settings, StartError
from jackline_server.command import Check, Description, describe

from ._connecting import connect
from ._credentials import given_ca
from ._exits import Failure
from ._local.settings import load_settings

LAYERS = ("settings", "socket", "handshake", "token", "store", "sandbox", "credentials", "model", "tools", "cache")
_PATIENCE = 10.0  # seconds
_NEW_TOKEN = "Run `jackline token create` on the server's machine, and give it as JACKLINE_TOKEN or --token-file."


class _ChecksEnd(Exception):
    """A layer has failed, so those above it cannot be judged."""


class Checkup:
    def __init__(self, url: str, on_check: Callable[[Check], None]) -> None:
        self.checks: list[Check] = []
        self.local: Description | None = None
        self.server: Description | None = None
        self._url = url
        self._on_check = on_check

    @property
    def failure(self) -> Check | None:
        return next((check for check in self.checks if check.status == "failed"), None)

    async def run(self, config: Path | None, *, own_server: bool, ask_model: bool) -> None:
        """`own_server` says that this machine's settings are the ones that the server would start with."""
        try:
            self._check_settings(config, own_server)
            await self._check_socket(own_server)
            await self._check_server(ask_model)
        except _ChecksEnd:
            self._skip_the_rest("Not reached.")

    def _add(self, check: Check) -> None:
        self.checks.append(check)
        self._on_check(check)
        if check.status == "failed":
            raise _ChecksEnd

    def _skip_the_rest(self, why: str) -> None:
        for layer in LAYERS[len(self.checks) :]:
            self._add(Check(layer, "skipped", why))

    def _check_settings(self, config: Path | None, own_server: bool) -> None:
        try:
            loaded = load_settings({}, os.environ, config)
            self.local = describe(loaded.settings, loaded.sources)
            if own_server:
                Server(loaded.settings)  # checks the folders, the model's name and its key, and starts nothing
        except (Failure, StartError) as error:
            summary, remedy = "A server could not start with this machine's settings.", "Correct that setting."
            self._add(Check("settings", "failed" if own_server else "warning", summary, remedy, str(error)))
            return
        if loaded.warnings:
            said = " ".join(loaded.warnings)
            self._add(Check("settings", "warning", "A variable is ignored.", "Correct its name.", said))
        else:
            given = sum(source != "default" for source in loaded.sources.values())
            total = len(Settings.__struct_fields__)
            self._add(Check("settings", "ok", f"This machine sets {given} of {total}, and they are valid."))

    async def _check_socket(self, own_server: bool) -> None:
        try:
            with anyio.fail_after(_PATIENCE):
                stream = await connector_for(self._url, given_ca())()
        except jackline.BadCertificate as error:
            remedy = "Give its CA with --ca, or renew it."
            self._add(Check("socket", "failed", "The server's certificate is not trusted.", remedy, str(error)))
        except Exception as error:  # the system, TLS, WebSocket and the address's parser each have their own
            said = "it did not answer" if isinstance(error, TimeoutError) else describe_failure(error)
            remedy = "Check the address, and that `jackline serve` is running there."
            if own_server:
                remedy = "Start a server with `jackline serve` or `jackline ask`, or name one with --server."
            self._add(Check("socket", "failed", "No connection could be made.", remedy, said))
        else:
            await anyio.aclose_forcefully(stream)
            self._add(Check("socket", "ok", "The address accepts connections."))

    async def _check_server(self, ask_model: bool) -> None:
        try:
            async with connect(self._url, reconnect_timeout=_PATIENCE) as client:
                self._add(Check("handshake", "ok", f"Server {client.server_id} answered."))
                await self._check_inside(client, ask_model)
        except jackline.Unauthorized as error:
            if len(self.checks) == LAYERS.index("handshake"):
                self._add(Check("handshake", "ok", "The server answered."))
            self._fail_next("The token is missing, wrong, expired or revoked.", _NEW_TOKEN, error)
        except (Failure, ValueError) as error:
            self._add(Check("handshake", "skipped", "Not tried without a token that can be sent."))
            self._fail_next("The token cannot be read, or cannot be sent safely.", "Correct the option.", error)
        except (jackline.ConnectError, jackline.WrongVersion) as error:
            remedy = "Check the address's scheme and port, the versions of both ends, and the server's log."
            self._fail_next("The peer did not complete the handshake.", remedy, error)
        except jackline.JacklineError as error:
            self._fail_next("The server did not finish the check.", "Read the server's log.", error)

    def _fail_next(self, summary: str, remedy: str, error: Exception) -> None:
        self._add(Check(LAYERS[len(self.checks)], "failed", summary, remedy, str(error)))

    async def _check_inside(self, client: jackline.Client, ask_model: bool) -> None:
        async def call(member: str, *args: str) -> Any:
            return await client.call(DOCTOR, member, *args, change=False)

        try:
            self.server = parse_result(await call("describe"), Description)
        except jackline.ServerError as error:
            if error.code == "forbidden":
                summary = "The token is valid, but the other checks need an operator's, for all sessions."
                self._fail_next(summary, _NEW_TOKEN, error)
            if error.code != "service_not_found":
                raise
        access = client.access
        self._add(Check("token", "ok", f"Accepted, with the role {access.role}." if access else "None is needed here."))
        if self.server is None:
            self._skip_the_rest(f"This server has no {DOCTOR}.")
            return
        for layer in LAYERS[len(self.checks) : None if ask_model else LAYERS.index("model")]:
            if layer == "sandbox" and layer not in self.server.settings:
                self._add(Check(layer, "skipped", "This server is of a version that has none."))
            else:
                self._add(parse_result(await call("check", layer), Check))
        self._skip_the_rest("Left out by --offline.")
