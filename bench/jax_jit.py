"""The programs of `with_flax.py` under `steppe.jax.jit`, against the same under `jax.jit`."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from report import Case, Line, Target, duration, quantity
from timing import median_ratio, take_turns
from worker import Remote, in_fresh_process, interpreter, why_absent
from workloads import Training


class Run(NamedTuple):
    timing: Training
    values: list[float]
    """Losses or logits, which the two sides must agree on."""
    novelty: float = 0
    """The time for new lengths over that for known ones, from the third request on."""
    compiles: int = 0
    fallbacks: int = 0
    trace_ms: float = 0
    compile_ms: float = 0


def swap(name: str, speed_up: float, library: str = "jax") -> Iterator[Line]:
    if not interpreter(library):
        yield Line(f"{name}: speed-up over jax.jit", detail=why_absent(library))
        return
    sides = ["steppe.jax", "jax"]
    ours, theirs = both = take_turns(
        [partial(in_fresh_process, Remote("flax", name), side, library=library) for side in sides]
    )
    for side, runs in zip(sides, both):
        step, first, peak = map(median, zip(*(run.timing for run in runs)))
        detail = f"first call {duration(first)}, peak {quantity(peak, 'MB')}"
        yield Line(f"{name}: step under {side}.jit", step * 1e3, "ms", detail=detail)
    ratio = median_ratio(*([run.timing.step_seconds for run in runs] for runs in (theirs, ours)))
    yield Line(f"{name}: speed-up over jax.jit", ratio, "x", Target(">=", speed_up))
    if novelty := median(run.novelty for run in ours):
        yield Line(f"{name}: new lengths over known ones", novelty, "x", Target("<=", 1.15))

    yield Line(f"{name}: JAX's tracing", median(run.trace_ms for run in ours), "ms")
    yield Line(f"{name}: our compiling", median(run.compile_ms for run in ours), "ms")
    yield Line(f"{name}: compiles", ours[0].compiles, "", Target("<=", 2 if novelty else 1))
    yield Line(f"{name}: fallbacks", ours[0].fallbacks, "", Target("<=", 0))
    actual, expected = np.array(ours[0].values), np.array(theirs[0].values)
    error = float(abs(actual - expected).max() / abs(expected).max())
    yield Line(f"{name}: difference from jax.jit's results", error * 1e6, "ppm", Target("<", 100))


CASES: dict[str, Case] = {
    **{name: partial(swap, name, 1) for name in ("qa", "tabular", "lm", "hmm")},
    "lstm": partial(swap, "lstm", 1.5),
    "transformers_qa": partial(swap, "transformers_qa", 1, "flax_bert"),
}
