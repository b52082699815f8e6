"""Programs that serve tools with the real client. They start late, die, freeze, and are cut off in mid-call."""

from contextlib import suppress
from random import Random

import trio

import jackline
from jackline._arguments import _plain

DIES, CUT_OFF = "a tool's client dies", "a tool's client is cut off"
LEASE, TIMEOUT = 10, 30
TRAITS = {"plain": {}, "repeatable": {"repeatable": True}, "verified": {}, "reading": {"risk": "read"}}


def scripted_calls(random, turn):
    """Each call of a seed has its own `turn`. Calls that only read come in pairs, which run side by side."""
    name = random.choice(["plain", "plain", "repeatable", "verified", "verified", "reading"])
    ending = random.choice([*["returns"] * 12, "refuses", "raises", "hangs"])
    turns = [turn, turn + 100] if name == "reading" else [turn]
    return [{"name": name, "arguments": {"turn": each, "ending": ending}} for each in turns]


def _tools(host):
    async def look(turn: int, context: jackline.ToolContext):
        return await host.verify(turn)

    def made(name, traits):
        @jackline.tool(name=name, verify=look if name == "verified" else None, **traits)
        async def function(turn: int, ending: str, context: jackline.ToolContext) -> str:
            """Acts on the outside world."""
            return await host.act(name, turn, ending, context.idempotency_key)

        return function

    return [made(name, traits) for name, traits in TRAITS.items()]


DECLARATIONS = _plain(_tools(None))


class ToolHost:
    def __init__(self, history, machine):
        self._history, self._machine, self._random = history, machine, history.random
        self._tools = _tools(self)
        self._client = None
        self._running = set()
        self._links = []
        self._life = trio.CancelScope()
        self._cut_off_until = -1

    @property
    def is_at_rest(self):
        return self._client is None or not self._client._context.owed_reports

    async def run(self):
        await self._stay_away([0, 0, 0, 4, 40])
        while True:
            with trio.CancelScope() as self._life, suppress(jackline.ConnectError):
                at_once = self._random.choice([1, 16])
                async with self._connect(tools=self._tools, max_concurrent_tools=at_once) as self._client:
                    await trio.sleep_forever()
            self._client = None
            await self._stay_away([0.1, 0.1, 5, 40])

    async def _stay_away(self, seconds):
        """Some come only once the list of sessions shows a wait, so a run that waits unseen never ends."""
        if self._random.random() < 0.8:
            return await trio.sleep(self._random.choice(seconds))
        while True:
            with suppress(jackline.ConnectError):
                async with self._connect() as client:
                    async for waiting in client.watch_sessions(status="waiting"):
                        if waiting:
                            return self._history.count("client tool: a client came for a waiting run")
            await trio.sleep(3)

    def _connect(self, **options):
        heartbeat = self._random.choice([5, 30, 30])
        return jackline.connect(self._dial, heartbeat=heartbeat, _random=Random(self._random.random()), **options)

    async def _dial(self):
        if trio.current_time() < self._cut_off_until:
            raise ConnectionRefusedError("the network is down")
        end = await self._machine.dial()
        self._links.append(end.link)
        return end

    async def act(self, name, turn, ending, key):
        history = self._history
        history.count(f"client tool: {name} starts", turn)
        history.require(turn not in self._running, 2, f"one client runs the call {turn} twice at once")
        history.require(history.keys.setdefault(turn, key) == key, 2, f"the call {turn} has two keys")
        history.starts[turn] += 1
        self._running.add(turn)
        try:
            await self._take_time()
            if ending == "refuses":
                raise jackline.ToolError(f"refused {turn}")
            effect = f"tool {turn}"
            if name != "reading" and not (name == "repeatable" and history.effects[effect]):
                history.effects[effect] += 1
                history.count("outside effects", effect)
            await self._take_time()
            if ending == "raises":
                raise RuntimeError(f"raised {turn}")
            await trio.sleep(2 * TIMEOUT if ending == "hangs" else 0)
            return f"returned {turn}"
        finally:
            self._running.remove(turn)

    async def verify(self, turn):
        await self._take_time()
        confirmed = None if self._random.random() < 0.15 else self._history.effects[f"tool {turn}"] > 0
        self._history.count(f"client tool: verification says {confirmed}", turn)
        self._history.found_undone[turn] += confirmed is False
        return jackline.Verification(source="the world", answer=f"looked at {turn}", confirmed=confirmed)

    async def _take_time(self):
        await trio.sleep(self._random.choice([0, 0, 0, 0.05, 0.05, 1.5, 1.5, LEASE + 1]))
        fault = self._history.fault(0.3, DIES, DIES, CUT_OFF, CUT_OFF, "crash during a client's tool")
        if fault in (DIES, CUT_OFF):
            silently = self._random.random() < 0.3
            while self._links:
                self._links.pop().go_silent() if silently else self._links.pop().close()
        if fault == DIES:
            self._life.cancel()
        elif fault == CUT_OFF:
            self._cut_off_until = trio.current_time() + self._random.choice([1, LEASE - 1, LEASE + 1, 40])
            if self._random.random() < 0.5:  # the whole process was frozen, and its function acts late
                await trio.sleep_until(self._cut_off_until)
        elif fault and not self._machine.dead:
            self._machine.crash()
        await trio.lowlevel.checkpoint()
