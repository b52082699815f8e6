"""Run many seeds, or trace one: python -m tests.simulation --help."""

import argparse
import gc
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from functools import partial

from .simulation import simulator

_BATCH = 100
_PROGRESS_EVERY = 1000


def _run_batch(seeds, client_tools):
    counts, failures, started = Counter(), [], time.process_time()
    with simulator() as simulate:
        for seed in seeds:
            history = simulate(seed, client_tools=client_tools)
            counts += history.counts
            if history.violation:
                failures.append(f"seed {seed} breaks {history.violation}")
    return len(seeds), counts, failures, time.process_time() - started


def _run_all(seeds, jobs, client_tools):
    done, counts, failed, cpu = 0, Counter(), 0, 0
    gc.freeze()  # else each full collection walks all that was imported
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for size, seen, failures, seconds in pool.imap(partial(_run_batch, client_tools=client_tools), batches):
            done, counts, failed, cpu = done + size, counts + seen, failed + len(failures), cpu + seconds
            for failure in failures:
                print(failure, flush=True)
            if done % _PROGRESS_EVERY == 0:
                print(f"{done:,} of {len(seeds):,} seeds, {failed} failed", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:>12,}  {name}")
    print(f"seeds {seeds[0]} to {seeds[-1]}: {failed} failed; {cpu / done * 1000:.1f} ms of CPU a seed")
    if failed:
        print(
            "To see one step by step: .venv/bin/python -m tests.simulation --trace SEED"
            + " --client-tools" * client_tools
        )
    return bool(failed)


def _trace(seed, client_tools):
    with simulator() as simulate:
        history = simulate(seed, print, client_tools=client_tools)
    print(f"seed {seed}: trace digest {history.digest}")
    if history.violation:
        traceback.print_exception(history.violation)
    return bool(history.violation)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Simulate crashes and bad links.")
    parser.add_argument("--seeds", type=int, default=100_000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2, help="how many processes to use")
    parser.add_argument("--trace", type=int, metavar="SEED", help="run one seed, and print all that happens")
    parser.add_argument("--client-tools", action="store_true", help="give every seed clients that serve tools")
    options = parser.parse_args()
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs are at least 1")
    if options.trace is not None:
        return _trace(options.trace, options.client_tools)
    return _run_all(range(options.first, options.first + options.seeds), options.jobs, options.client_tools)


if __name__ == "__main__":
    sys.exit(main())
