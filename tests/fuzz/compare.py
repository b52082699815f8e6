"""Our decoders against Pi's, on mutated frames: `python -m tests.fuzz.compare`."""

import argparse
import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.peer import installed_peer

from .frames import DECODERS, canonical, judge, mutated_frame

_BATCH = 50_000


def pi_verdicts(peer, cases):
    lines = "".join(f"{sender} {data.hex()}\n" for sender, data in cases).encode()
    script = Path(__file__).with_name("pi_verdicts.mjs")
    done = subprocess.run(["node", script], cwd=peer, input=lines, stdout=subprocess.PIPE, check=True, timeout=600)
    return done.stdout.splitlines()


def _distinct_cases(rng, count, seen):
    cases = []
    while len(cases) < count:
        sender = rng.choice(list(DECODERS))
        case = sender, mutated_frame(rng, sender)
        if case not in seen:
            seen.add(case)
            cases.append(case)
    return cases


def compare(peer, count, seed):
    """Yields, for each of `count` distinct frames, Pi's verdict and the difference from ours, if any."""
    rng, seen = random.Random(seed), set()
    with ThreadPoolExecutor(2) as pool:
        batches = []
        for start in range(0, count, _BATCH):
            cases = _distinct_cases(rng, min(_BATCH, count - start), seen)
            batches.append((cases, pool.submit(pi_verdicts, peer, cases)))
        for cases, lines in batches:
            for (sender, data), line in zip(cases, lines.result(), strict=True):
                ours, theirs = judge(sender, [data]), json.loads(line)
                same = canonical(ours) == canonical(theirs)
                yield theirs[0], None if same else f"from a {sender}: {data.hex()}\n  ours: {ours}\n  Pi's: {theirs}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (shutil.which("node") and (installed_peer() / "node_modules").is_dir()):
        sys.exit("This needs Node and the Pi peer: see docs/guarantees.md.")
    verdicts, differences = Counter(), 0
    for verdict, difference in compare(installed_peer(), options.frames, options.seed):
        verdicts[verdict] += 1
        differences += bool(difference)
        if difference and differences <= 20:
            print(difference, flush=True)
    print(f"{verdicts.total()} frames, {differences} differences. Pi's verdicts: {dict(verdicts.most_common())}")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
