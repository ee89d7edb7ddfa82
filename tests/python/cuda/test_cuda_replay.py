"""A compiled function that meets the same shapes again replays a CUDA graph."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_support import assert_close, count, run_script, to_gpu

import steppe as sp
from steppe import nn


def network(x, w):
    for _ in range(6):
        x = sp.tanh(x @ w) - x.mean(0)
    return x, x.sum(1), w


def inputs(rows, seed):
    rng = np.random.default_rng(seed)
    return sp.asarray(rng.normal(size=(rows, 8))), sp.asarray(rng.normal(size=(8, 8)) / 3)


def check_calls(compiled, calls):
    """Looks at the results only after the last call, which must not have overwritten them."""
    results = [compiled(*to_gpu(args)) for args in calls]
    assert_close(results, [network(*args) for args in calls], 1e-10)


@pytest.mark.sanitize
def test_new_inputs_and_kept_outputs():
    before = count("graphs_replayed")
    check_calls(sp.jit(network), [inputs(5, seed) for seed in range(8)])
    assert count("graphs_replayed") >= before + 4


def test_shapes_that_alternate_and_grow():
    rows = [3, 3, 3, 4, 3, 4, 4, 4, 3, 2000, 3, 4, 0, 0, 0, 3]
    check_calls(sp.jit(network), [inputs(n, seed) for seed, n in enumerate(rows)])


def test_the_same_shape_in_another_layout():
    compiled, (x, w) = sp.jit(network), inputs(17, 0)
    views = [lambda x: x[:8], lambda x: x[:8].T, lambda x: x[1::2], lambda x: x.ravel()[1:65]]
    on_gpu = to_gpu((x, w))
    for view in [view for view in views for _ in range(4)] + views:
        expected = network(view(x).reshape(8, 8), w)
        assert_close(compiled(view(on_gpu[0]).reshape(8, 8), on_gpu[1]), expected, 1e-10)


def test_results_that_are_fed_back():
    compiled, (x, w) = sp.jit(network), inputs(8, 0)
    on_gpu, gpu_w = to_gpu((x, w))
    for _ in range(8):
        x, on_gpu = network(x, w)[0], compiled(on_gpu, gpu_w)[0]
    assert_close(on_gpu, x, 1e-10)


def test_scalars_from_the_host_that_change():
    def function(x, w, scale):
        return network(x * scale, w)

    compiled, args = sp.jit(function), inputs(5, 0)
    for scale in map(sp.asarray, np.linspace(1, 2, 6)):
        assert_close(compiled(*to_gpu(args), scale), function(*args, scale), 1e-10)


def test_variables_that_are_read_and_assigned_between_calls():
    def history(device):
        x, w = (array.to(device) for array in inputs(8, 0))
        weight, seen = nn.Parameter(w), []
        step = sp.jit(lambda: weight.assign(network(x, weight)[0] / 4))
        for i in range(12):
            step()
            if i % 3 == 0:
                seen.append(weight.value)
            if i == 7:
                weight.assign(w)
        return [*seen, weight.value, w]

    assert_close(history("cuda"), history("cpu"), 1e-10)


def test_threads_share_a_function():
    compiled = sp.jit(network)
    batches = [[inputs(3 + i % 2, 8 * i + seed) for seed in range(8)] for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda calls: check_calls(compiled, calls), batches))


def test_memory_does_not_grow_with_calls():
    compiled = sp.jit(network)

    def live_after(calls):
        for seed in range(calls):
            compiled(*to_gpu(inputs(50, seed)))
        gc.collect()
        return count("live_bytes")

    settled = live_after(10)
    assert live_after(20) <= settled


def test_kernels_are_kept_on_disk(tmp_path):
    script = """
        print(sp.jit(lambda x: (x * x).sum())(sp.arange(4.0, device="cuda")).item(), end=" ")
        counts = sp._core._cuda.statistics()
        print(counts["kernels_compiled"] > 0, counts["kernels_from_disk"] > 0)
    """
    assert run_script(script, STEPPE_CACHE_DIR=str(tmp_path)) == "14.0 True False"
    assert run_script(script, STEPPE_CACHE_DIR=str(tmp_path)) == "14.0 False True"
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        file.write_bytes(file.read_bytes()[:1000])
    assert run_script(script, STEPPE_CACHE_DIR=str(tmp_path)) == "14.0 True False"
    # A file is in the way of the folder.
    assert run_script(script, STEPPE_CACHE_DIR=str(file)) == "14.0 True False"


def test_the_steps_around_one_that_looks_at_a_value_are_graphs():
    def function(x):
        x = x @ x.T @ x @ x.T @ x
        x = sp.cond(x[0, 0] > 0, lambda: x + 1, lambda: x - 1)
        return x, x @ x.T @ x @ x.T @ x

    compiled, before = sp.jit(function), count("graphs_captured")
    inputs = [sp.full((3, 2), (-1.0) ** i * (i + 1) / 8) for i in range(12)]
    results = [compiled(to_gpu(x)) for x in inputs]
    assert count("graphs_captured") >= before + 2
    assert_close(results, [function(x) for x in inputs], 1e-5)
