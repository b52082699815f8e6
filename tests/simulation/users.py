"""Programs that use the real client as its manual says, and note what they are told."""

from contextlib import suppress
from random import Random

import trio

import jackline
from jackline import events
from jackline_protocol._services import AGENT, DIRECTORY, PROBE, SESSIONS, TRANSCRIPT

from .history import Operation, canonical
from .machine import OUTSIDE

SESSION = "shared"
_SERVICES = {
    "create": SESSIONS,
    "fork": SESSIONS,
    "increment": PROBE,
    "act": OUTSIDE,
    "prompt": AGENT,
    "steer": AGENT,
    "abort": AGENT,
}
_REFUSALS = {"store_unavailable", "server_draining", "run_ended"}
_DID_NOTHING = (jackline.NotSent, jackline.ConnectionLost)


class User:
    def __init__(self, history, machine, menu):
        self.replicas = []  # (service, owner, subscription)
        self._history = history
        self._machine = machine
        self._random = history.random
        self._menu = menu
        self._answering = False

    async def run(self, task_status):
        """Reports that it has started once all its work is done, and stays connected."""
        options = {
            "on_unknown": self._random.choice(["raise", "resolve"]),
            "heartbeat": self._random.choice([5, 30, 30]),
            "_random": Random(self._random.random()),
        }
        while True:
            with suppress(jackline.ConnectError):
                async with jackline.connect(self._dial, **options) as self._client, trio.open_nursery() as self._tasks:
                    await self._work()
                    task_status.started()
                    await trio.sleep_forever()
            await trio.sleep(3)

    async def _dial(self):
        for service, owner, subscription in self.replicas:
            cut_off = owner.connection.value.status != "connected"
            self._history.require(subscription.stale or not cut_off, 4, f"a cut-off replica of {service} looks live")
        return await self._machine.dial()

    async def _work(self):
        creation = self._history.operations[0]  # all users share its key
        while not creation.results:
            await self._perform(creation)
            if not creation.results:
                await trio.sleep(3)
        self._session = await self._insist(self._client.session, SESSION)
        if service := self._random.choice([None, PROBE, PROBE, TRANSCRIPT if "prompt" in self._menu else DIRECTORY]):
            await self._follow(service)
        async with trio.open_nursery() as nursery:
            for _ in range(self._random.choice([1, 2, 2, 3, 4])):
                nursery.start_soon(self._do_something)
                await trio.sleep(self._random.choice([0, 0.01, 0.5, 2]))

    async def _insist(self, read, *args):
        while True:
            with suppress(*_DID_NOTHING):
                return await read(*args)

    async def _follow(self, service):
        owner = self._client if service == DIRECTORY else self._session
        subscription = await self._insist(owner.subscribe, service)
        self.replicas.append((service, owner, subscription))

        async def watch():
            async for value in subscription:
                self._history.counts["replica values checked"] += 1
                real = canonical(value) in self._history.states
                self._history.require(real, 4, f"a replica of {service} has a value that the server never had")

        self._tasks.start_soon(watch)
        return subscription

    async def _do_something(self):
        kind, operations = self._random.choice(self._menu), self._history.operations
        key = f"{kind}-{len(operations)}"
        runs = [each.results[0]["runId"] for each in operations if each.kind == "prompt" and each.results]
        if kind == "stream":
            with suppress(*_DID_NOTHING):
                text = "word " * self._random.choice([1, 200])  # the long one overflows a subscriber's queue
                await self._session.call(PROBE, "stream", 4, text, change=False)
            return
        if kind == "again":
            operation = self._random.choice(operations)
        else:
            if kind in ("steer", "abort") and not runs:
                kind, key = "prompt", f"prompt-{len(operations)}"
            run_id = runs and self._random.choice(runs[-2:])
            args = {
                "create": [{"name": key}],
                "fork": [{"sessionId": SESSION, "name": key}],
                "increment": [],
                "act": [key],
                "prompt": [{"text": key}],
                "steer": [{"runId": run_id, "text": key}],
                "abort": [run_id],
            }
            operations.append(operation := Operation(kind, key, args[kind]))
        if operation.kind == "prompt" and not self._answering:
            self._answering = True
            self._tasks.start_soon(self._answer_questions)
        with trio.move_on_after(self._random.choice([0.001, 0.1, 1, *[1e9] * 17])) as patience:
            await self._perform(operation)
        if patience.cancelled_caught:
            self._history.count("fault: caller cancelled")
            await self._find_out(operation)
        elif kind == "prompt" and operation.results:
            await self._await_run(self._session.run(operation.results[0]["runId"]))

    async def _perform(self, operation):
        owner = self._client if _SERVICES[operation.kind] == SESSIONS else self._session
        try:
            result = await owner.call(_SERVICES[operation.kind], operation.kind, *operation.args, key=operation.key)
        except _DID_NOTHING as error:
            self._history.count(f"outcome: {type(error).__name__}", operation.key)
        except jackline.ServerError as error:
            self._history.count(f"outcome: refused, {error.code}", operation.key)
            operation.too_late = error.code == "run_ended"
            self._history.require(error.code in _REFUSALS, 3, f"{operation.key} was refused with {error}")
        except jackline.OutcomeUnknown as lost:
            self._history.count("outcome: OutcomeUnknown", operation.key)
            if await self._resolve(operation, lost.request) != "committed" and self._random.random() < 0.4:
                await self._perform(operation)
        else:
            self._history.count("outcome: result", operation.key, result)
            operation.results.append(result)

    async def _find_out(self, operation):
        """A cancelled change is listed as unknown, unless it never left or its answer has come. Then its key tells."""
        listed = [request for request in self._client.unknown_requests if request.key == operation.key]
        for request in listed:
            await self._resolve(operation, request)
        while not (listed or operation.results or operation.unknown or operation.too_late):
            await self._perform(operation)
            await trio.sleep(1)

    async def _resolve(self, operation, request):
        while True:
            with suppress(jackline.OutcomeUnknown):
                receipt = await self._client.resolve(request)
                break
            await trio.sleep(1)
        self._history.count(f"resolved: {receipt.status}", operation.key)
        if receipt.status == "committed":
            operation.results.append(receipt.result)
        elif receipt.status == "unknown":
            operation.unknown = True
            self._client.forget(request)
        return receipt.status

    async def _await_run(self, run):
        if self._random.random() < 0.5:
            self._history.reports.append((run.id, (await run.wait()).stop_reason, None))
            return
        text = ""
        async for event in run.events():
            if isinstance(event, events.Text):
                text += event.text
            elif isinstance(event, events.TextWithdrawn):
                text = text.removesuffix(event.text)
        self._history.reports.append((run.id, event.result.stop_reason, text))

    async def _answer_questions(self):
        """A person who allows everything, and who looks before giving a verdict."""
        transcript = await self._follow(TRANSCRIPT)
        async for _ in transcript:
            while questions := transcript.value["questions"]:
                question = questions[0]
                done = self._history.effects[f"tool {question['arguments']['turn']}"]
                decision = "allow" if question["kind"] == "approval" else "done" if done else "not_done"
                self._history.found_undone[question["arguments"]["turn"]] += decision == "not_done"
                with suppress(jackline.JacklineError):
                    await self._session.answer(question["questionId"], decision)
                    self._history.count(f"person: {decision}")
                await trio.sleep(1)
