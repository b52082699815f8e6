"""Keeping an MCP server connected, and its tools in the toolbox. All sessions share it."""

import logging
import random
from collections.abc import Iterator
from typing import Any

import trio

from jackline_protocol import ProtocolValidationError, encode_cbor
from jackline_protocol._mcp import parameters, prefix, tool_name

from ..settings import AgentSettings
from ..tools.base import CallContext, Tool, ToolError, ToolOutcome
from ..tools.output import printable
from ..tools.pools import FILE_THREADS, Share
from ..tools.toolbox import Toolbox
from .config import ServerConfig
from .connection import McpConnection, McpFault, explain

log = logging.getLogger("jackline")

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
_STABLE = 30.0  # seconds of life after which the delay starts again
_PROBE_TIMEOUT = 10.0
_MAX_DESCRIPTION = 4000
_MAX_SPEC_BYTES = 512 * 1024  # of one server's tools
_OPENAI_TOOLS = 128


class McpTool(Tool[dict[str, Any]]):
    """A tool of an MCP server. It has the highest risk and is never repeated, whatever the server's hints say."""

    arguments = dict[str, Any]
    may_linger = True

    def __init__(self, server: "McpSupervisor", own_name: str, description: str, schema: dict[str, Any]) -> None:
        self.name = tool_name(server.config.name, own_name)
        self.description = printable(description[:_MAX_DESCRIPTION])
        self.schema = parameters(schema)
        self._server = server
        self._own_name = own_name

    async def run(self, context: CallContext, arguments: dict[str, Any]) -> ToolOutcome:
        return await self._server.call(self._own_name, arguments, context.workspace.share_of(FILE_THREADS))


class McpSupervisor:
    def __init__(self, config: ServerConfig, settings: AgentSettings, toolbox: Toolbox) -> None:
        self.config = config
        self.tried = trio.Event()  # the first start has worked or failed
        self.problem: str | None = None  # why the latest start failed
        self._title = f"MCP server {config.name!r}"
        self._prefix = prefix(config.name)
        self._settings = settings
        self._toolbox = toolbox
        self._connection: McpConnection | None = None
        self._start_ended = trio.Event()

    async def run(self, mark: str) -> None:
        for warning in self.config.warnings:
            log.warning("%s of %s: %s", self._title, self.config.file, warning)
        delay = _FIRST_DELAY
        while True:
            began, connection = trio.current_time(), McpConnection(self.config)
            why = await self._serve(connection, mark)
            if self._connection is not connection:
                if why != self.problem:
                    log.warning(
                        "%s of %s did not start, and will be tried again: %s", self._title, self.config.file, why
                    )
                self._toolbox.outages[self._prefix] = self._not_run(why)
                self._announce(why)
            else:
                log.warning("%s is lost, and will be started again: %s", self._title, why)
                delay = _FIRST_DELAY if trio.current_time() - began > _STABLE else delay
            await trio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, _LONGEST_DELAY)

    async def call(self, tool: str, arguments: dict[str, Any], threads: Share) -> ToolOutcome:
        connection = await self._connected()
        timeout = self._settings.mcp_timeout
        with trio.move_on_after(timeout) as waiting:
            if (outcome := await connection.call(tool, arguments, threads)) is not None:
                return outcome
        if not connection.lost:  # other sessions' calls go on, unless the whole server hangs
            await connection.probe(min(timeout, _PROBE_TIMEOUT))
        what = f"gave no answer in {timeout:g} s (mcp_timeout)" if waiting.cancelled_caught else "was lost in mid-call"
        return ToolOutcome(f"The {self._title} {what}. Its effect is unknown.", is_error=True, effect_unknown=True)

    async def _connected(self) -> McpConnection:
        if self.config.url and self._connection and not self._connection.lost:
            # An HTTP server goes away in silence. If the call itself found that out, its effect would be unknown.
            await self._connection.probe(_PROBE_TIMEOUT, may_be_busy=True)
        with trio.move_on_after(self._settings.mcp_start_timeout):
            if self.problem is None and (self._connection is None or self._connection.lost):
                await self._start_ended.wait()
        if self._connection is None or self._connection.lost:
            raise ToolError(self._not_run(self.problem or "it is being started again"))
        return self._connection

    def _not_run(self, why: str) -> str:
        return f"Not run: the {self._title} is not available: {why}."

    def _announce(self, problem: str | None) -> None:
        self.problem = problem
        self.tried.set()
        self._start_ended.set()
        self._start_ended = trio.Event()

    async def _serve(self, connection: McpConnection, mark: str) -> str:
        """Connect, and keep the server's tools on offer until the connection ends. Returns why it ended."""
        timeout = self._settings.mcp_start_timeout
        try:
            with trio.move_on_after(timeout) as listing:
                async with connection.opened(mark):
                    while not connection.lost:
                        self._offer(await connection.tools())
                        listing.deadline = float("inf")
                        if self._connection is not connection:
                            self._connection = connection
                            self._announce(None)
                        await connection.news()
                        # A server that does one thing at a time may first have a call to finish.
                        listing.relative_deadline = timeout + self._settings.mcp_timeout
                return connection.lost
        except Exception as error:
            return explain(error)
        return f"it gave no answer in {timeout:g} s; run it by hand to see why, or raise mcp_start_timeout"

    def _offer(self, listed: list[Any]) -> None:
        tools = list(self._usable(listed))
        self._toolbox.outages.pop(self._prefix, None)
        if self._toolbox.offer(self._prefix, tools):
            log.info("%s offers %d tools", self._title, len(tools))
            if (count := len(self._toolbox.specs)) > _OPENAI_TOOLS:
                log.warning('there are %d tools, and OpenAI takes %d: choose with "tools"', count, _OPENAI_TOOLS)

    def _usable(self, listed: list[Any]) -> Iterator[McpTool]:
        size = 0
        for each in listed:
            if self.config.tools.allows(each.name):
                tool = McpTool(self, each.name, each.description or each.title or each.name, each.input_schema)
                try:
                    size += len(encode_cbor([tool.name, tool.description, tool.schema]))
                except ProtocolValidationError:
                    log.warning("the tool %s is left out: its schema cannot be stored", tool.name)
                    continue
                if size > _MAX_SPEC_BYTES:
                    raise McpFault(
                        f'its tools take over {_MAX_SPEC_BYTES >> 10} KiB to describe; choose some with "tools"'
                    )
                yield tool
