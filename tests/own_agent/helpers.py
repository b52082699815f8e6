from contextlib import asynccontextmanager

import trio

import jackline
from jackline_testing import Relay
from tests.agent.helpers import calling
from tests.support.servers import running_server

REFUNDING = [calling("refund", order="A1"), {"text": "Refunded."}]
SHORT_LEASE = {"client_tool_lease": 0.4}


class Bank:
    """Its tool `refund` pays, and then waits until the test lets it return."""

    def __init__(self, *, verifies=False, pays=True, **traits):
        self.keys, self.paid, self.cancelled = [], [], trio.Event()
        self.started, self.may_return, self.pays = trio.Event(), trio.Event(), pays

        async def was_paid(context: jackline.ToolContext):
            paid = context.idempotency_key in self.paid
            return jackline.Verification(source="the ledger", answer=f"paid: {paid}", confirmed=paid)

        @jackline.tool(verify=was_paid if verifies else None, **traits)
        async def refund(order: str, context: jackline.ToolContext) -> str:
            """Refund an order."""
            self.keys.append(context.idempotency_key)
            if self.pays:
                self.paid.append(context.idempotency_key)
            self.started.set()
            try:
                await self.may_return.wait()
            except trio.Cancelled:
                self.cancelled.set()
                raise
            return f"refunded {order}"

        self.refund = refund


@asynccontextmanager
async def shop(folder, tools, script=REFUNDING, session=None, **settings):
    """A session that declares `tools`, held by a client that serves none. `session.relay` leads to its server."""
    async with (
        running_server(folder, script, **{"approve": "all"} | settings) as server,
        Relay(server.url) as relay,
        jackline.connect(server.url) as client,
    ):
        made = await client.session("s", create=True, tools=tools, **session or {})
        made.server, made.relay, made.client = server, relay, client
        with trio.fail_after(60):
            yield made


async def die_in_mid_call(url, bank):
    """To the server, a client that leaves its block without a word has died."""
    async with jackline.connect(url, tools=[bank.refund]):
        await bank.started.wait()
