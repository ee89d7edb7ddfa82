"""What a profile costs, and that it finds nothing wrong with the workloads."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np

import steppe as sp
import workloads
from report import Case, Line, Target
from timing import ROUNDS, Program, seconds
from with_steppe import Reviews, compiled_bert, language_step, training_step

PAIRS = 8 * ROUNDS
# A profile has start-up and a report to pay for, which a run shorter than this would mostly show.
RUN_SECONDS = 0.1


def tabular() -> Program:
    return partial(training_step(), *map(sp.asarray, workloads.choices(False)))


def qa() -> Program:
    return partial(compiled_bert(), np.arange(128)[None])


def lm() -> Program:
    return partial(language_step("float32"), *workloads.texts())


def tiny_operation() -> Program:
    return partial(sp.exp, sp.ones(4))


def watch_elsewhere(program: Program) -> None:
    """An upper bound on the cost with no profile: each check then takes its slower branch."""
    with ThreadPoolExecutor(1) as other, ExitStack() as watch:
        other.submit(watch.enter_context, sp.profile()).result()
        try:
            program()
        finally:
            other.submit(watch.close).result()


def cost(
    name: str,
    make: Callable[[], Program],
    target: Target | None,
    watch: Callable[[Program], object] = sp.explain,
) -> Iterator[Line]:
    program = make()
    seconds(program, 2)
    plain = partial(seconds, program, math.ceil(RUN_SECONDS / seconds(program, 2)))
    watched = partial(watch, plain)
    watched()
    ratios = []
    for pair in range(PAIRS):
        taken = {run: seconds(run) for run in ((plain, watched) if pair % 2 else (watched, plain))}
        ratios.append(taken[watched] / taken[plain])
    # The sign test's interval for a median.
    rank = max(round(PAIRS / 2 - math.sqrt(PAIRS)) - 1, 0)
    ratios.sort()
    detail = f"95% interval {ratios[rank]:.3f}x to {ratios[-1 - rank]:.3f}x"
    yield Line(f"{name}: with a profile over without", median(ratios), "x", target, detail)


def silence() -> Iterator[Line]:
    for name, make in {"tabular": tabular, "lstm": Reviews, "qa": qa, "lm": lm}.items():
        with sp.profile() as report:
            program, taken = make(), 0.0
            while taken < 2:
                taken += seconds(program)
        causes = ", ".join(finding.cause for finding in report.findings)
        yield Line(f"{name}: findings", len(report.findings), "", Target("<=", 0), causes)


CASES: dict[str, Case] = {
    "lstm": partial(cost, "lstm", Reviews, Target("<", 1.05)),
    "qa": partial(cost, "qa", qa, Target("<", 1.05)),
    "tabular": partial(cost, "tabular", tabular, None),
    "tiny": partial(cost, "a tiny eager operation", tiny_operation, None),
    "off": partial(cost, "that, on another thread", tiny_operation, None, watch_elsewhere),
    "silence": silence,
}
