"""What the soak measures of each process, and when a series of measures counts as growing."""

import time
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import psutil

WARM_UP = 0.2  # the share of the samples that is left out, while caches and pools fill
# How far a measure may rise. A count gets room for the work that happens to be in hand.
ALLOWED = {"MiB": 2.0, "descriptors": 4, "threads": 3, "children": 2}
_HELPER_SECONDS = 5  # a child that is older is a helper process, and not a command


class Trend(NamedTuple):
    process: str
    measure: str
    thirds: list[float]  # the median of each third of the samples after the warm-up

    @property
    def grows(self):
        return self.thirds[-1] - self.thirds[0] > ALLOWED[self.measure]

    def __str__(self):
        figures = "".join(f"{value:9.1f}" for value in self.thirds)
        return f"{self.process:15}{self.measure:12}{figures}  {'GROWS' if self.grows else 'flat'}"


def sample(server, client):
    """Returns {(process, measure): value}. Helpers come and go, so each of their measures is the largest among them."""
    helpers = []
    for child in server.children():
        with suppress(psutil.NoSuchProcess):
            if time.time() - child.create_time() > _HELPER_SECONDS:
                helpers.append(_measures(child))
    largest = {measure: max(helper[measure] for helper in helpers) for measure in ALLOWED if helpers}
    measured = {"server": _measures(server), "largest helper": largest, "client": _measures(client)}
    return {(name, measure): value for name, values in measured.items() for measure, value in values.items()}


def _measures(process):
    return {
        "MiB": process.memory_info().rss / 2**20,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "children": len(process.children(recursive=True)),
    }


def trends(samples):
    warm = samples[int(len(samples) * WARM_UP) :]
    found = []
    for key in warm[-1]:
        series = [each[key] for each in warm if key in each]
        third = max(1, len(series) // 3)
        middle = series[third:-third] or series
        found.append(Trend(*key, [median(part) for part in (series[:third], middle, series[-third:])]))
    return found
