"""Runs the sweeps, and judges Steppe's times by their neighbours and by PyTorch's."""

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

from flatness.libraries import time_first_calls, time_warm
from flatness.plot import draw
from flatness.sweeps import SWEEPS, Point, Sweep
from report import Case, Line, Target, duration
from timing import ROUNDS, median_ratio
from worker import Worker, in_fresh_process, interpreter, why_absent

Times = dict[Point, list[float]]
MAX_STEP = 1.3
LEAST_SPEED = 0.9
# JAX compiles for each length, so it gets only the first of them.
JAX_FIRST_CALLS = 24
# Among hundreds of comparisons, some would otherwise miss by chance.
TURNS = 3 * ROUNDS

results: dict[str, dict[str, Times]] = {}


def measure_first_calls(sweep: Sweep, libraries: list[str]) -> dict[str, Times]:
    # The first point comes twice. Its first call compiles, which no other has to in Steppe.
    points = sweep.points()[:1] + sweep.points()
    times: dict[str, Times] = {name: {} for name in libraries}
    for turn, name in itertools.product(range(TURNS), libraries):
        if name != "jax" or turn == 0:
            some = points[2:][:JAX_FIRST_CALLS] if name == "jax" else points
            taken = in_fresh_process(time_first_calls, name, some, sweep.compiled, library=name)
            for point, time in dict(zip(some, taken)).items():
                times[name].setdefault(point, []).append(time)
    return times


def measure_warm(sweep: Sweep, libraries: list[str]) -> dict[str, Times]:
    """A time for each turn. What is compared runs within milliseconds, on the same busy host."""
    points = sweep.points()
    times: dict[str, Times] = {name: {point: [] for point in points} for name in libraries}
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(name)) for name in libraries}
        for _, point, name in itertools.product(range(TURNS), points, libraries):
            times[name][point].append(workers[name].call(time_warm, name, point, sweep.compiled))
            workers[name].pause()
    return times


def steps(sweep: Sweep, times: Times) -> list[tuple[float, Point, Point]]:
    """For each two neighbours, worst first: how much slower one is than its extra work explains."""
    found = []
    for family in sweep.families:
        for fast, slow in itertools.pairwise(family):
            ratio = median_ratio(times[slow], times[fast])
            if ratio < 1:
                fast, slow, ratio = slow, fast, 1 / ratio
            found.append((ratio / max(slow.work / fast.work, 1), slow, fast))
    return sorted(found, key=lambda step: -step[0])


def judge(name: str) -> Iterator[Line]:
    sweep = SWEEPS[name]()
    # JAX's threads are fixed when it starts.
    peers = ("torch",) if name == "threads" else ("torch", "jax")
    libraries = ["steppe", *filter(interpreter, peers)]
    measure = measure_first_calls if sweep.first_seen else measure_warm
    times = results[name] = measure(sweep, libraries)
    ours = times["steppe"]

    def timed(point: Point) -> str:
        return f"{point}: {duration(median(ours[point]))}"

    # Every miss gets a line; without one, the nearest does.
    for rank, (ratio, slow, fast) in enumerate(steps(sweep, ours)):
        if rank == 0 or ratio > MAX_STEP:
            detail = f"{timed(slow)}; {timed(fast)}"
            yield Line(
                f"{name}: step between neighbours", ratio, "x", Target("<=", MAX_STEP), detail
            )
    if "torch" not in times:
        yield Line(f"{name}: speed over PyTorch's", detail=why_absent("torch"))
        return
    speeds = {point: median_ratio(times["torch"][point], ours[point]) for point in ours}
    for rank, point in enumerate(sorted(speeds, key=speeds.__getitem__)):
        if rank == 0 or speeds[point] < LEAST_SPEED:
            target = Target(">=", LEAST_SPEED)
            yield Line(f"{name}: speed over PyTorch's", speeds[point], "x", target, timed(point))
    yield Line(f"{name}: PyTorch's worst step", steps(sweep, times["torch"])[0][0], "x")


def plot() -> Iterator[Line]:
    """Draws the sweeps that have run."""
    if results:
        path = os.path.join(os.environ.get("STEPPE_BUILD", "build"), "flatness.png")
        draw(results, path)
    yield from ()


CASES: dict[str, Case] = {**{name: partial(judge, name) for name in SWEEPS}, "plot": plot}
