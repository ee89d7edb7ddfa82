"""What each rank runs for test_distributed.py: `rank_programs.py PROGRAM [ARGUMENT...]`."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steppe as sp
import steppe.nn.functional as F
from steppe import distributed as dist
from steppe import nn, optim
from steppe._core import _testing

_testing.set_verify(True)
CORES = sp.get_num_threads()
dist.init()
RANK, SIZE = dist.rank(), dist.size()
MODES = (lambda f: f), sp.jit
rng = np.random.default_rng(0)
# Batches of 10 divide unevenly, and the last has 1 row, which leaves most ranks none.
X = rng.standard_normal((21, 5), dtype=np.float32)
IDS = rng.integers(0, 7, 21)
Y = rng.standard_normal((21, 1), dtype=np.float32)


def assert_same_everywhere(*arrays):
    for array in arrays:
        everyone = dist.all_gather(array.astype(sp.float64))
        assert_array_equal(everyone, np.broadcast_to(everyone[0], everyone.shape))


def check_setup():
    assert sp.get_num_threads() == max(1, CORES // SIZE)
    assert_same_everywhere(sp.random.normal(size=3))
    dist.init()


def check_values():
    all_ranks = np.arange(SIZE * 6).reshape(SIZE, 2, 3) * 5 % 7
    for wrap in MODES:

        @wrap
        def everything(x):
            dist.barrier()
            reduced = [dist.all_reduce(x.T, op).T for op in ("sum", "mean", "max", "min")]
            return *reduced, dist.broadcast(x, SIZE - 1), dist.all_gather(x)

        for dtype in "bool uint8 uint32 int32 int64 float16 bfloat16 float32 float64".split():
            stack = sp.asarray(all_ranks).astype(dtype)
            wanted = stack.sum(0), stack.mean(0), stack.max(0), stack.min(0), stack[-1], stack
            for found, expected in zip(everything(stack[RANK]), wanted, strict=True):
                assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
        assert everything(sp.zeros((0, 3)))[-1].shape == (SIZE, 0, 3)
        assert sp.isnan(everything(sp.full((1, 1), np.nan if RANK == SIZE - 1 else 1.0))[2]).all()
    assert dist.all_reduce(RANK) == sum(range(SIZE))
    large = sp.arange(600_001)  # It goes in several parts.
    assert sp.array_equal(dist.all_reduce(large + RANK), SIZE * large + sum(range(SIZE)))
    for dtype in sp.float32, sp.float64:
        uneven = sp.arange(600_011).astype(dtype)
        assert sp.array_equal(dist.all_reduce(uneven + RANK), SIZE * uneven + sum(range(SIZE)))
    assert sp.array_equal(dist.broadcast(large * (RANK + 1)), large)
    with pytest.raises(ValueError, match="root must be a rank"):
        dist.broadcast(1, SIZE)
    with pytest.raises(ValueError, match="'op' must be"):
        dist.all_reduce(1, "product")


def check_transforms():
    """Against the same sum of all ranks' losses, written for one process."""
    stack, weights = (sp.asarray(rng.standard_normal((SIZE, 2, 3))) for _ in range(2))
    for collective, whole in [
        (dist.all_reduce, lambda xs: xs.sum(0)),
        (lambda x: dist.all_reduce(x, "max"), lambda xs: xs.max(0)),
        (lambda x: dist.broadcast(dist.all_reduce(x) * x), lambda xs: xs.sum(0) * xs[0]),
        (lambda x: dist.all_gather(x)[-1], lambda xs: xs[-1]),
    ]:
        wanted = sp.grad(lambda xs, f=whole: (sp.sin(f(xs)) * weights).sum())(stack)[RANK]
        in_loop = lambda x, f=collective: sp.scan(lambda c, row: (c, f(row)), 0, x)[1]  # noqa: E731
        for function in collective, sp.vmap(collective), in_loop, sp.checkpoint(collective):
            gradient = sp.grad(lambda x, f=function: (sp.sin(f(x)) * weights[RANK]).sum())
            for wrap in MODES:
                assert_allclose(wrap(gradient)(stack[RANK]), wanted, atol=1e-12)

    def unused_and_repeated(x):
        dist.all_gather(x)
        return dist.all_reduce(x * 2) + dist.all_reduce(x * 2) + dist.broadcast(x)

    # Only rank 0 compiles it, so the plan has to make the calls that eager code does.
    result = (unused_and_repeated if RANK else sp.jit(unused_and_repeated))(stack[RANK])
    assert_allclose(result, 4 * stack.sum(0) + stack[0])


class Network(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.head, self.unused = nn.Linear(8, 1), nn.Linear(2, 2)
        self.embed = nn.Embedding(7, 5)
        self.body = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(dropout))
        self.scale = nn.Parameter(sp.ones(()).astype(sp.float64))

    def loss(self, x, ids, y):
        # On a rank with no rows this is NaN, and so is the gradient of `scale`.
        return self.scale * ((self.head(self.body(x + self.embed(ids))) - y) ** 2).mean()


def train(parallel, take_step, wrap, dtype=None, **options):
    sp.random.seed(RANK if parallel else 0)
    model = Network() if dtype is None else Network().to(dtype)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9, clip_norm=1.5)
    if parallel:
        assert dist.data_parallel(optimizer, **options) is optimizer
    step = wrap(lambda *batch: take_step(model, optimizer, batch))
    batches = sp.data.Batches(X, IDS, Y, batch_size=10, shard=parallel)
    losses = [step(*batch) for _ in range(2) for batch in batches]
    return [sp.stack(losses), *model.parameters()]


def check_training(wraps=MODES):
    def minimize(model, optimizer, batch):
        return optimizer.minimize(model.loss, *batch)

    def accumulate(model, optimizer, batch):
        first = optimizer.accumulate(model.loss, -batch[0], *batch[1:])
        return first + optimizer.minimize(lambda named: model.loss(*named["b"]), {"b": batch})

    def weighted_by_hand(model, optimizer, batch):
        def loss(x, ids, y):
            errors = (model.head(model.body(x)) - y) ** 2 * (y > 0)
            total, count = errors.sum(), (y > 0).sum()
            if optimizer._counts_rows:
                total, count = dist.all_reduce(total), dist.all_reduce(count)
            return total / (count + 1)

        return optimizer.minimize(loss, *batch)

    for take_step, dtype, options, tolerance in [
        (minimize, None, {}, 1e-6),
        (minimize, None, {"bucket_bytes": 1}, 1e-6),
        (minimize, None, {"overlap": False}, 1e-6),
        (accumulate, None, {"bucket_bytes": 100}, 1e-6),
        (weighted_by_hand, None, {"bucket_bytes": 1}, 1e-6),
        (minimize, sp.bfloat16, {}, 2**-6),
    ]:
        expected = train(False, take_step, MODES[0], dtype)
        for wrap in wraps:
            found = train(True, take_step, wrap, dtype, **options)
            assert_same_everywhere(*found)
            for ours, alone in zip(found, expected, strict=True):
                ours, alone = ours.astype(sp.float64), alone.astype(sp.float64)
                assert_allclose(ours, alone, rtol=tolerance, atol=tolerance)


def check_other_steps():
    for wrap in MODES:
        a, b = sp.Variable(sp.zeros(2), True), sp.Variable(sp.zeros(2), True)
        optimizer = dist.data_parallel(optim.SGD([a, b], lr=1.0, loss_scale=4.0), overlap=False)
        wrap(lambda o=optimizer: o.update([sp.full(2, float(RANK)), None]))()
        assert (a.tolist(), b.tolist()) == ([-(SIZE - 1) / 2] * 2, [0, 0])
        # Only rank 0 uses `b`.
        wrap(lambda o=optimizer, w=a if RANK else b: o.minimize(lambda: w.sum()))()
        assert b.tolist() == [-1 / SIZE] * 2
        # An overflow on one rank makes all skip the step.
        factor = sp.asarray(np.inf if RANK == SIZE - 1 else 1.0)
        wrap(lambda o=optimizer, w=b, k=factor: o.minimize(lambda: (w * k).sum()))()
        assert (b.tolist(), optimizer.loss_scale) == ([-1 / SIZE] * 2, 2)


def check_draws():
    weight = sp.Variable(sp.zeros(()), True)
    optimizer = dist.data_parallel(optim.SGD([weight], lr=1.0))

    def draws():
        inside = optimizer.minimize(lambda: (weight * 1, sp.random.normal(size=64)), has_aux=True)
        return F.dropout(sp.ones(64), 0.5), inside[1], sp.random.normal(size=64)

    results = []
    for wrap in MODES:
        sp.random.seed(0)
        results.append(sp.stack(wrap(draws)()))
        distinct = [len(np.unique(dist.all_gather(row), axis=0)) for row in results[-1]]
        assert distinct == [SIZE, SIZE, 1]
    assert_array_equal(*results)


def check_shards():
    sp.random.seed(RANK)
    groups = np.arange(21) // 2
    batches = sp.data.Batches(np.arange(21), batch_size=5, groups=groups, shard=True)
    seen = [np.bincount(np.asarray(rows), minlength=21) for (rows,) in batches]
    assert len(seen) == len(batches) == 3
    assert dist.all_reduce(sum(seen)).tolist() == [1] * 21
    assert all((counts[:20:2] == counts[1::2]).all() for counts in seen)


def check_overlap():
    from steppe import _mpi

    # They are listed in the opposite order to their use.
    layers = [nn.Linear(4, 4) for _ in range(4)]
    model = nn.Sequential(*reversed(layers))
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    optimizer = dist.data_parallel(optim.SGD(parameters, lr=0.1), bucket_bytes=80)
    step = sp.jit(lambda x: optimizer.minimize(lambda x: model(x).sum(), x))
    order = "".join(name[0] for name in re.findall("matmul|start_sums", step.graph(X[:, :4])))
    assert re.fullmatch("m+s" * 4, order), order

    # The last layer's bucket has to get through while this thread makes no call.
    finished = []
    start, test = _mpi.Communicator.start_all_reduce, _mpi.Communicator.test

    def noting_start(self, data, *rest):
        self.bytes = len(data)
        start(self, data, *rest)

    def noting_test(self):
        done = test(self)
        if done:
            finished.append(vars(self).pop("bytes", 0))
        return done

    def stall(cotangent):
        deadline = time.monotonic() + 20
        while 80 not in finished and time.monotonic() < deadline:
            time.sleep(0.001)
        assert 80 in finished
        return (cotangent,)

    stalling = sp.custom_vjp(lambda x: x)
    stalling.defvjp(lambda x: (x, None), lambda _, cotangent: stall(cotangent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_mpi.Communicator, "start_all_reduce", noting_start)
        patch.setattr(_mpi.Communicator, "test", noting_test)
        optimizer.minimize(lambda x: layers[0](stalling(layers[1](x))).sum(), X[:, :4])


def check_checkpoints(folder):
    path = Path(folder) / "shared"
    weight = sp.Variable(sp.zeros(2), True)
    optimizer = dist.data_parallel(optim.SGD([weight], lr=1.0))
    state = sp.TrainingState(weight=weight, optimizer=optimizer)
    sp.random.seed(RANK)
    state.save(path, rank=RANK)
    sp.random.seed(99)
    assert (state.load(path), sp.random.get_state()) == ({"rank": 0}, (RANK, 0))
    with pytest.raises(FileNotFoundError):
        state.save(path.with_name("absent") / "file")
    with pytest.raises(ValueError, match="do not see the same file"):
        state.resume(path.with_name("elsewhere") if RANK else path)
    weight.assign(sp.ones(2))
    with pytest.raises(ValueError, match="does not fit 'weight'"):
        sp.TrainingState(weight=sp.Variable(sp.zeros(3)) if RANK == 1 else weight).load(path)
    assert weight.tolist() == [1, 1]
    optimizer.accumulate(lambda: weight.sum())
    with pytest.raises(ValueError, match="save after minimize"):
        state.save(path)


def check_disagreements():
    from mpi4py import MPI

    with pytest.raises(ValueError, match=r"rank 0 has 5 examples.*but rank 1 has 6"):
        iter(sp.data.Batches(np.arange(5 + RANK), batch_size=2, shard=True))

    last = RANK == SIZE - 1
    for model, message in [
        (
            nn.Linear(2, 3 + last),
            rf"0 is float32 \(3, 2\) on rank 0 and .*4, 2\) on rank {SIZE - 1}",
        ),
        (nn.Linear(2, 3, bias=not last), "parameter 1 is float32 .* and missing"),
        (nn.Linear(2, 3).requires_grad_(not last), "and frozen float32"),
    ]:
        with pytest.raises(ValueError, match=f"models differ: .*{message}"):
            dist.data_parallel(optim.SGD(model.parameters(), lr=0.1))

    a, b = sp.Variable(sp.zeros(2), True), sp.Variable(sp.zeros(2), True)
    optimizer = dist.data_parallel(optim.SGD([a, b], lr=1.0), bucket_bytes=1)
    for call, message in [
        (lambda: dist.all_reduce(sp.ones(2 + last)), "sum of 2 float32 .* sum of 3 float32"),
        (lambda: dist.all_reduce(sp.ones((2, 3) if last else (3, 2))), "in another shape"),
        (lambda: (dist.broadcast if last else dist.all_gather)(1), "all_gather.* broadcast"),
        (lambda: optimizer.minimize(lambda: (a if last else b).sum()), "turn overlap off"),
        (lambda: optimizer.minimize(lambda: (a * 1 if last else b * 1 + a).sum()), "averaging"),
    ]:
        for wrap in MODES:
            with pytest.raises(RuntimeError, match=f"out of step: .*{message}"):
                wrap(call)()
            with pytest.raises(RuntimeError, match="out of step"):
                dist.barrier()
            assert a.tolist() == b.tolist() == [0, 0]
            dist.init(MPI.COMM_WORLD)


def check_profile():
    x = sp.ones(4)
    for mode in MODES:
        total = mode(lambda x: dist.all_reduce(x))
        total(x)
        with sp.profile() as report:
            total(x)
        data = report.to_dict()
        assert data["split"]["communicating"] == data["total"]["uncounted"] > 0
        assert sum(data["split"].values()) == pytest.approx(data["seconds"])


def everything(folder):
    check_setup()
    check_values()
    check_transforms()
    check_shards()
    check_draws()
    check_training()
    check_other_steps()
    if SIZE > 1:
        check_overlap()
        check_profile()
        check_checkpoints(folder)
        check_disagreements()


def across_hosts():
    from mpi4py import MPI

    assert len(set(MPI.COMM_WORLD.allgather(os.readlink("/proc/self/ns/net")))) == 2
    check_training([sp.jit])


def interrupted(path, fault):
    """Trains with dropout from the checkpoint at `path`. Rank 1 meets the fault three steps on."""
    sp.random.seed(0)
    model = Network(dropout=0.5)
    optimizer = dist.data_parallel(optim.Adam(model.parameters(), lr=0.05), bucket_bytes=100)
    batches = sp.data.Batches(X, IDS, Y, batch_size=5, shard=True)
    state = sp.TrainingState(model=model, optimizer=optimizer, batches=batches)
    step = sp.jit(lambda *batch: optimizer.minimize(model.loss, *batch))
    first = steps = state.resume(path).get("steps", 0)
    for _ in range(batches.epoch, 3):
        for batch in batches:
            if RANK == 1 and steps == first + 3:
                FAULTS[fault]()
            step(*batch)
            steps += 1
            state.save(path, steps=steps)


FAULTS = {
    "none": lambda: None,
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exception": lambda: 1 / 0,
    "exit": sys.exit,
}

if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("passed")
