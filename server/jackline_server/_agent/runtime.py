"""What the agents of all sessions share: the server's settings, the models and the tools."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import trio

from jackline_protocol._entries import Usage

from .._hosting.errors import ServiceError
from .hooks import HookCaller, Hooks
from .mcp.servers import supervisors
from .models import prices
from .models.base import Provider
from .models.registry import default_model, open_provider
from .settings import AgentSettings, check_overrides, in_force, invalid, real_folder
from .tools.base import Tool
from .tools.toolbox import Toolbox

NO_MODEL = (
    "No model is set. Start the server with OPENAI_API_KEY or ANTHROPIC_API_KEY set, or with --model PROVIDER:NAME.\n"
    "For Ollama: --model openai:qwen3 --base-url http://localhost:11434/v1"
)
_MAX_MODELS = 100


class Runtime:
    """Making one raises `ValueError` for a setting that cannot work."""

    def __init__(self, settings: AgentSettings, tools: Sequence[Tool[Any]], hooks: Hooks) -> None:
        workspace = real_folder(settings.workspace or ".")
        confined = settings.workspace is not None or bool(settings.allow_workspace)
        self._allowed = [workspace, *map(real_folder, settings.allow_workspace)] if confined else None
        model = settings.model or default_model(os.environ)
        self.settings = msgspec.structs.replace(settings, workspace=str(workspace), model=model)
        self.toolbox = Toolbox(tools)
        self._mcp = supervisors(settings, self.toolbox)
        self.hooks = HookCaller(hooks)
        self.engine_name: str | None = None  # set if an engine takes the place of the model and the tools
        self.mark = ""  # starts the mark of each tool's processes; known once the store is open
        self._providers = {} if model is None else {model: open_provider(model, settings.base_url, os.environ)}
        self._windows: dict[Provider, int | None] = {}

    def start_tools(self, nursery: trio.Nursery) -> None:
        for server in self._mcp:
            nursery.start_soon(server.run, f"{self.mark}:mcp")

    async def tools_known(self) -> None:
        """Wait until each MCP server has started or failed to, so that a first run has the same tools as the next."""
        for server in self._mcp:
            await server.tried.wait()

    def check_new(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """A new session keeps its workspace, wherever a later server is started."""
        return self.check({**overrides, "workspace": overrides.get("workspace") or self.settings.workspace})

    def check(self, overrides: dict[str, Any]) -> dict[str, Any]:
        checked = check_overrides(overrides)
        settings = in_force(self.settings, checked)
        if self.settings.approve == "none" and checked.get("approve") not in (None, "none"):
            raise invalid("this server runs with approve none, which a session cannot loosen")
        if "workspace" in checked:
            checked["workspace"] = str(self.workspace(settings))
        if checked.get("model"):
            self.provider(settings)
        return checked

    def workspace(self, settings: AgentSettings) -> Path:
        try:
            folder = real_folder(os.path.join(self.settings.workspace or "", settings.workspace or ""))
        except ValueError as error:
            raise invalid(f"the workspace {error}") from None
        if self._allowed is not None and not any(map(folder.is_relative_to, self._allowed)):
            raise invalid(
                f"the workspace {folder} is outside the server's folders; start it with --allow-workspace {folder}"
            )
        return folder

    def provider(self, settings: AgentSettings) -> Provider:
        if (model := settings.model) is None:
            raise ServiceError("no_model", NO_MODEL)
        if model not in self._providers:
            vendor = model.strip().partition(":")[0]
            if vendor == "script":
                raise invalid("only the server's own --model can name a script")
            if len(self._providers) >= _MAX_MODELS:
                raise ServiceError("limit_exceeded", f"a server uses at most {_MAX_MODELS} models until it restarts")
            try:
                self._providers[model] = open_provider(model, self._base_url_for(vendor), os.environ)
            except ValueError as error:
                raise invalid(str(error)) from None
        return self._providers[model]

    def use_provider(self, provider: Provider) -> None:
        """In place of the server's own model."""
        self._providers[self.settings.model or ""] = provider

    async def window(self, settings: AgentSettings) -> int | None:
        provider = self.provider(settings)
        if settings.context_window or not prices.may_be_listed(provider):
            return settings.context_window
        if provider not in self._windows:
            self._windows[provider] = await trio.to_thread.run_sync(prices.context_window, provider)
        return self._windows[provider]

    def known_window(self, settings: AgentSettings) -> int | None:
        provider = self._providers.get(settings.model or "")
        return settings.context_window or (None if provider is None else self._windows.get(provider))

    async def priced(self, provider: Provider, usage: Usage | None) -> Usage | None:
        if usage is None or usage.cost is not None:
            return usage
        if not prices.may_be_listed(provider):
            return msgspec.structs.replace(usage, cost=prices.cost(provider, usage))
        return msgspec.structs.replace(usage, cost=await trio.to_thread.run_sync(prices.cost, provider, usage))

    async def aclose(self) -> None:
        for provider in self._providers.values():
            await provider.aclose()

    def _base_url_for(self, vendor: str) -> str | None:
        """Another vendor's key must not go to the address that was meant for the server's own model."""
        own = (self.settings.model or vendor).startswith(vendor)
        set_up = any(os.environ.get(f"{vendor.upper()}_{name}") for name in ("API_KEY", "BASE_URL"))
        return self.settings.base_url if own or not set_up else None
