"""The PyTorch and Pyro workloads on `steppe.torch`, against their peers and native Steppe."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import steppe
from race import typical
from report import Case, Line, Target, duration, quantity
from timing import median_ratio, take_turns
from worker import Remote, in_fresh_process, interpreter, why_absent
from workloads import Training, requests

FOLDER = str(Path(steppe.__file__).parents[1])
OURS = "steppe.torch"
Entries = dict[str, Callable[[], Training]]


def _in_torch(function: str, *args: object) -> Callable[[], Training]:
    return partial(in_fresh_process, Remote("torch", function), *args, library="torch")


def _entries(function: str, *args: object) -> Entries:
    return {
        OURS: _in_torch("on_steppe", FOLDER, function, *args),
        "PyTorch": _in_torch(function, *args),
        "torch.compile": _in_torch("on_inductor", function, *args),
        "Steppe": partial(in_fresh_process, Remote("steppe", function), *args),
    }


def compare(
    name: str,
    entries: Entries,
    speed_up: float = 1,
    over_native: float | None = 1.25,
    warm_up_seconds: float = 0.3,
    first_calls: int = 1,
) -> Iterator[Line]:
    """`first_calls` is the number of calls of which a run's first is the mean."""
    if not interpreter("torch"):
        yield Line(name, detail=why_absent("torch"))
        return
    runs = dict(zip(entries, take_turns(list(entries.values()))))
    steps = {entry: [run.step_seconds for run in results] for entry, results in runs.items()}
    for entry, results in runs.items():
        step, first, peak = typical(results)
        detail = f"first call {duration(first)}, peak {quantity(peak, 'MB')}"
        yield Line(f"{name}: step in {entry}", step * 1e3, "ms", detail=detail)
    ours = steps.pop(OURS)
    if native := steps.pop("Steppe", None):
        target = None if over_native is None else Target("<=", over_native)
        yield Line(f"{name}: time over native Steppe's", median_ratio(ours, native), "x", target)
    for peer, theirs in steps.items():
        ratio = median_ratio(theirs, ours)
        yield Line(f"{name}: speed-up over {peer}", ratio, "x", Target(">=", speed_up))
    extra = first_calls * median(run.first_seconds - run.step_seconds for run in runs[OURS])
    yield Line(f"{name}: first call less a step", extra, "s", Target("<", warm_up_seconds))


_HMM = {OURS: _in_torch("train_hmm_on_steppe", FOLDER), "Pyro": _in_torch("train_hmm")}

CASES: dict[str, Case] = {
    "tabular": partial(compare, "tabular", _entries("train", False), over_native=None),
    "lstm": partial(compare, "lstm", _entries("train_lstm")),
    "lm": partial(compare, "lm", _entries("train_language", "float32")),
    "qa": partial(compare, "qa", _entries("answer", ""), first_calls=len(requests())),
    "hmm": partial(compare, "hmm", _HMM, speed_up=20, warm_up_seconds=2),
}
