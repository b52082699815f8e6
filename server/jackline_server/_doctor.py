"""The checks of `jackline doctor` that only the server can make. They open no session and keep nothing."""

import os
import platform
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
import trio

from jackline_journal.entries import Record
from jackline_protocol._services import DOCTOR
from jackline_protocol._text import clean_text

from ._agent import (
    NO_MODEL,
    VENDORS,
    ModelError,
    Provider,
    ProviderRequest,
    Reply,
    Runtime,
    ToolSpec,
    UserMessage,
    key_variable,
    working_bubblewrap,
)
from ._hosting import Service, read
from ._settings import Settings
from ._store import Sql, Store, StoreError

_LOW_DISK = 256 * 2**20
_ASK = ProviderRequest("This is a connection test.", "", [], [UserMessage("Reply with the word: ready")], 2048)
_PING = ToolSpec("ping", "Send a word.", {"type": "object", "properties": {"word": {"type": "string"}}})
_CALL = replace(_ASK, tools=[_PING], messages=[UserMessage("Call the tool ping with the word: ready")])
# Vendors cache no prefix below a length, which for some models is 4,096 tokens.
_LONG = replace(_ASK, situation="".join(f"Line {number} only fills the prompt.\n" for number in range(700)))
_PLAIN_TEXT = (
    "model",
    "approve",
    "sandbox",
    "sandbox_read",
    "sandbox_write",
    "sandbox_hide",
    "thinking",
    "log_format",
    "data",
    "workspace",
    "allow_workspace",
    "tls_cert",
    "tls_key",
)
_ADDRESSES = ("listen", "origin", "base_url", "otlp_endpoint")


class Check(Record):
    """`said` is wording from elsewhere, which could quote a secret, so a report leaves it out."""

    layer: str
    status: Literal["ok", "warning", "failed", "skipped"]
    summary: str
    remedy: str | None = None
    said: str | None = None


class Shown(Record):
    value: Any
    source: str


class Description(Record):
    version: str
    python: str
    system: str
    settings: dict[str, Shown]


def describe(settings: Settings, sources: Mapping[str, str]) -> Description:
    shown = {}
    for name, value in msgspec.structs.asdict(settings).items():
        source = sources.get(name) or ("default" if value == getattr(Settings(), name) else "code")
        shown[name] = Shown(_shareable(name, value), clean_text(source))
    from importlib.metadata import version  # slow to import

    return Description(version("jackline"), platform.python_version(), platform.system(), shown)


def _shareable(name: str, value: Any) -> Any:
    """Text is withheld unless its setting is known to hold no secret."""
    if isinstance(value, list):
        return [_shareable(name, item) for item in value]
    if not isinstance(value, str):
        return value
    if name in _PLAIN_TEXT or (name == "listen" and "://" not in value.removeprefix("unix://")):
        return clean_text(value)
    if name in _ADDRESSES:
        with suppress(ValueError):
            if (parts := urlsplit(value)).hostname:
                return clean_text(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
    return "[withheld]"


class Doctor(Service):
    service_id = DOCTOR

    def __init__(
        self, settings: Settings, sources: Mapping[str, str], runtime: Runtime, store: Store, folder: Path
    ) -> None:
        self._settings = settings
        self._sources = sources
        self._runtime = runtime
        self._store = store
        self._folder = folder

    @read
    def describe(self) -> Description:
        return describe(self._settings, self._sources)

    @read
    async def check(self, layer: Literal["store", "sandbox", "credentials", "model", "tools", "cache"]) -> Check:
        if layer == "store":
            return await self._check_store()
        if layer == "sandbox":
            return await self._check_sandbox()
        if self._runtime.engine_name is not None:
            return Check(layer, "skipped", f"The agent {self._runtime.engine_name} calls its own model.")
        if self._runtime.settings.model is None:
            return Check(layer, "failed", "No model is set.", NO_MODEL.partition(". ")[2])
        provider = self._runtime.provider(self._runtime.settings)
        if provider.name == "script":
            return Check(layer, "skipped", "The model is scripted: there is no real one to ask.")
        if layer == "credentials":
            variable = key_variable(VENDORS[provider.name], os.environ)
            if os.environ.get(variable, "").strip():
                return Check(layer, "ok", f"The server has {variable}.")
            return Check(layer, "ok", f"The server has no {variable}, so it sends no key.")
        try:
            checks = {"model": self._check_model, "tools": self._check_tools, "cache": self._check_cache}
            return await checks[layer](provider)
        except ModelError as error:
            return _blame(layer, error)

    async def _check_store(self) -> Check:
        try:
            await self._store.write(_write_and_erase)
            free = (await trio.to_thread.run_sync(shutil.disk_usage, self._folder)).free
        except (StoreError, OSError) as error:
            remedy = "Check the free space and the permissions of the server's data folder, or of its --database."
            return Check("store", "failed", "A write failed.", remedy, clean_text(str(error)))
        summary = f"A write was synced. {free >> 20:,} MiB are free."
        if free < _LOW_DISK:
            return Check("store", "warning", summary, "Free some space on the data folder's disk.")
        return Check("store", "ok", summary)

    async def _check_sandbox(self) -> Check:
        sandbox = self._runtime.sandbox
        try:
            await trio.to_thread.run_sync(working_bubblewrap)
        except ValueError as error:
            if sandbox is None:
                return Check(
                    "sandbox", "skipped", "It is off, and could not be turned on.", None, clean_text(str(error))
                )
            return Check("sandbox", "failed", "No command can be confined, so none runs.", clean_text(str(error)))
        if sandbox is None:
            return Check("sandbox", "skipped", "It is off, so commands are not confined. It would work here.")
        if sandbox.warning:
            return Check("sandbox", "warning", sandbox.warning, "Give the model only MCP tools that you trust.")
        return Check("sandbox", "ok", "A command was confined.")

    async def _check_model(self, provider: Provider) -> Check:
        started, words = trio.current_time(), list[str]()
        reply = await self._ask(provider, _ASK, words)
        if not "".join(words).strip():
            remedy = "Try another --model, or a lower --thinking."
            return Check("model", "failed", f"The answer had no text (it ended with {reply.finish}).", remedy)
        seconds = trio.current_time() - started
        return Check("model", "ok", f"{provider.name}:{provider.model} answered in {seconds:.1f} s.")

    async def _check_tools(self, provider: Provider) -> Check:
        calls = (await self._ask(provider, _CALL, [])).tool_calls
        if any(call.name == _PING.name and call.malformed is None for call in calls):
            return Check("tools", "ok", "The model called a tool.")
        summary = (
            "The model's tool call was not usable." if calls else "The model was told to call a tool, and did not."
        )
        return Check("tools", "failed", summary, "Use a model that can call tools, and turn them on in its server.")

    async def _check_cache(self, provider: Provider) -> Check:
        await self._ask(provider, _LONG, [])
        usage = (await self._ask(provider, _LONG, [])).usage
        if usage is not None and usage.cache_read:
            return Check(
                "cache", "ok", f"A repeated request read {usage.cache_read:,} of {usage.input:,} tokens from it."
            )
        remedy = (
            "Try again, as a cache can lag. If it stays so, the model's server or a proxy does not cache or report it."
        )
        return Check("cache", "warning", "A repeated request reported no cached tokens.", remedy)

    async def _ask(self, provider: Provider, request: ProviderRequest, words: list[str]) -> Reply:
        settings = self._runtime.settings
        reply = Reply(words.append, lambda _: None, lambda: None)
        request = replace(request, thinking=settings.thinking, window=settings.context_window)
        with trio.move_on_after(settings.stall_timeout):
            await provider.stream(provider.encode(request), reply)
            return reply
        remedy = "check the model's server, or raise --stall-timeout"
        raise ModelError("timeout", f"The model gave no whole answer in {settings.stall_timeout:g} s; {remedy}.")


def _write_and_erase(db: Sql) -> None:
    """An update that changes nothing would never reach the disk."""
    db.execute("INSERT INTO removed VALUES ('doctor')")
    db.execute("DELETE FROM removed WHERE incarnation = 'doctor'")


def _blame(layer: str, error: ModelError) -> Check:
    ours, _, theirs = error.message.partition(" It said: ")
    summary, _, remedy = ours.partition("; ")
    remedy = remedy[:1].upper() + remedy[1:] if remedy else "Try again, then check the model's server."
    status: Literal["warning", "failed"] = "warning" if layer == "cache" else "failed"
    return Check(layer, status, summary.rstrip(".") + ".", remedy, theirs or error.raw)
