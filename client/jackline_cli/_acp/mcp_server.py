"""One of the editor's MCP servers, as a child process whose tools are client tools."""

import json
import logging
import os
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from acp import schema
from anyio.abc import TaskGroup
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

import jackline
from jackline_protocol._mcp import block_text, parameters, tool_name
from jackline_protocol._text import storable_text

_START_TIMEOUT = 30.0
_PROBE_TIMEOUT = 10.0
_MAX_PAGES = 100
_MAX_DESCRIPTION = 4000

for _name in ("mcp", "client"):  # the SDK's loggers, which quote payloads
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class McpServer:
    """A call that finds the process dead or hung starts another. A call that the process dies in is not repeated."""

    def __init__(self, given: schema.McpServerStdio, cwd: str, source: str, tasks: TaskGroup) -> None:
        """The names of its tools start with `source`. Its process ends when `tasks` is cancelled."""
        self.name = given.name
        self.tools: list[jackline.FunctionTool] = []
        self.problem: str | None = None  # why the latest start failed
        # The SDK adds a few ordinary variables such as PATH, so the process never sees Jackline's token or keys.
        env = {variable.name: variable.value for variable in given.env}
        self._process = StdioServerParameters(command=given.command, args=given.args, env=env, cwd=cwd)
        self._source = source
        self._tasks = tasks
        self._client: Client | None = None
        self._life = anyio.CancelScope()
        self._turn = anyio.Lock()

    async def start(self) -> None:
        """Returns once it has started or failed to."""
        self._life.cancel()
        self._client, tried = None, anyio.Event()
        self._life = anyio.CancelScope(deadline=anyio.current_time() + _START_TIMEOUT)
        self._tasks.start_soon(self._live, self._life, tried)
        await tried.wait()

    async def _live(self, life: anyio.CancelScope, tried: anyio.Event) -> None:
        us = types.Implementation(name="jackline", version=version("jackline"))
        problem = f"it gave no answer in {_START_TIMEOUT:g} s"
        try:
            with life, open(os.devnull, "w") as nowhere:  # it may print its secrets
                transport = stdio_client(self._process, errlog=nowhere)
                # Checking results would fetch whatever the server's schema refers to.
                async with Client(transport, client_info=us, validate_tool_results=False, cache=None) as client:
                    self.tools = list({tool.name: self._as_tool(tool) for tool in await _listed(client)}.values())
                    self._client, self.problem, life.deadline = client, None, float("inf")
                    tried.set()
                    await anyio.sleep_forever()
        except Exception as error:  # whatever the process does, the editor's link goes on
            problem = error.strerror.lower() if isinstance(error, OSError) and error.strerror else "it failed or exited"
        finally:
            if not tried.is_set():
                self.problem = problem
                tried.set()

    def _as_tool(self, listed: types.Tool) -> jackline.FunctionTool:
        """It has the highest risk and is never repeated, whatever the server's hints say."""

        async def call(arguments: dict[str, Any]) -> jackline.ToolResult:
            return _result(await self._call(listed.name, arguments))

        description = (listed.description or "").strip() or (listed.title or "").strip() or "No description."
        call.__doc__ = storable_text(description[:_MAX_DESCRIPTION])
        name = tool_name(self.name, listed.name, self._source)
        return jackline.tool(name=name, schema=parameters(listed.input_schema))(call)

    async def _call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Any error but `ToolError` leaves the call's effect unknown."""
        async with self._turn:
            if not await self._answers():
                await self.start()
            if self._client is None:
                raise jackline.ToolError(f"Not run: the editor's MCP server did not start again: {self.problem}.")
            try:
                return await self._client.call_tool(tool, arguments)
            except ConnectionClosedError:
                raise ConnectionError("the editor's MCP server was lost in mid-call") from None

    async def _answers(self) -> bool:
        """If the call itself found the process dead, its effect would be unknown. The newest protocol has no ping."""
        if self._client is None:
            return False
        try:
            with anyio.fail_after(_PROBE_TIMEOUT):
                await self._client.list_tools()
        except Exception:
            return False
        return True


async def _listed(client: Client) -> list[types.Tool]:
    found: list[types.Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:  # as a server with no tools answers
                raise
            break
        found += page.tools
        if not (cursor := page.next_cursor):
            break
    return found


def _result(result: types.CallToolResult) -> jackline.ToolResult:
    parts = [block_text(block, "text is") for block in result.content]
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return jackline.ToolResult("\n".join(parts) or "(no output)", is_error=result.is_error)
