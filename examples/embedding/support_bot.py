"""A shop's support bot, whose tools run in this process. It needs `pip install fastapi uvicorn`.

    python support_bot.py ADDRESS LEDGER_FILE [PORT]
    curl localhost:8000/chat/7 -H 'Idempotency-Key: first' --json '{"text": "My lamp, order A1, is broken"}'

Kill this app, the server or the link at any point, and send the request again: a refund is never paid twice.
It has no sign-in, so add your own before it listens beyond loopback.
"""

import asyncio
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Body, FastAPI, Header, HTTPException, Request
from pydantic import BaseModel

import jackline

INSTRUCTIONS = "You work in a lamp shop's support. Look up the order first, and refund it only if it is broken."
ORDERS = {"A1": {"customer": "7", "item": "lamp", "cents": 4900}}


class Ticket(BaseModel):
    reply: str
    outcome: Literal["refunded", "declined", "needs_staff"]


def ledger(query: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(sys.argv[2])) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (key, order_id, cents)")
        return db.execute(query, values).fetchall()


@jackline.tool(risk="read")
def look_up(order: str, context: jackline.ToolContext) -> dict[str, Any]:
    """Look up one of this customer's orders."""
    if order not in ORDERS or context.session_id != f"customer-{ORDERS[order]['customer']}":
        raise jackline.ToolError("this customer has no such order")
    return ORDERS[order] | {"refunded": bool(ledger("SELECT 1 FROM refunds WHERE order_id = ?", order))}


def was_paid(context: jackline.ToolContext) -> jackline.Verification:
    found = ledger("SELECT cents FROM refunds WHERE key = ?", context.idempotency_key)
    return jackline.Verification(source="the ledger", answer=f"{len(found)} refunds", confirmed=bool(found))


@jackline.tool(risk="execute", verify=was_paid)  # without `verify`, a cut-off refund would wait for a person
async def refund(order: str, context: jackline.ToolContext) -> str:
    """Refund an order in full."""
    if (found := look_up(order, context))["refunded"]:
        raise jackline.ToolError("that order has been refunded already")
    ledger("INSERT INTO refunds VALUES (?, ?, ?)", context.idempotency_key, order, found["cents"])
    await asyncio.sleep(0.5)  # this ledger stands in for a bank, whose answer takes a moment
    return f"Refunded {found['cents']} cents."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, jackline.Client]]:
    async with jackline.connect(sys.argv[1], tools=[look_up, refund], on_unknown="resolve", wait=30) as client:
        yield {"client": client}


app = FastAPI(lifespan=lifespan)


@app.post("/chat/{customer}")
async def chat(
    request: Request, customer: int, text: Annotated[str, Body(embed=True)], idempotency_key: Annotated[str, Header()]
) -> Ticket:
    settings = {"instructions": INSTRUCTIONS, "tools": [look_up, refund], "approve": "all"}
    try:
        session = await request.state.client.session(f"customer-{customer}", create=True, **settings)
        result = await (await session.prompt(text, output=Ticket, key=f"{customer}:{idempotency_key}")).wait()
    except (jackline.ServerError, ValueError) as refusal:
        raise HTTPException(400, str(refusal)) from None
    except jackline.JacklineError:
        raise HTTPException(503, "the link broke; send it again with the same key") from None
    if not isinstance(result.output, Ticket):
        raise HTTPException(502, f"the run ended as {result.stop_reason}")
    return result.output


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[3]) if sys.argv[3:] else 8000)
