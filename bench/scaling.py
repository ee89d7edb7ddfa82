"""The workloads against the machine's peak, and against themselves at ten times each size."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

import steppe as sp
import with_steppe
import workloads
from report import Case, Line, Target, duration, quantity
from timing import Program, median_ratio, peak_megabytes, time_in_turn
from worker import in_fresh_process

FACTOR = 10


def repeated(array: NDArray[Any], *times: int) -> sp.Array:
    return sp.asarray(np.tile(array, times + (1,) * (array.ndim - len(times))))


def tabular(rows: int = 1, width: int = 1) -> Program:
    x, won, ids = workloads.choices(dense=False)
    groups = np.concatenate([ids + copy * (ids.max() + 1) for copy in range(rows)])
    step = with_steppe.training_step(hidden=width * workloads.HIDDEN)
    return partial(step, repeated(x, rows), repeated(won, rows), sp.asarray(groups))


def lstm(batch: int = 1, length: int = 1, width: int = 1) -> Program:
    tokens, labels = workloads.reviews()
    step = with_steppe.Reviews(state=width * workloads.STATE).step
    return partial(step, repeated(tokens, batch, length), repeated(labels, batch))


def qa(batch: int = 1, length: int = 1) -> Program:
    # A tenth of the longest text that the model takes.
    tokens = max(workloads.requests(), key=np.size)[:, : workloads.POSITIONS // FACTOR]
    return partial(with_steppe.compiled_bert(), repeated(tokens, batch, length))


def lm(batch: int = 1, layers: int = 1) -> Program:
    step = with_steppe.language_step("float32", layers * workloads.LM_LAYERS)
    return partial(step, *(repeated(text, batch) for text in workloads.texts()))


def hmm(sequences: int = 1, length: int = 1) -> Program:
    return with_steppe.map_step(with_steppe.hmm, repeated(workloads.notes(), sequences, length))


def nuts(draws: int = 1) -> Program:
    count = draws * 1000
    return partial(with_steppe.draw_schools, *workloads.SCHOOLS, warmup=count, draws=count)


def requests() -> Program:
    model, texts = with_steppe.compiled_bert(), workloads.requests()
    return lambda: [model(tokens) for tokens in texts]


Builder = Callable[..., Program]
SIZES: dict[Builder, list[str]] = {
    tabular: ["rows", "width"],
    lstm: ["batch", "length", "width"],
    qa: ["batch", "length"],
    lm: ["batch", "layers"],
    hmm: ["sequences", "length"],
    nuts: ["draws"],
}


def profiled(program: Program) -> dict[str, Any]:
    program()
    return sp.explain(program).to_dict()


def megabytes_of(build: Builder, sizes: dict[str, int]) -> float:
    """What building and calling it adds to a process."""
    before = peak_megabytes()
    build(**sizes)()
    return peak_megabytes() - before


def ten_times(build: Builder) -> Iterator[Line]:
    small = build()
    small_memory = in_fresh_process(megabytes_of, build, {})
    for size in SIZES[build]:
        large = build(**{size: FACTOR})
        # A profile does not count the arithmetic of a sampler.
        flops = [profiled(x)["total"]["flops"] for x in (large, small) if build is not nuts]
        work = flops[0] / flops[1] if flops else FACTOR
        name, target = f"{build.__name__}: {FACTOR}x the {size}", Target("<=", 1)
        times, small_times = time_in_turn(large, small)
        growth = median_ratio(times, small_times)
        detail = f"{work:.3g}x the work in {growth:.3g}x the time, {duration(median(times))}"
        yield Line(f"{name}, time over work", growth / work, "x", target, detail)
        del large
        memory = in_fresh_process(megabytes_of, build, {size: FACTOR})
        detail = f"{quantity(memory, 'MB')} against {quantity(small_memory, 'MB')}"
        yield Line(f"{name}, memory over work", memory / small_memory / work, "x", target, detail)


def shares_of_peak() -> Iterator[Line]:
    cases: list[tuple[str, Builder, int | None]] = [
        ("tabular", tabular, None),
        ("lstm", lstm, None),
        ("qa", requests, 90),
        ("lm", lm, 85),
        ("hmm", hmm, None),
    ]
    for name, build, least in cases:
        program = build()
        report = profiled(program)
        [times] = time_in_turn(program)
        rate, peak = report["total"]["flops"] / median(times), report["machine"]["peak_flops"]
        detail = f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s"
        is_busy = report["machine"]["was_busy"]
        detail += ", but the peak was measured on a busy machine" if is_busy else ""
        target = None if least is None or is_busy else Target(">=", least)
        yield Line(f"{name}: share of the peak", 100 * rate / peak, "%", target, detail)


CASES: dict[str, Case] = {
    "peak": shares_of_peak,
    **{build.__name__: partial(ten_times, build) for build in SIZES},
}
