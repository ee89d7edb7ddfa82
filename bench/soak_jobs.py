"""What `soak.py` runs. Each job draws its sizes from a generator, and checks its own answer."""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import steppe as sp
import steppe.nn.functional as F
from steppe import nn, optim, prob

Rng = np.random.Generator
Job = Callable[[Rng], None]


def size(rng: Rng, largest: int, least: int = 1) -> int:
    """Every order of magnitude is as likely."""
    return int(np.exp(rng.uniform(np.log(least + 1), np.log(largest + 2)))) - 1


def values(rng: Rng, *shape: int) -> NDArray[np.float32]:
    """In row-major order, transposed, or with gaps."""
    layout = rng.integers(3)
    if layout == 0:
        return rng.standard_normal(shape, np.float32)
    if layout == 1:
        return rng.standard_normal(shape[::-1], np.float32).T
    return rng.standard_normal((*shape, 2), np.float32)[..., 0]


def agree(found: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """Within `tolerance` of the largest element, or of 1."""
    for a, b in zip(sp.tree.leaves(found), sp.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape, (a.shape, b.shape)
        error = np.abs(a - b).max(initial=0)
        assert error <= tolerance * np.abs(b).max(initial=1), (error, a.shape)


def compiled_and_eager(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = sp.jit(function)

    def both(*arrays: Any) -> Any:
        result = compiled(*arrays)
        agree(result, function(*map(sp.from_dlpack, arrays)))
        return result

    return both


@contextmanager
def refused(error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except error:
        return
    raise AssertionError(f"no {error.__name__} was raised")


_product = compiled_and_eager(lambda a, b: a @ b)


def product(rng: Rng) -> None:
    m, k, n = (size(rng, 600, least=0) for _ in range(3))
    dtype = np.float32 if rng.integers(4) else np.float64
    a, b = values(rng, m, k).astype(dtype, copy=False), values(rng, k, n)
    # Against one vector, which costs little and keeps NumPy's own threads out of the forks.
    probe = rng.standard_normal(n)
    agree((np.asarray(_product(a, b)) * probe).sum(1), (a * (b * probe).sum(1)).sum(1))


def _statistics(xp: Any, x: Any, row: Any, index: Any) -> Any:
    y = xp.tanh(x) * row
    return y.mean(0), y.max(1), xp.cumsum(y, 1), xp.sort(x, 0), y[index]


_our_statistics = compiled_and_eager(lambda *arrays: _statistics(sp, *arrays))


def reductions(rng: Rng) -> None:
    rows, columns = size(rng, 1000), size(rng, 300)
    arrays = (
        values(rng, rows, columns),
        values(rng, columns),
        rng.integers(rows, size=size(rng, 99)),
    )
    agree(_our_statistics(*arrays), _statistics(np, *arrays))


def _with_gradient(module: nn.Module, pick: Callable[[Any], sp.Array]) -> Callable[..., Any]:
    return compiled_and_eager(
        sp.value_and_grad(lambda x: (pick(module(x)) ** 2).mean(), wrt=module)
    )


_recurrent = _with_gradient(nn.LSTM(8, 64), lambda result: result[0])
_convolution = _with_gradient(
    nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.Tanh(), nn.Conv2d(16, 16, 3, padding=1)),
    lambda result: result,
)
_attention = _with_gradient(
    nn.TransformerEncoderLayer(32, 4, 64, dropout=0, activation="gelu"), lambda result: result
)


def recurrent(rng: Rng) -> None:
    _recurrent(values(rng, size(rng, 60), size(rng, 60), 8))


def convolution(rng: Rng) -> None:
    _convolution(values(rng, size(rng, 4), 3, size(rng, 40), size(rng, 40)))


def attention(rng: Rng) -> None:
    _attention(values(rng, size(rng, 150), size(rng, 4), 32))


class Trainer:
    def __init__(self) -> None:
        self.model = nn.Sequential(
            nn.Embedding(50, 32), nn.Dropout(0.1), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 50)
        )
        optimizer = optim.AdamW(self.model.parameters(), clip_norm=1)
        count = sp.Variable(sp.zeros((), sp.int64))

        def step(ids: sp.Array) -> tuple[sp.Array, sp.Array]:
            count.assign(count + 1)
            return optimizer.minimize(lambda: F.cross_entropy(self.model(ids), ids)), count.value

        self.step: Callable[..., tuple[sp.Array, sp.Array]] = sp.jit(step)
        self.recent_counts: deque[int] = deque(maxlen=100)


_trainer = Trainer()


def shared_training(rng: Rng) -> None:
    loss, count = _trainer.step(rng.integers(50, size=size(rng, 5000)))
    assert 0 <= float(loss) < 10
    # Two steps with one count would mean that an update was lost.
    _trainer.recent_counts.append(number := int(count))
    assert _trainer.recent_counts.count(number) <= 1


def new_function(rng: Rng) -> None:
    x, scale, depth = values(rng, size(rng, 10_000)), rng.uniform(0.5, 1), size(rng, 20)

    def chain(x: sp.Array) -> sp.Array:
        for _ in range(depth):
            x = sp.sin(x) * scale
        return x.sum()

    compiled_and_eager(sp.grad(chain))(x)


def draws(rng: Rng) -> None:
    count = size(rng, 100_000)
    assert abs(float(sp.random.normal(size=count).sum())) < 7 * count**0.5


def _location(y: sp.Array) -> None:
    mean = prob.sample("mean", prob.Normal(0, 100))
    with prob.plate("rows", y.shape[0]):
        prob.sample("y", prob.Normal(mean, 1), obs=y)


def sampling(rng: Rng) -> None:
    y = values(rng, size(rng, 500))
    posterior = prob.nuts(_location, y, chains=size(rng, 3), warmup=100, draws=100, progress=False)
    assert abs(float(posterior["mean"].mean()) - y.mean()) < 2 / len(y) ** 0.5


def variational(rng: Rng) -> None:
    y = values(rng, size(rng, 500))
    guide = prob.AutoDelta(_location, init={"mean": 3.0})
    svi = prob.SVI(_location, guide, lambda params: optim.SGD(params, lr=1 / len(y)))
    svi.step(y)
    agree(guide.median()["mean"], y.mean(), 1e-3)


def files(rng: Rng) -> None:
    x = sp.asarray(values(rng, size(rng, 300), size(rng, 300)))
    agree(pickle.loads(pickle.dumps(x)), x, 0)
    with tempfile.TemporaryDirectory() as folder:
        whole, cut = Path(folder, "whole"), Path(folder, "cut")
        sp.save(whole, {"x": x})
        agree(sp.load(whole)["x"], x, 0)
        cut.write_bytes(whole.read_bytes()[: rng.integers(whole.stat().st_size)])
        with refused(ValueError):
            sp.load(cut)


def bad_index(rng: Rng) -> None:
    trainer, ids = Trainer(), rng.integers(50, size=size(rng, 5000))
    trainer.step(ids)
    before = [np.array(weight) for weight in trainer.model.parameters()]
    ids[rng.integers(len(ids))] = 50
    for step in trainer.step, _trainer.step:
        with refused(IndexError):
            step(ids)
    agree([weight.value for weight in trainer.model.parameters()], before, 0)


def bad_shape(rng: Rng) -> None:
    inner = size(rng, 100)
    with refused(ValueError):
        _product(values(rng, 3, inner), values(rng, inner + 1, 3))


def error_in_a_transform(rng: Rng) -> None:
    def body(carry: sp.Array, row: sp.Array) -> Any:
        sp.exp(carry + row)
        raise KeyError

    def function(x: sp.Array) -> Any:
        return sp.scan(body, sp.tanh(x[0]), x)

    transforms: list[Callable[[Any], Any]] = [sp.jit, sp.grad, sp.vmap, sp.checkpoint]
    for index in rng.integers(len(transforms), size=3):
        function = transforms[index](function)
    with refused(KeyError):
        function(sp.asarray(values(rng, 2, 2, 2, 2, size(rng, 5000))))


_checked_log = sp.jit(lambda x: sp.log(x).sum(), check_finite=True)


def not_finite(rng: Rng) -> None:
    x = np.ones(size(rng, 100_000), np.float32)
    x[rng.integers(len(x))] = -1
    with refused(sp.NonFiniteError):
        _checked_log(x)


def out_of_memory(rng: Rng) -> None:
    side = 2**22 + size(rng, 1000)
    with refused(MemoryError):
        _product(sp.ones((side, 1)), sp.ones((1, side)))


# A child may not use what another thread was compiling or updating at the fork.
AFTER_FORK: list[Job] = [new_function, draws, files, variational, error_in_a_transform]
# A signal in `files` could leave its folder behind.
INTERRUPTIBLE: list[Job] = [
    product,
    recurrent,
    attention,
    shared_training,
    new_function,
    variational,
]
ALL: list[Job] = [
    *INTERRUPTIBLE,
    *(reductions, convolution, draws, sampling, files),
    *(bad_index, bad_shape, error_in_a_transform, not_finite, out_of_memory),
]
