"""Lending a session the tools of the editor's MCP servers, beside those that it has."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
from acp import schema
from anyio.abc import TaskGroup, TaskStatus

import jackline
from jackline_journal._words import EVERY_TOOL
from jackline_protocol._extras import explain_import

from .._terminal import one_line

_SOURCE = "editor"  # starts these tools' names, so that they never take the place of the server's own MCP tools

ChosenTools = list[str | dict[str, Any]] | None  # a session's setting `tools`, as it is stored


class LentTools:
    def __init__(self, session: jackline.Session, principal: str, notes: list[str]) -> None:
        """`principal` is this client's. What the person should know is added to `notes`."""
        self._session = session
        self._principal = principal
        self._notes = notes
        self._scope = anyio.CancelScope()

    async def open(self, servers: Sequence[Any], cwd: str, chosen: ChosenTools, tasks: TaskGroup) -> None:
        """Start the servers, and put their tools in the place of those that an editor lent the session before."""
        if not servers and not any(map(_is_lent, chosen or ())):
            return
        own = await tasks.start(self._own_tasks)
        groups = await self._start(servers, cwd, own)
        try:
            tools = await self._declare(groups, chosen)
        except jackline.ServerError as error:  # such as a viewer's token, or a server that hosts another agent
            self._notes.append(f"The editor's MCP servers are not used: {error.message}")
            tools = []
        if tools:
            own.start_soon(self._serve, tools)
        else:
            self.close()

    def close(self) -> None:
        self._scope.cancel()

    async def _own_tasks(self, *, task_status: TaskStatus[TaskGroup]) -> None:
        with self._scope:
            async with anyio.create_task_group() as tasks:
                task_status.started(tasks)
                await anyio.sleep_forever()

    async def _serve(self, tools: list[jackline.FunctionTool]) -> None:
        with suppress(jackline.JacklineError):  # the next turn fails for the same reason, and says it
            await self._session.serve(tools)

    async def _start(self, given: Sequence[Any], cwd: str, own: TaskGroup) -> dict[str, list[jackline.FunctionTool]]:
        """Returns the tools of each server, by its name."""
        try:
            from .mcp_server import McpServer  # its library is slow to load
        except ImportError as error:
            self._notes.append(explain_import(error, "Starting the editor's MCP servers", "mcp"))
            return {}
        servers: dict[str, McpServer] = {}
        async with anyio.create_task_group() as starting:
            for each in given:
                if not isinstance(each, schema.McpServerStdio):
                    self._left_out(each.name, "only those on standard input and output are started")
                elif each.name in servers:
                    self._left_out(each.name, "another has the same name")
                else:
                    servers[each.name] = McpServer(each, cwd, _SOURCE, own)
                    starting.start_soon(servers[each.name].start)
        for server in servers.values():
            if server.problem:
                self._left_out(server.name, f"{server.problem}. Run it by hand to see why")
        return {name: server.tools for name, server in servers.items() if server.tools}

    async def _declare(
        self, groups: dict[str, list[jackline.FunctionTool]], chosen: ChosenTools
    ) -> list[jackline.FunctionTool]:
        """Returns the tools that the server took. One that it refuses does not cost the others their place."""
        kept = [each for each in ([EVERY_TOOL] if chosen is None else chosen) if not _is_lent(each)]
        declared = [each for each in chosen or () if isinstance(each, dict)]
        if any(each["principal"] != self._principal for each in declared):
            # To declare them again would take them from that principal's clients.
            self._notes.append("The editor's MCP servers are not used: this session has another principal's tools.")
            return []
        while True:
            tools = [tool for group in groups.values() for tool in group]
            if _descriptions(tools) == [_description(each) for each in declared if _is_lent(each)]:
                return tools  # a change would forget which tools are allowed for the session
            try:
                await self._session.configure(tools=[*kept, *tools] if tools or kept != [EVERY_TOOL] else None)
            except jackline.ServerError as error:
                if error.code != "service_invalid_value" or not tools:
                    raise
                self._drop_cause(groups, error.message)
            else:
                return tools

    def _drop_cause(self, groups: dict[str, list[jackline.FunctionTool]], refusal: str) -> None:
        """Drop the tool that the refusal names. If it names none there are too many, so drop the largest server."""
        words = set(re.findall(r"[\w-]+", refusal))
        for group in groups.values():
            if named := next((tool for tool in group if tool.name in words), None):
                group.remove(named)
                self._notes.append(f"One of the editor's tools is left out: {refusal}")
                return
        largest = max(groups, key=lambda name: len(groups[name]))
        del groups[largest]
        self._left_out(largest, refusal)

    def _left_out(self, server: str, why: str) -> None:
        self._notes.append(f"The editor's MCP server {one_line(server, 60)} is not used: {why.rstrip('.')}.")


def _is_lent(tool: str | dict[str, Any]) -> bool:
    return isinstance(tool, dict) and tool["name"].startswith(f"{_SOURCE}__")


def _descriptions(tools: list[jackline.FunctionTool]) -> list[tuple[Any, ...]]:
    return [(tool.name, tool.description, tool.schema) for tool in tools]


def _description(declared: dict[str, Any]) -> tuple[Any, ...]:
    return declared["name"], declared["description"], declared["parameters"]
