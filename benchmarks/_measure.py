"""What the benchmarks share: the rows of their table, and a process's CPU time."""

import sys
import time

import psutil


def header(baseline: str = "Pi") -> None:
    print(f"| Measure | {baseline} | Jackline | Ratio | Goal |\n|---|---|---|---|---|", flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def row(
    measure: str,
    baseline: float | None,
    ours: float,
    unit: str,
    goal: float | None = None,
    *,
    more_is_better: bool = False,
) -> bool:
    """Print a row, and return whether its goal is met. Above 1, the ratio is in Jackline's favour.

    `goal` is the least ratio. With no baseline, it is a bound on `ours`, in `unit`.
    """
    if baseline is None:
        theirs = shown = ""
        met = goal is None or (ours >= goal if more_is_better else ours <= goal)
    else:
        above, below = (ours, baseline) if more_is_better else (baseline, ours)
        ratio = above / below if below > 0 else float("inf")
        theirs, shown = f"{figure(baseline)} {unit}", f"{figure(ratio)}x"
        met = goal is None or ratio >= goal
    aim = "" if goal is None else figure(goal) + (f" {unit}" if baseline is None else "x")
    print(
        f"| {measure} | {theirs} | {figure(ours)} {unit} | {shown} | {aim}{'' if met else ' **missed**'} |", flush=True
    )
    return met


def over_the_floor(measure: str, floor: float, ours: float, goal: float, unit: str = "µs") -> bool:
    """Print a row whose baseline is the least that can be. `goal` is the most that ours may be, in times that."""
    met = ours <= floor * goal
    cells = f"{figure(floor)} {unit} | {figure(ours)} {unit} | {figure(ours / floor)} times | {figure(goal)} times"
    print(f"| {measure} | {cells}{'' if met else ' **missed**'} |", flush=True)
    return met


def skeleton_rows(rows: dict[str, tuple[float, float]]) -> None:
    """Print a table of the floor's and the skeleton's microseconds, by measure."""
    print("\n| Measure | Floor | Skeleton | Ratio |\n|---|---|---|---|")
    for measure, (floor, skeleton) in rows.items():
        print(f"| {measure} | {figure(floor)} µs | {figure(skeleton)} µs | {figure(skeleton / floor)} times |")


def cpu_seconds(pid: int) -> float:
    """User and system time of all the process's threads, without its children."""
    if sys.platform == "linux":  # psutil counts in ticks of 10 ms; the process's own clock, in nanoseconds
        return time.clock_gettime(-8 * pid - 6)
    return sum(psutil.Process(pid).cpu_times()[:2])
