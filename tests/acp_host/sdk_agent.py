"""A scripted agent that cannot load sessions. The official SDK checks all that it sends and receives."""

import asyncio
import os

import acp
from acp import schema


def start_call(title, **fields):
    return schema.ToolCallStart(session_update="tool_call", tool_call_id="c", title=title, **fields)


def chunk(kind, name, text):
    return kind(session_update=name, content=schema.TextContentBlock(type="text", text=text))


class Agent:
    def __init__(self):
        self.heard = []
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id=f"s{os.getpid()}")

    async def cancel(self, **_):
        self.cancelled.set()

    async def prompt(self, prompt, session_id, **_):
        async def tell(update):
            await self.client.session_update(session_id=session_id, update=update)

        self.heard.append(text := prompt[0].text)
        if text in ("max_tokens", "max_turn_requests", "refusal"):
            return schema.PromptResponse(stop_reason=text)
        if text == "fail":
            raise acp.RequestError.auth_required()
        if text == "die":
            await tell(start_call("Deploy", kind="execute", raw_input={"to": "staging"}))
            os._exit(3)
        if text == "token":
            await tell(chunk(schema.AgentMessageChunk, "agent_message_chunk", f"<{os.environ.get('TOKEN', '')}>"))
        elif text == "edit":
            diff = schema.FileEditToolCallContent(type="diff", path="a.txt", new_text="new\n", old_text="old\n")
            await tell(start_call("Edit a.txt", kind="edit", content=[diff], raw_input={"path": "a.txt"}))
            kinds = ("allow_always", "allow_once", "reject_once")
            options = [schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds]
            call = schema.ToolCallUpdate(tool_call_id="c")
            outcome = (
                await self.client.request_permission(session_id=session_id, tool_call=call, options=options)
            ).outcome
            if outcome.outcome == "cancelled":
                await self.cancelled.wait()
                return schema.PromptResponse(stop_reason="cancelled")
            status = "completed" if outcome.option_id == "allow_once" else "failed"
            for _ in range(2):  # a repeated end is no second call
                await tell(schema.ToolCallProgress(session_update="tool_call_update", tool_call_id="c", status=status))
            await tell(chunk(schema.AgentMessageChunk, "agent_message_chunk", outcome.option_id))
        else:
            await tell(chunk(schema.AgentThoughtChunk, "agent_thought_chunk", "hm"))
            await tell(chunk(schema.AgentMessageChunk, "agent_message_chunk", " ".join(self.heard)))
        return schema.PromptResponse(stop_reason="end_turn")


print("a banner that is no JSON", flush=True)
asyncio.run(acp.run_agent(Agent()))
