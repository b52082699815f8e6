"""Record a real server under load, rebuild the disk as a loss of power could have left it, and start a server on each.

Then take each kind of sync out of a recording, to show that its absence is caught. The model is scripted.
"""

import argparse
import logging
import math
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.support.scratch import scratch_folder

from .losses import SYNCS, Recording

STATES_EACH = 100
_STATES_TO_CATCH = 400


def _check(seed):
    with scratch_folder() as folder:
        return list(Recording(folder, seed).faults(STATES_EACH))


def _catch(kind):
    with scratch_folder() as folder:
        return next(filter(None, Recording(folder, 0).faults(_STATES_TO_CATCH, SYNCS[kind])), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed; it fixes the choices, not the timing")
    parser.add_argument("--jobs", type=int, default=2)
    options, began, outcomes = parser.parse_args(), time.monotonic(), []
    seeds = range(options.first, options.first + math.ceil(options.states / STATES_EACH))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork"), initializer=logging.disable) as pool:
        for seed, found in zip(seeds, pool.map(_check, seeds), strict=True):
            outcomes += found
            print(*filter(None, found), f"seed {seed}: {len(outcomes):,} states so far", sep="\n", flush=True)
        caught = dict(zip(SYNCS, pool.map(_catch, SYNCS), strict=True))
    for kind, fault in caught.items():
        print(f"Without the sync of {kind}: {fault or 'NOT CAUGHT'}")
    faults = sum(map(bool, outcomes))
    print(f"{len(outcomes):,} states of {len(seeds)} recordings in {time.monotonic() - began:.0f} s: {faults} faults")
    sys.exit(bool(faults or not all(caught.values())))


if __name__ == "__main__":
    main()
