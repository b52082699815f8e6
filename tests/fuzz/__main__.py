"""Fuzz one target with atheris: `python -m tests.fuzz TARGET [libFuzzer's flags, or a saved input]`."""

import sys
from pathlib import Path
from random import Random

import atheris

_OURS = ["jackline_protocol", "jackline_journal", "jackline_server", "jackline_bridge", "jackline_cli"]
with atheris.instrument_imports(include=_OURS):
    from .targets import TARGETS

_LIMITS = ["-timeout=2", "-rss_limit_mb=512", "-max_len=16384"]


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    name, target = sys.argv[1], TARGETS[sys.argv[1]]

    def check(data):
        target.check(data)

    def mutate(data, max_size, seed):
        # Mutating bytes alone seldom gives a message that is nearly right.
        if seed % 8 == 0:
            return target.sample(Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    findings = Path("build/fuzz")
    findings.mkdir(parents=True, exist_ok=True)
    flags = [*_LIMITS, f"-artifact_prefix={findings}/{name}-", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *flags], check, custom_mutator=mutate)
    atheris.Fuzz()


main()
