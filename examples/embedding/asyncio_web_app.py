"""A web app with one client for all its requests. It needs `pip install starlette uvicorn`.

    python asyncio_web_app.py ADDRESS
    curl localhost:8000/ask -H 'Idempotency-Key: first' --json '{"text": "What is in this folder?"}'

A request that is sent again with its key gets the same run, even after this app restarts.
It has no sign-in, so add your own before it listens beyond loopback.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import jackline


async def ask(request: Request) -> JSONResponse:
    try:
        key, text = request.headers["Idempotency-Key"], (await request.json())["text"]
    except (KeyError, TypeError, ValueError):
        text = None
    if not isinstance(text, str):
        return JSONResponse({"error": 'send an Idempotency-Key header and {"text": "..."}'}, 400)
    try:
        session = await request.state.client.create_session(approve="none", ask_human=False, key=f"session:{key}")
        async with session:
            run = await session.prompt(text, key=f"prompt:{key}")
            result = await run.wait()
    except (jackline.ServerError, ValueError) as refusal:
        return JSONResponse({"error": str(refusal)}, 400)
    except (jackline.OutcomeUnknown, jackline.NotSent, jackline.ConnectionLost):
        return JSONResponse({"error": "the link broke; send it again with the same key"}, 503)
    return JSONResponse({"runId": result.run_id, "stopReason": result.stop_reason, "text": result.text})


def make_app(address: str) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, jackline.Client]]:
        async with jackline.connect(address, on_unknown="resolve") as client:
            yield {"client": client}

    return Starlette(routes=[Route("/ask", ask, methods=["POST"])], lifespan=lifespan)


if __name__ == "__main__":
    uvicorn.run(make_app(sys.argv[1]))
