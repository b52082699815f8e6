"""Cutting a body into events, and sharing one wait among many streams."""

import random
import socket
from contextlib import ExitStack

import httpx2
import pytest
import trio

from jackline_server._agent.models.event_stream import ServerSentEvents
from jackline_server._agent.models.rounds import Rounds

LINES = [
    "",
    "",
    "data: é\u2028x",
    "data:a",
    "data:  b",
    "data",
    "event: error",
    "event:",
    ": ping",
    "other: 1",
    "data: {}",
]


@pytest.mark.parametrize("seed", range(40))
def test_events_are_those_of_the_http_librarys_parser_however_they_are_cut(seed):
    chance = random.Random(seed)
    body = "".join(chance.choice(LINES) + chance.choice(["\n", "\r\n", "\r"]) for _ in range(60)).encode() + b"\n"
    request = httpx2.Request("GET", "http://localhost")
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=body, request=request)
    expected = [(each.event, each.data) for each in httpx2.EventSource(response)]
    parser, events = ServerSentEvents(), []
    while body:
        size = chance.choice([1, 1, 2, 7, 100])
        events, body = events + parser.feed(body[:size]), body[size:]
    assert [each for each in events if each != ("message", "")] == [
        each for each in expected if each != ("message", "")
    ]


@pytest.mark.parametrize("seed", range(5))
async def test_each_reader_gets_all_its_bytes_while_others_come_and_go(seed):
    chance, rounds, received = random.Random(seed), Rounds(), {}

    async def read(ours):
        while len(received[ours]) < 20:
            with trio.move_on_after(chance.choice([0, 0.001, 60])):
                await rounds.wait_readable(ours)
                received[ours] += ours.recv(chance.choice([1, 100]))
        rounds.forget(ours)

    async def write(theirs):
        for number in range(20):
            await trio.sleep(chance.choice([0, 0, 0.002]))
            theirs.send(bytes([number]))

    with ExitStack() as sockets, trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            for _ in range(40):
                ours, theirs = map(sockets.enter_context, socket.socketpair())
                ours.setblocking(False)
                received[ours] = b""
                nursery.start_soon(read_despite_early_returns, read, ours)
                nursery.start_soon(write, theirs)
    assert set(received.values()) == {bytes(range(20))}


async def read_despite_early_returns(read, ours):
    while True:
        try:
            return await read(ours)
        except BlockingIOError:
            continue
