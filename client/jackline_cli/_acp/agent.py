"""The methods that an editor calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, cast

import acp
import anyio
from acp import schema
from anyio.abc import TaskGroup

import jackline
from jackline_journal._transcript import TranscriptState

from .._connecting import explain
from .._prompter import Prompter
from .content import read_prompt
from .conversation import EditorSession, failure
from .editor import Editor

_PROTOCOL_VERSION = 1


async def serve(
    client: jackline.Client, server: str | None, settings: dict[str, Any], variables: dict[str, str] | None
) -> None:
    """Until standard input ends. Runs go on after that."""
    async with anyio.create_task_group() as tasks:
        # The SDK answers "method not found" for the methods of its interface that are left out.
        await acp.run_agent(cast(acp.Agent, _EditorAgent(client, server, settings, variables, tasks)))
        tasks.cancel_scope.cancel()


class _EditorAgent:
    _link: acp.Client

    def __init__(
        self,
        client: jackline.Client,
        server: str | None,
        settings: dict[str, Any],
        variables: dict[str, str] | None,
        tasks: TaskGroup,
    ) -> None:
        self._client = client
        self._server = server
        self._settings = settings
        self._variables = variables
        self._tasks = tasks
        self._has_forms = False
        self._conversations: dict[str, EditorSession] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self._link = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = elicitation is not None and elicitation.form is not None
        return schema.InitializeResponse(
            protocol_version=_PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="jackline", title="Jackline", version=version("jackline")),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                session_capabilities=schema.SessionCapabilities(close=schema.SessionCloseCapabilities()),
            ),
            auth_methods=[],
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        with self._explaining():
            try:
                session = await self._client.create_session(workspace=cwd, **self._settings)
            except jackline.ServerError as error:
                if self._server is None or error.code not in ("service_invalid_value", "forbidden"):
                    raise
                session = await self._client.create_session(**self._settings)  # it lacks that folder, or forbids it
            conversation = await self._open(session, cwd)
            await conversation.lent.open(mcp_servers or [], cwd, None, self._tasks)
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with self._explaining():
            if earlier := self._conversations.pop(session_id, None):
                await earlier.aclose()
            conversation = await self._open(await self._client.session(session_id), cwd)
            history = await conversation.replay()
            await conversation.lent.open(mcp_servers or [], cwd, history.tools, self._tasks)
            for run_id, shown in history.unfinished.items():
                conversation.follow(run_id, shown)
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with self._explaining():
            return schema.PromptResponse(stop_reason=await self._find(session_id).prompt(*read_prompt(prompt)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self._conversations.get(session_id):
            await conversation.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        conversation = self._find(session_id)
        del self._conversations[session_id]
        await conversation.cancel()  # as ACP requires
        await conversation.aclose()
        return schema.CloseSessionResponse()

    async def _open(self, session: jackline.Session, cwd: str) -> EditorSession:
        async with await session.transcript() as transcript:
            state: TranscriptState = transcript.value
        workspace = state["settings"].get("workspace") or cwd
        editor = Editor(self._link, session.id, has_forms=self._has_forms)
        prompter = Prompter(self._client, session, self._variables)
        conversation = EditorSession(session, prompter, self._client.access, editor, self._tasks, workspace)
        self._conversations[session.id] = conversation
        if state["scripted"]:
            conversation.notes.append("The model is scripted.")
        if workspace != cwd:
            conversation.notes.append(f"This session works in {workspace} on the server.")
        return conversation

    def _find(self, session_id: str) -> EditorSession:
        if session_id not in self._conversations:
            raise acp.RequestError(-32002, "That session is not open. Call session/load or session/new first.")
        return self._conversations[session_id]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except jackline.OutcomeUnknown as lost:
            raise failure(f"{lost}\nLoad the session again, and look, before you repeat it.") from None
        except jackline.ServerError as error:
            code = {"session_not_found": -32002, "service_invalid_value": -32602}.get(error.code, -32603)
            raise acp.RequestError(code, explain(error, self._server), {"code": error.code}) from None
        except jackline.JacklineError as error:
            raise failure(error) from None
        except ValueError as error:
            raise acp.RequestError(-32602, str(error)) from None
