"""Break three real nodes and their PostgreSQL at random under eight writing clients, then account for every request.

The model is scripted. Each link of each client goes to a node picked at random. Two faults can be in force at once.
"""

import argparse
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import trio

import jackline
from tests.durability.accounts import TOOK_EFFECT, Found, audit, found_in, summary
from tests.durability.storm import FLAGS, SCRIPT, WRITERS
from tests.support.postgres import Postgres
from tests.support.servers import ServerProcess

from .faults_relay import Relay
from .faults_writer import NodeWriter

NODES = 3
LEASE = 1.5
PATIENCE = 60
WEIGHTS = {
    "kill -9": 5,
    "SIGSTOP": 5,
    "link reset": 2,
    "link silent": 2,
    "cut in any COMMIT": 1,
    "cut in a change's COMMIT": 2,
    "database": 2,
}
_STORE_IS_AWAY = re.compile(
    "until the store recovers|opening a session failed with (StoreError|StoreAway|LeaseLost|CommitUnknown)"
)
_HANDOVERS = """
    SELECT count(*) FROM entries this JOIN entries next ON next.incarnation = this.incarnation AND next.id = this.id + 1
    WHERE next.epoch <> this.epoch
"""


@dataclass
class Outcome:
    requests: list
    found: Found
    faults: Counter
    handovers: int  # places in the journals where another owner went on writing
    problems: list[str]


class Cluster:
    """To a writer it is one server, with `url` and `work`."""

    at_once = 2  # faults
    lease = LEASE

    def __init__(self, folder, postgres, dice):
        self.work = folder / "work"
        self.work.mkdir()
        self.database = postgres.new_database()
        self.nodes = []
        self.requests = []
        self.counters = []  # the sessions that all writers increment
        self.faults = Counter()
        self._folder, self._postgres, self._dice = folder, postgres, dice
        self._balancer = random.Random(dice.random())
        self._sound = []
        self._database_is_up = trio.Lock()

    async def url(self):
        return await anyio.connect_unix(self._balancer.choice(self.nodes).path)

    async def start(self, relays):
        """All at once, on an empty database."""
        async with trio.open_nursery() as starting:
            for number in range(NODES):
                (url, relay), home = await self._way_to_the_database(relays), self._folder / f"node{number}"
                home.mkdir()
                shared = ("--data", self._folder / "data", "--workspace", self.work, "--database", url)
                node = ServerProcess(home, *FLAGS, "--approve", "all", *shared, "--lease", self.lease, script=SCRIPT)
                node.relay = relay
                self.nodes.append(node)
                starting.start_soon(_start, node)
        self._sound = list(self.nodes)

    async def _way_to_the_database(self, relays):
        relay = Relay(self.database)
        await relays.start(relay.run)
        return relay.url, relay

    async def suffer(self, kind):
        """Returns once the cause is gone. The nodes must recover by themselves."""
        if kind == "database":
            return await self._restart_database()
        node = self._sound.pop(self._dice.randrange(len(self._sound)))
        assert node.process.poll() is None, f"a node ended by itself:\n{node.log[-3000:]}"
        past_the_lease = LEASE * self._dice.uniform(1.1, 1.7)
        match kind:
            case "kill -9":
                node.kill()
                async with self._database_is_up:  # a node refuses to start without it
                    await _start(node)
            case "SIGSTOP":
                node.process.send_signal(signal.SIGSTOP)
                await trio.sleep(past_the_lease)
                node.process.send_signal(signal.SIGCONT)
            case "link silent":
                await node.relay.silence(past_the_lease)
            case "cut in any COMMIT" | "cut in a change's COMMIT":
                with trio.fail_after(PATIENCE):
                    await node.relay.lose_a_commits_answer(of_a_change="change" in kind)
            case "link reset":
                await node.relay.reset(past_the_lease * self._dice.random())
        self.faults[kind] += 1
        self._sound.append(node)

    async def _restart_database(self):
        crash = self._dice.random() < 0.5
        async with self._database_is_up:
            await trio.to_thread.run_sync(self._postgres.crash if crash else self._postgres.stop)
            await trio.to_thread.run_sync(self._postgres.start)
        self.faults["database crash" if crash else "database restart"] += 1

    def problems(self):
        for number, node in enumerate(self.nodes):
            if node.process.poll() is not None:
                yield f"node {number} ended by itself"
            for line in node.log.splitlines():
                if (" ERROR " in line or "Traceback" in line) and not _STORE_IS_AWAY.search(line):
                    yield f"node {number} logged: {line}"


async def _start(node):
    with trio.fail_after(PATIENCE):
        await trio.to_thread.run_sync(node.start, abandon_on_cancel=True)


async def fault_run(folder, postgres, kinds, seed, report=lambda line: None, make_cluster=Cluster):
    dice = random.Random(seed)
    cluster = make_cluster(folder, postgres, dice)
    requests = cluster.requests
    async with trio.open_nursery() as relays:
        try:
            await cluster.start(relays)
            writers = [
                NodeWriter(f"w{n}", cluster, random.Random(dice.random()), requests, patient=n % 4 == 0)
                for n in range(WRITERS)
            ]
            counters = cluster.counters = [await writer.create_counter() for writer in writers[:NODES]]
            async with trio.open_nursery() as writing:
                for writer in writers:
                    writer.counters = counters
                    writing.start_soon(writer.run)
                await _inflict(cluster, kinds, requests, dice, report)
                for writer in writers:
                    writer.stopping = True
                writing.cancel_scope.deadline = trio.current_time() + PATIENCE
            problems = ["stuck: the writers did not finish"] if writing.cancel_scope.cancelled_caught else []
            if not await _all_serve(cluster.nodes, counters[0]):
                problems.append("stuck: a node does not serve")
            problems += cluster.problems()
        finally:
            for node in cluster.nodes:
                node.kill()
        relays.cancel_scope.cancel()
    with postgres.connect(cluster.database) as db:  # not through a node, which could cover for itself
        found, (handovers,) = found_in(db, cluster.work), db.execute(_HANDOVERS).fetchone()
    return Outcome(requests, found, cluster.faults, handovers, audit(requests, found) + problems)


async def _inflict(cluster, kinds, requests, dice, report):
    room = trio.Semaphore(cluster.at_once)

    async def suffer(kind):
        await cluster.suffer(kind)
        room.release()

    async with trio.open_nursery() as faults:
        for number, kind in enumerate(kinds, 1):
            await room.acquire()
            await _some_progress(requests, dice)
            faults.start_soon(suffer, kind)
            if number % 10 == 0:
                report(f"{number} faults, {len(requests):,} requests")


async def _some_progress(requests, dice):
    """So that every fault meets a server that is writing, however slow the machine."""
    mark, goal = len(requests), dice.randint(5, 40)
    with trio.fail_after(PATIENCE):
        while sum(request.fate in TOOK_EFFECT for request in requests[mark:]) < goal:
            await trio.sleep(0.01)


async def _all_serve(nodes, session_id):
    """The writers would not notice one node that never came back. All attach at once, so all but one must forward."""
    with trio.move_on_after(PATIENCE):
        while True:
            with suppress(jackline.JacklineError):
                async with AsyncExitStack() as clients:
                    for node in nodes:
                        client = await clients.enter_async_context(jackline.connect(node.url))
                        await (await client.session(session_id)).history()
                return True
            await trio.sleep(0.1)
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32), help="fixes the faults, not the timing")
    options = parser.parse_args()
    kinds = random.Random(options.seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=options.faults)
    folder = Path(tempfile.mkdtemp(prefix="jl-faults-", dir="/tmp")).resolve()
    print(f"{options.faults} faults, {NODES} nodes, a scripted model, seed {options.seed}, in {folder}", flush=True)
    began = time.monotonic()

    def report(line):
        print(f"{time.monotonic() - began:.0f} s: {line}", flush=True)

    with Postgres() as postgres:
        outcome = trio.run(fault_run, folder, postgres, kinds, options.seed, report)
    conclude(outcome, folder, report)


def conclude(outcome, folder, report):
    counts = {**outcome.faults, "changes of owner within a journal": outcome.handovers}
    print(*(f"{count:>9,}  {label}" for label, count in counts.items()), sep="\n")
    print(summary(outcome.requests, outcome.found), *outcome.problems[:50], sep="\n")
    report(f"{outcome.faults.total()} faults, {len(outcome.problems)} problems")
    if outcome.problems:
        sys.exit(f"The files and the logs are kept in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
