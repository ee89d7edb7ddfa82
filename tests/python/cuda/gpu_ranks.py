"""What each rank runs for test_cuda_distributed.py: `gpu_ranks.py PROGRAM [ARGUMENT...]`."""

import ctypes
import os
import signal
import sys
import time

import numpy as np
import pytest
from cuda_support import REAL_GPU, assert_close, count
from mpi4py import MPI
from rank_programs import IDS, MODES, RANK, SIZE, X, Y

import steppe as sp
from steppe import distributed as dist
from steppe import nn, optim


def gpu(values):
    return sp.asarray(values, device="cuda")


def trips(report):
    return [caveat for caveat in report.to_dict()["caveats"] if "The collective at" in caveat]


def train(device, wrap, **parallel):
    """Batches of 10 divide evenly, and the last has 1 row, which leaves a rank none."""
    sp.random.seed(RANK if parallel else 0)
    embed, body = nn.Embedding(7, 5), nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
    model = nn.ModuleList([embed, body]).to(device)
    optimizer = optim.SGD(model.parameters(), lr=0.05)
    if parallel:
        dist.data_parallel(optimizer, **parallel)

    def loss(x, ids, y):
        return ((body(x + embed(ids)) - y) ** 2).mean()

    step = wrap(lambda *batch: optimizer.minimize(loss, *batch))
    batches = sp.data.Batches(X, IDS, Y, batch_size=10, shard=bool(parallel))
    losses = [step(*(x.to(device) for x in batch)) for _ in range(4) for batch in batches]
    return [*losses, *(parameter + 0 for parameter in model.parameters())]


def check_training(wrap, **options):
    found = train("cuda", wrap, **options)
    assert_close(found, train("cpu", wrap), 1e-6)
    for weights in found[-5:]:
        everyone = np.asarray(dist.all_gather(weights).to("cpu"))
        assert (everyone == everyone[0]).all()


def check_values():
    stack = np.arange(SIZE * 6).reshape(SIZE, 2, 3) * 5 % 7
    for dtype, op in zip("uint8 uint32 int32 int64 float64".split(), "max min max sum sum".split()):
        # As signed numbers, or as unsigned ones, these would be in another order.
        values = (stack - 3).astype(dtype)
        wanted = getattr(values, op)(0).T.tolist()
        assert dist.all_reduce(gpu(values[RANK]).T, op).tolist() == wanted

    @sp.jit
    def everything(x):
        dist.barrier()
        rows = sp.scan(lambda carry, row: (carry, dist.all_reduce(row)), 0, x)[1]
        return rows, dist.broadcast(x, SIZE - 1), dist.all_gather(x)

    for values in (stack.astype(np.float32), np.zeros((SIZE, 0, 3), np.float32)):
        wanted = [values.sum(0), values[-1], values]
        assert [x.tolist() for x in everything(gpu(values[RANK]))] == [x.tolist() for x in wanted]


def check_interruption():
    """A collective that was asked for goes on, or the other rank's GPU would wait for ever."""
    x = gpu(np.ones(2, np.float32))
    if RANK == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            dist.all_reduce(x)
    MPI.COMM_WORLD.Barrier()
    assert RANK == 0 or dist.all_reduce(x).shape == (2,)
    assert dist.all_reduce(x + RANK).tolist() == [3, 3]


def check_disagreements():
    weights = [sp.Variable(gpu(np.zeros(2, np.float32)), True) for _ in range(2)]
    optimizer = dist.data_parallel(optim.SGD(weights, lr=1.0))
    ones = np.ones(2 + RANK, np.float32)
    for call, message in [
        (lambda: dist.all_reduce(gpu(ones)), "sum of 2 float32 .* sum of 3 float32"),
        (lambda: dist.all_reduce(gpu(ones[:2]) if RANK else ones), "elements, but .* on cuda"),
        (lambda: optimizer.minimize(lambda: weights[RANK].sum()), "turn overlap off"),
    ]:
        dist.broadcast(weights[0])
        with pytest.raises(RuntimeError, match=f"out of step: .*{message}"):
            call()
        assert [weight.tolist() for weight in weights] == [[0, 0]] * 2
        dist.init(MPI.COMM_WORLD)


def with_nccl():
    ordinals = MPI.COMM_WORLD.allgather(gpu(1).__dlpack_device__()[1])
    if REAL_GPU and ordinals == [0, 0]:
        return through_host("share a GPU")
    assert ordinals == [0, 1]
    assert sp.from_dlpack(gpu(X).to(f"cuda:{RANK}")).device == "cuda"
    check_values()
    check_training(sp.jit, overlap=False)
    if not REAL_GPU:
        overlapped = ctypes.CDLL("libcublasLt.so.13").standin_overlapped_products
        assert overlapped() == 0
    for wrap in MODES:
        before = count("graphs_replayed"), REAL_GPU or overlapped()
        check_training(wrap, bucket_bytes=1)
        assert wrap is not sp.jit or count("graphs_replayed") > before[0]
        assert REAL_GPU or overlapped() > before[1]
    assert trips(sp.explain(lambda: train("cuda", sp.jit, bucket_bytes=1))) == []
    check_interruption()
    check_disagreements()
    # The last rank needs the first one's part, which has exited by then.
    total = dist.all_reduce(gpu(X))
    if RANK > 0:
        time.sleep(0.2)
        assert total.tolist() == (2 * X).tolist()


def through_host(reason):
    if RANK == 1 and "STEPPE_NCCL" in reason:
        os.environ["STEPPE_NCCL"] = "0"
    check_training(sp.jit, bucket_bytes=1)
    for wrap in MODES:
        (trip,) = trips(sp.explain(lambda wrap=wrap: wrap(dist.all_reduce)(gpu(X))))
        assert "gpu_ranks.py" in trip and reason in trip, trip


def failing_nccl():
    os.environ["STEPPE_STANDIN_NCCL_FAILS"] = "2"
    with pytest.raises(sp.DeviceError, match="on rank 0, NCCL failed to start.*STEPPE_NCCL=0"):
        dist.all_reduce(gpu(X))
    os.environ["STEPPE_STANDIN_NCCL_FAILS"] = "1"
    with pytest.raises(sp.DeviceError, match="NCCL failed to join.*system error.*STEPPE_NCCL=0"):
        dist.all_reduce(gpu(X))
    through_host("on rank 1, STEPPE_NCCL is 0")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("passed")
