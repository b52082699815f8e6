"""The conformance kit's adapter for the Python client: `python -m jackline_testing.adapter`."""

import json
import os
import sys
from collections.abc import AsyncIterator
from typing import Any

import trio

import jackline

__all__: list[str] = []

_ABILITIES = ["cancel", "extended", "reconnect", "outcomes", "receipts", "retries"]

_Fields = dict[str, Any]


class _Subject:
    """The client of one case. All of its tasks are in one nursery, so closing it is cancelling that."""

    _session: jackline.Session
    _subscription: jackline.Subscription

    def __init__(self, tasks: trio.Nursery) -> None:
        self._tasks = tasks
        self._scopes: dict[int, trio.CancelScope] = {}
        self._keyed = False

    def take(self, order: _Fields) -> None:
        self._scopes[order["id"]] = trio.CancelScope()
        self._tasks.start_soon(self._obey, order)

    async def _obey(self, order: _Fields) -> None:
        reply: _Fields = {"outcome": "failed", "message": "cancelled"}
        try:
            with self._scopes[order["id"]]:
                reply = {"outcome": "done", **await self._do(order)}
        except jackline.OutcomeUnknown:
            reply = {"outcome": "unknown"}
        except jackline.ServerError as error:
            reply = {"outcome": "refused", "code": error.code}
        except jackline.JacklineError as error:
            reply = {"outcome": "failed", "message": str(error)}
        del self._scopes[order["id"]]
        _say({"id": order["id"], **reply})

    async def _do(self, order: _Fields) -> _Fields:
        match order["do"]:
            case "open":
                client = await self._tasks.start(_stay_connected, order["socket"], order["resolve"])
                assert isinstance(client, jackline.Client)
                self._session = await client.session(order["session"])
            case "call":
                return {"value": await self._session.call(order["service"], order["member"], *order["args"])}
            case "cancel":
                if scope := self._scopes.get(order["order"]):
                    scope.cancel()
            case "subscribe":
                self._keyed = order["mode"] == "keyed"
                self._subscription = await self._session.subscribe(order["service"], keyed=self._keyed)
            case "view":
                value = self._subscription.value
                return {"value": list(value.values()) if self._keyed else value, "live": not self._subscription.stale}
            case "unsubscribe":
                await self._subscription.aclose()
            case other:
                return {"outcome": "failed", "message": f"unknown order {other}"}
        return {}


async def _stay_connected(socket: str, resolve: bool, task_status: trio.TaskStatus[jackline.Client]) -> None:
    async with jackline.connect(socket, on_unknown="resolve" if resolve else "raise") as client:
        task_status.started(client)
        await trio.sleep_forever()


def _say(fields: _Fields) -> None:
    print(json.dumps(fields), flush=True)


async def _orders() -> AsyncIterator[_Fields]:
    rest = b""
    async with trio.lowlevel.FdStream(os.dup(sys.stdin.fileno())) as stream:
        async for chunk in stream:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                yield json.loads(line)


async def _main() -> None:
    _say({"adapter": 1, "abilities": _ABILITIES})
    orders = _orders()
    while True:
        async with trio.open_nursery() as tasks:
            subject = _Subject(tasks)
            while (order := await anext(orders, None)) is not None and order["do"] != "close":
                subject.take(order)
            tasks.cancel_scope.cancel()
        if order is None:
            return
        _say({"id": order["id"], "outcome": "done"})


if __name__ == "__main__":
    trio.run(_main)
