"""A profile of work on the GPU: its time and limits by line, and what went through the host."""

import inspect
import json
import re

import numpy as np
import pytest
from cuda_support import choose, count, run_script, to_gpu

import steppe as sp

SIDE = choose(real=4096, standin=160)


def line_of(report, text):
    (line,) = (line for line in report.to_dict()["lines"] if text in line["text"])
    return line


def profile_warm(function, *arguments):
    function(*arguments)
    return sp.explain(function, *arguments)


@pytest.mark.parametrize(
    ("dtype", "peak"),
    [("float32", "peak_flops"), ("float64", "peak_float64_flops"), ("float16", "peak_half_flops")],
)
def test_a_line_has_its_own_time_and_the_gpus_limit(run, dtype, peak):
    def function(x, few):
        large = x @ x
        small = few + 1
        return large, small

    arguments = to_gpu([np.ones((SIDE, SIDE), dtype), np.ones(3, dtype)])
    report = profile_warm(run(function), *arguments)
    found, product = report.to_dict(), line_of(report, "x @ x")
    assert product["flops"] == 2 * SIDE**3
    gpu = found["machine"]["gpu"]
    # A half product may be rounded by a pass of its own, which reads float32 and writes halves.
    rounding, bandwidth = 6 * SIDE**2 if dtype == "float16" else 0, gpu["memory_bandwidth"]
    least = max(product["flops"] / gpu[peak], (product["bytes"] - rounding) / bandwidth)
    least += rounding / bandwidth
    assert 0 < product["least"] <= least * (1 + 1e-9)
    # Queueing it takes next to nothing, so only the GPU's clock can have given it the time.
    assert product["forward"] > choose(real=5e-5, standin=1e-4)
    assert sum(found["split"].values()) == pytest.approx(found["seconds"])
    assert "of the limit" in report.verdict
    assert not any("through the host" in caveat for caveat in found["caveats"])


@pytest.mark.parametrize("reduces", [False, True], ids=["one kernel", "a step at a time"])
def test_a_loop_counts_each_step(reduces):
    def step(state, x):
        mixed = state @ weight
        return sp.tanh(mixed + (x.sum() * state.max() if reduces else x)), None

    weight, start, xs = to_gpu(
        [np.ones(shape, np.float32) for shape in [(8, 8), (4, 8), (9, 4, 8)]]
    )
    report = profile_warm(sp.jit(lambda start, xs: sp.scan(step, start, xs)[0]), start, xs)
    product = line_of(report, "state @ weight")
    assert product["flops"] == 9 * 2 * 4 * 8 * 8
    assert product["forward"] > 0


def test_graphs_come_back_after_a_profile():
    function = sp.jit(lambda x: x @ x @ x @ x @ x)
    x = to_gpu(np.eye(4, dtype=np.float32))

    def replays():
        before = count("graphs_replayed")
        assert all(function(x).tolist() == x.tolist() for _ in range(8))
        return count("graphs_replayed") - before

    assert replays() > 0
    with sp.profile():
        assert replays() == 0
    assert replays() > 0


def with_print(x):
    sp.debug.print("{}", x)
    return x


def with_cond(x):
    return sp.cond(x.sum() > 0, lambda: x + 1, lambda: x)


def with_while(x):
    return sp.while_loop(lambda x: x.sum() < 9, lambda x: x + 1, x)


def with_copy(x):
    return x.to("cpu")


@pytest.mark.parametrize(
    ("function", "operation", "trips"),
    [
        (sp.jit(with_print), "print", 3),
        (sp.jit(with_cond), "cond", 3),
        (sp.jit(with_while), "while", 9),
        (with_copy, "copy", 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_goes_through_the_host_is_named(function, operation, trips):
    x = to_gpu(np.ones(3, np.float32))
    function(x)
    report = sp.explain(lambda: [function(x) for _ in range(3)])
    line = inspect.getsourcelines(inspect.unwrap(function))[1] + 1
    words = rf"The {operation} at \S*test_cuda_explain.py:{line} went through the host {trips} "
    assert re.search(words, " ".join(str(report).split()))


def test_a_profile_survives_a_bad_index():
    take = sp.jit(lambda x, i: x[i] + 1)
    x, good, bad = to_gpu([np.ones(3, np.float32), np.array([0]), np.array([3])])
    with sp.profile() as report:
        with pytest.raises(IndexError):
            take(x, bad)
        assert take(x, good).tolist() == [2]
    assert line_of(report, "x[i] + 1")["forward"] > 0


def test_the_page_and_the_timeline_show_the_gpu(tmp_path):
    report = profile_warm(sp.jit(lambda x: x @ x), to_gpu(np.ones((SIDE, SIDE), np.float32)))
    report.save_html(tmp_path / "page")
    report.save_trace(tmp_path / "trace")
    assert f"The peaks of the {count('device_name')}" in (tmp_path / "page").read_text()
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert [event["name"].split()[0] for event in events if event["cat"] == "gpu"] == ["matmul"]
    assert sp.explain(lambda: sp.ones(3) + 1).to_dict()["machine"]["gpu"] is None


def test_info_has_the_gpu():
    script = "import sys; from steppe._command import main; sys.argv[1:] = ['info']; main()"
    lines = rf"GPU +{count('device_name')}\n  Memory .*\n(  Peak.*FLOP/s\n){{3}}  Bandwidth .*B/s"
    assert re.search(lines, run_script(script))
