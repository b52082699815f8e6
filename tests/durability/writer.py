"""One of the storm's clients. It writes down what it is told of each request."""

import itertools
from dataclasses import replace

import trio

import jackline
from jackline_protocol._services import AGENT, PROBE, SESSIONS

from .accounts import TOOK_EFFECT, Request

# Short, so that requests made while the server is down end as not sent.
LINK_TIMEOUT = 0.25


class Writer:
    def __init__(self, name, server, random, requests):
        self.counters = []  # sessions that all writers increment
        self.declarations = []  # of client tools. Half of the new sessions get one, if there are any.
        self.stopping = False
        self._server, self._random, self._requests = server, random, requests
        self._keys = (f"{name}-{number}" for number in itertools.count())
        self._unknown = []
        self._retries = []
        self._unprompted = []
        self._running = []
        self._seen = set()

    async def create_counter(self):
        async with jackline.connect(self._server.url) as self._client:
            await self._send(self._new_session())
        return self._unprompted.pop()

    async def run(self):
        """Once `stopping`, returns when its requests are settled and its runs have ended."""
        while not self.stopping or self._unknown or self._retries or self._running:
            # A new client for each outage: a kept one would back off for longer than these servers live.
            try:
                async with self._connect() as self._client:
                    self._sessions = {}
                    await self._work()
            except (jackline.ConnectError, jackline.NotSent, jackline.ConnectionLost, jackline.OutcomeUnknown):
                await trio.sleep(0.03)

    def _connect(self):
        return jackline.connect(self._server.url, reconnect_timeout=LINK_TIMEOUT)

    async def _work(self):
        while True:
            while self._unknown:
                await self._resolve(*self._unknown[0])
                del self._unknown[0]
            try:
                if self._retries:
                    await self._send(self._retries.pop())
                elif self._running and (self.stopping or self._random.random() < 0.3):
                    await self._tend(self._running[0])
                elif self.stopping:
                    return
                else:
                    await self._send(self._next())
            except jackline.OutcomeUnknown:
                if not self.stopping:
                    await self._send(self._new_session())  # one more, while the link is down

    def _next(self):
        if self._random.random() < 0.7 or len(self._running) > 1:
            return Request("increment", next(self._keys), self._random.choice(self.counters))
        return Request("prompt", next(self._keys), self._unprompted.pop()) if self._unprompted else self._new_session()

    def _new_session(self):
        key = next(self._keys)
        (self._server.work / key).mkdir()
        has_tool = self.declarations and self._random.random() < 0.5
        return Request("create", key, settings={"tools": [self._random.choice(self.declarations)]} if has_tool else {})

    async def _session(self, session_id):
        if session_id not in self._sessions:
            self._sessions[session_id] = await self._client.session(session_id)
        return self._sessions[session_id]

    async def _send(self, request):
        self._requests.append(request)
        call = {
            "create": (
                SESSIONS,
                "create",
                {"name": request.key, "settings": {"workspace": request.key, **request.settings}},
            ),
            "increment": (PROBE, "increment"),
            "prompt": (AGENT, "prompt", {"text": request.key}),
            "answer": (AGENT, "answer", {"questionId": request.question, "decision": "go_on"}),
        }[request.kind]
        request.fate = "not sent"
        target = self._client if request.session is None else await self._session(request.session)
        try:
            self._settle(request, "acknowledged", await target.call(*call, key=request.key))
        except jackline.OutcomeUnknown as lost:
            request.fate = "unknown"
            self._unknown.append((request, lost.request))
            raise
        except jackline.ServerError as error:
            if not (self.declarations and error.code == "question_closed"):  # by a client that came back
                raise
            request.fate = "refused"

    async def _resolve(self, request, unknown):
        receipt = await self._client.resolve(unknown)
        self._settle(request, f"unknown, then {receipt.status.replace('_', ' ')}", receipt.result)
        if self._random.random() < 0.5:  # whatever became of it, its key must have one effect at most
            self._retries.append(replace(request, result=None))

    def _settle(self, request, fate, result):
        request.fate, request.result = fate, result
        if fate in TOOK_EFFECT and request.key not in self._seen:
            self._seen.add(request.key)
            if request.kind == "create":
                self._unprompted.append(result["sessionId"])
            elif request.kind == "prompt":
                self._running.append(request.session)

    async def _tend(self, session_id):
        """Stand in for the person whom a run asks about a tool that was cut off."""
        session = await self._session(session_id)
        entries = {entry["type"]: entry for entry in (await session.history(whole=True)).entries}
        closed_at = max(entries.get(kind, {"id": 0})["id"] for kind in ("answer", "tool_claim"))
        if "run_end" in entries:
            self._running.remove(session_id)
            await self._sessions.pop(session_id).aclose()
        elif "question" in entries and entries["question"]["id"] > closed_at:
            await self._send(Request("answer", next(self._keys), session_id, entries["question"]["questionId"]))
        elif self.stopping:
            await trio.sleep(0.02)
