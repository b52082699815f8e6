"""A mock chat completions server, in a process of its own. A prompt from this module says what it streams."""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def asking_for(tokens: int, every_ms: int, *, stamped: bool = False) -> str:
    """A stamped token is the monotonic clock's reading as it is sent, and a space."""
    return f"stream:{tokens}:{every_ms}:{stamped:d}"


def asking_for_calls(*turns: list[tuple[str, dict]], tokens: int = 0, every_ms: int = 0) -> str:
    """Each turn streams the tokens and then makes its tool calls. A last answer follows, with no calls."""
    return f"{asking_for(tokens, every_ms)} calls:{json.dumps(turns)}"


def tokens_asked(prompt: str) -> int:
    return int(prompt.split(":")[1])


@contextmanager
def mock_model() -> Iterator[str]:
    """Gives the base URL."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def _chunk(data: str) -> bytes:
    return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()


def event(delta: dict, finish: str | None = None, **more: object) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return _chunk(json.dumps({"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": choices, **more}))


def _calls_asked(body: bytes) -> list[dict]:
    if b" calls:" not in body:
        return []
    messages = json.loads(body)["messages"]
    asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
    turns = json.loads(messages[asked]["content"].partition(" calls:")[2] or "[]")
    answered = sum(message["role"] == "assistant" for message in messages[asked:])
    return [
        {"index": index, "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments) in enumerate(turns[answered] if answered < len(turns) else [])
    ]


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            tokens, every_ms, stamped = map(int, re.findall(rb"stream:(\d+):(\d+):(\d)", body)[-1])
            writer.write(HEAD)
            start = time.monotonic()
            for sent in range(tokens):
                await asyncio.sleep(start + sent * every_ms / 1000 - time.monotonic())
                writer.write(event({"content": f"{time.monotonic():.5f} " if stamped else "word "}))
            if calls := _calls_asked(body):
                writer.write(event({"tool_calls": calls}))
            usage = {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": tokens + 10}
            writer.write(event({}, "stop", usage=usage) + _chunk("[DONE]") + b"0\r\n\r\n")


async def _serve() -> None:
    server = await asyncio.start_server(_answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve())
