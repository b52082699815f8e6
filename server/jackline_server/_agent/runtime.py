"""What the agents of all sessions share: the server's settings, the models and the tools."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import trio

from jackline_journal._words import ASK_HUMAN, EVERY_TOOL, FINAL_ANSWER
from jackline_protocol._advice import did_you_mean
from jackline_protocol._functions import FunctionTool
from jackline_protocol._mcp import prefix

from .._hosting import ServiceError
from . import member_settings
from .checkpoints.stores import Checkpoints
from .hooks import HookCaller, Hooks
from .mcp.servers import supervisors
from .models.base import Provider
from .models.catalogue import Catalogue
from .models.registry import default_model
from .sandbox import Sandbox, is_wanted
from .settings import AgentSettings, check_overrides, in_force, invalid, real_folder
from .tools import user_schemas
from .tools.paths import real
from .tools.toolbox import ChosenTools, Toolbox, check_names

_MAX_DECLARED_BYTES = 256 * 1024

NO_MODEL = (
    "No model is set. Start the server with OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY "
    "set, or with --model PROVIDER:NAME.\nFor Ollama: --model ollama:qwen3"
)
NO_SANDBOX = "approve auto needs the sandbox, which is off on this server; start the server with --sandbox on"


class Runtime:
    """The constructor raises `ValueError` for a setting that cannot work.

    The sandbox hides the `private` files, and checkpoints leave them out. `shares_folder` says that other machines may
    use the data folder.
    """

    def __init__(
        self,
        settings: AgentSettings,
        tools: Sequence[FunctionTool],
        hooks: Hooks,
        provider: Provider | None,
        private: Sequence[str | Path],
        data_folder: Path,
        *,
        shares_folder: bool,
    ) -> None:
        workspace = real_folder(settings.workspace or ".")
        confined = settings.workspace is not None or bool(settings.allow_workspace)
        self._allowed = [workspace, *map(real_folder, settings.allow_workspace)] if confined else None
        model, sandboxed = settings.model or default_model(os.environ), is_wanted(settings)
        self.settings = msgspec.structs.replace(
            settings, workspace=str(workspace), model=model, sandbox="on" if sandboxed else "off"
        )
        self.toolbox = Toolbox(tools, settings.tools, confined=sandboxed)
        self._mcp = supervisors(settings, self.toolbox)
        members_folder, self.forks_folder = data_folder / "workspaces", real(data_folder / "forks")
        private = [*private, members_folder, self.forks_folder, data_folder / "checkpoints"]
        self.checkpoints = Checkpoints(self.settings, data_folder / "checkpoints", private, over_network=shares_folder)
        self.sandbox = Sandbox(settings, private, [server.config for server in self._mcp]) if sandboxed else None
        for name in settings.tools or ():
            self._check_known(name, None)
        self._members_folder = Path(os.path.realpath(members_folder))
        self._member_tools = self._tools_for_members()
        self.hooks = HookCaller(hooks)
        self.engine_name: str | None = None  # set if an engine takes the place of the model and the tools
        self.mark = ""  # starts the mark of each tool's processes; known once the store is open
        self.models = Catalogue(model, settings.base_url, settings.model_header, os.environ, provider)

    def _tools_for_members(self) -> list[str]:
        settings = self.settings
        for name in settings.member_tools or ():
            self._check_known(name, settings.tools)
        if settings.member_tools is not None:
            if "bash" in settings.member_tools and self.sandbox is None:
                raise ValueError("member_tools: members can have bash only with --sandbox on")
            return settings.member_tools
        builtin = [*(tool.name for tool in self.toolbox.builtin), ASK_HUMAN]
        return [name for name in builtin if self.toolbox.has(name) and (name != "bash" or self.sandbox is not None)]

    def settings_of(self, member: str | None, stored: dict[str, Any]) -> tuple[AgentSettings, ChosenTools]:
        """The settings in force in a session that has this owner and these of its own, and its choice of tools."""
        if member is None:
            return in_force(self.settings, stored), stored.get("tools")
        kept = member_settings.permitted(base := self._for_member(member), stored)
        return in_force(base, kept), kept["tools"]

    def _for_member(self, member: str) -> AgentSettings:
        return member_settings.for_member(self.settings, self._members_folder, member, self._member_tools)

    def _check_for_member(self, overrides: dict[str, Any], member: str) -> dict[str, Any]:
        """Comes before all other checks, whose errors tell of the server's folders, models and tools."""
        if self.engine_name is not None:
            raise ServiceError("forbidden", "this server hosts another agent, which cannot be confined for members")
        base = self._for_member(member)
        for name, value in check_overrides(overrides).items():
            if objection := member_settings.objection(base, name, value):
                raise ServiceError("forbidden", f"in a member's session, {objection}")
        return {name: value for name, value in overrides.items() if name != "workspace"}

    def start_tools(self, nursery: trio.Nursery) -> None:
        for server in self._mcp:
            nursery.start_soon(server.run, f"{self.mark}:mcp")

    async def tools_known(self) -> None:
        """Wait until each MCP server has started or failed to, so that a first run has the same tools as the next."""
        for server in self._mcp:
            await server.tried.wait()

    async def check_new(self, overrides: dict[str, Any], principal: str, member: str | None) -> dict[str, Any]:
        """Also stores the workspace, so that the session keeps it wherever a later server is started."""
        if member is None:
            overrides = {**overrides, "workspace": overrides.get("workspace") or self.settings.workspace}
        return await self.check_from(overrides, principal, member)

    async def check_from(self, overrides: dict[str, Any], principal: str, member: str | None) -> dict[str, Any]:
        """As `check`, for the session of `member`. Client tools that the settings declare become this principal's."""
        checked = self.check(overrides if member is None else self._check_for_member(overrides, member))
        declared = [each for each in checked.get("tools") or () if isinstance(each, dict)]
        if (size := len(msgspec.json.encode(declared))) > _MAX_DECLARED_BYTES:
            raise invalid(f"the tools' declarations have {size:,} bytes, and the limit is {_MAX_DECLARED_BYTES:,}")
        for tool in declared:
            tool["principal"] = principal
            if tool["parameters"].get("type") != "object":
                raise invalid(f"the schema of the tool {tool['name']} must have the type object")
            if fault := await user_schemas.fault_of(tool["parameters"], principal):
                raise invalid(f"the schema of the tool {tool['name']} cannot be used: {fault}")
        return checked

    async def check_output(self, schema: dict[str, Any], principal: str) -> None:
        self._refuse_for_an_engine("a typed result")
        if fault := await user_schemas.fault_of(schema, principal):
            raise invalid(f"the schema of the output cannot be used: {fault}")

    def check(self, overrides: dict[str, Any]) -> dict[str, Any]:
        checked = check_overrides(overrides)
        settings = in_force(self.settings, checked)
        if self.settings.approve == "none" and checked.get("approve") not in (None, "none"):
            raise invalid("this server runs with approve none, which a session cannot loosen")
        if checked.get("approve") == "auto" and self.sandbox is None:
            raise invalid(NO_SANDBOX)
        if "workspace" in checked:
            checked["workspace"] = str(self.workspace(settings))
        if checked.get("model"):
            self.provider(settings)
        for name in ("instructions", "tools"):
            if checked.get(name) is not None:
                self._refuse_for_an_engine(f"the setting {name}")
        self._check_tools([each for each in checked.get("tools") or () if each != EVERY_TOOL])
        return checked

    def _refuse_for_an_engine(self, what: str) -> None:
        if self.engine_name is not None:
            raise invalid(f"this server hosts another agent, which has its own prompt and tools and cannot take {what}")

    def _check_tools(self, chosen: list[str | dict[str, Any]]) -> None:
        try:
            check_names([each if isinstance(each, str) else each["name"] for each in chosen])
            for each in chosen:
                if isinstance(each, str):
                    self._check_known(each, self.settings.tools)
                elif each["name"] in (ASK_HUMAN, FINAL_ANSWER):
                    raise ValueError(f"the name {each['name']} is the server's own; give that tool another")
        except ValueError as error:
            raise invalid(str(error)) from None

    def _check_known(self, name: str, offered: Sequence[str] | None) -> None:
        """An MCP server may name its tools later, so any name with its prefix is let through."""
        of_mcp = name.startswith(tuple(prefix(server.config.name) for server in self._mcp))
        if not (of_mcp or name in self.toolbox.known) or (offered is not None and name not in offered):
            names = self.toolbox.known if offered is None else offered
            advice = did_you_mean(name, names, str) or f"It offers: {', '.join(names) or 'none'}."
            raise ValueError(f"tools: this server offers no tool {name!r}. {advice}")

    def members_workspace(self, settings: AgentSettings) -> Path:
        if self.engine_name is not None:
            raise invalid("this server hosts another agent, which cannot be confined for members")
        folder = Path(settings.workspace or "")
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise invalid(f"the workspace cannot be made: {error.strerror}") from None
        return folder

    def workspace(self, settings: AgentSettings) -> Path:
        try:
            folder = real_folder(os.path.join(self.settings.workspace or "", settings.workspace or ""))
        except ValueError as error:
            raise invalid(f"the workspace {error}") from None
        if (
            self._allowed is not None
            and not any(map(folder.is_relative_to, self._allowed))
            and self.forks_folder not in folder.parents
        ):
            raise invalid(
                f"the workspace {folder} is outside the server's folders; start it with --allow-workspace {folder}"
            )
        if self.sandbox is not None:
            self.sandbox.check(folder)
        return folder

    def provider(self, settings: AgentSettings) -> Provider:
        if (model := settings.model) is None:
            raise ServiceError("no_model", NO_MODEL)
        try:
            return self.models.provider(model)
        except ValueError as error:
            raise invalid(str(error)) from None

    async def window(self, settings: AgentSettings) -> int | None:
        """In tokens. None if it is unknown, as for a model that cannot be used or a price list that will not load."""
        try:
            return settings.context_window or await self.models.window(settings.model or "")
        except (ValueError, OSError):
            return None

    def known_window(self, settings: AgentSettings) -> int | None:
        return settings.context_window or self.models.known_window(settings.model or "")
