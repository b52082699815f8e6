"""Promote a synchronous standby again and again under the fault run's nodes and writers, then account for each request.

The model is scripted. After each failover the old primary is made anew, as the standby for the next one.
"""

import argparse
import itertools
import random
import statistics
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import trio

from tests.support.replication import Pair

from .faults import NODES, PATIENCE, Cluster, conclude, fault_run

KINDS = ("the primary crashes", "the primary goes silent", "the old primary stays up")


class FailingOver(Cluster):
    """It adds to `recoveries`, by kind, the seconds from each promotion until every counter has taken a new change."""

    at_once = 1

    def __init__(self, folder, pair, dice, *, lease, recoveries):
        super().__init__(folder, pair, dice)
        self.lease, self._pair, self._recoveries = lease, pair, recoveries

    async def _way_to_the_database(self, relays):
        return self.database, None

    async def suffer(self, kind):
        pair = self._pair
        await trio.to_thread.run_sync(pair.set_synchronous)
        await self._until_every_counter_moves()
        if kind == "the primary crashes":
            await trio.to_thread.run_sync(pair.primary.crash)
        elif kind == "the primary goes silent":
            pair.primary.freeze()
        await trio.to_thread.run_sync(pair.promote)
        promoted = trio.current_time()
        await self._until_every_counter_moves()
        self._recoveries[kind].append(trio.current_time() - promoted)
        self.faults[f"failover: {kind}"] += 1
        await trio.to_thread.run_sync(pair.rebuild_standby)

    async def _until_every_counter_moves(self):
        mark = len(self.requests)
        with trio.fail_after(PATIENCE):
            while set(self.counters) - {each.session for each in self.requests[mark:] if each.fate == "acknowledged"}:
                await trio.sleep(0.01)


def failover_run(folder, kinds, seed, lease, report=lambda line: None):
    """Returns the outcome, and the times to recover."""
    recoveries = defaultdict(list)
    with Pair() as pair:
        cluster = partial(FailingOver, lease=lease, recoveries=recoveries)
        return trio.run(fault_run, folder, pair, kinds, seed, report, cluster), recoveries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failovers", type=int, default=20)
    parser.add_argument("--lease", type=float, default=6)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    kinds = list(itertools.islice(itertools.cycle(KINDS), options.failovers))
    folder = Path(tempfile.mkdtemp(prefix="jl-failovers-", dir="/tmp")).resolve()
    print(f"{len(kinds)} failovers, {NODES} nodes, a scripted model, seed {options.seed}, in {folder}", flush=True)
    began = time.monotonic()

    def report(line):
        print(f"{time.monotonic() - began:.0f} s: {line}", flush=True)

    outcome, recoveries = failover_run(folder, kinds, options.seed, options.lease, report)
    print(f"From a promotion until each shared session acknowledged a new change, with a {options.lease:g} s lease:")
    for kind, seconds in recoveries.items():
        print(f"  median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s when {kind}")
    conclude(outcome, folder, report)


if __name__ == "__main__":
    main()
