"""A model on the GPU learns as it does on the CPU, random draws included."""

import math

import numpy as np
import pytest
from cuda_support import assert_close, to_gpu

import steppe as sp
import steppe.nn.functional as F
from steppe import nn, optim

WORDS, WIDTH, HEADS = 23, 16, 2


def mlp():
    net = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 3))
    return net, lambda ids: F.cross_entropy(net(sp.sin(ids[:, :5])), ids[:, 0] % 3)


def lstm():
    embed, drop = nn.Embedding(WORDS, 4), nn.Dropout(0.25)
    rnn, head = nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 1)

    def loss(ids):
        _, (hidden, _) = rnn(drop(embed(ids)))
        labels = (ids[:, -1] % 2).astype(hidden.dtype)
        return F.binary_cross_entropy_with_logits(head(drop(hidden[-1]))[:, 0], labels)

    return nn.ModuleList([embed, drop, rnn, head]), loss


def transformer():
    embed, norm = nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
    project, head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WORDS)
    feed = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH)]
    feed = nn.Sequential(*feed, nn.Dropout(0.1))

    def loss(ids):
        x = embed(ids[:, :-1])
        q, k, v = (
            part.reshape(*x.shape[:2], HEADS, WIDTH // HEADS).swapaxes(1, 2)
            for part in sp.split(project(norm(x)), 3, -1)
        )
        position = sp.arange(x.shape[1])
        scores = sp.where(position[:, None] >= position, q @ k.mT / math.sqrt(8), -math.inf)
        x = x + (F.softmax(scores, -1) @ v).swapaxes(1, 2).reshape(x.shape)
        logits = head(x + feed(x)).astype(sp.float32)
        return F.cross_entropy(logits.reshape(-1, WORDS), ids[:, 1:].reshape(-1))

    return nn.ModuleList([embed, norm, project, feed, head]), loss


def train(make, dtype, make_optimizer, device, run):
    """The losses, and how far each parameter has moved."""
    sp.random.seed(0)
    model, loss = make()
    model.to(dtype).to(device)
    start = [p.astype(sp.float64) for p in model.parameters()]
    optimizer = make_optimizer(model.parameters())
    step = run(lambda ids: optimizer.minimize(loss, ids))
    rng = np.random.default_rng(0)
    shapes = [(4, 9), (3, 6), (1, 5), *[(4, 9)] * 4]
    losses = [step(sp.asarray(rng.integers(WORDS, size=shape), device=device)) for shape in shapes]
    assert {p.device for p in model.parameters()} == {device}
    assert run is not sp.jit or step.stats.compiles == 1
    return losses, [p.astype(sp.float64) - first for p, first in zip(model.parameters(), start)]


def compare(make, dtype, make_optimizer, run, tolerance):
    on_gpu, on_cpu = (train(make, dtype, make_optimizer, device, run) for device in ("cuda", "cpu"))
    assert all(abs(move).max().item() > 0 for move in on_cpu[1])
    assert_close(on_gpu, on_cpu, tolerance)
    return on_gpu[1], on_cpu[1]


@pytest.mark.sanitize
@pytest.mark.parametrize("make", [mlp, lstm])
def test_float32(make, run):
    compare(make, sp.float32, lambda p: optim.Adam(p, lr=0.01), run, 1e-5)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "unit"), [(sp.bfloat16, 2**-7), (sp.float16, 2**-10), (sp.float32, 2**-20)], ids=str
)
def test_transformer(dtype, unit):
    # Adam would make full steps of the gradient of the keys' bias, which is only rounding error.
    # Embeddings reach 4, so that rounding one the other way moves it by four units.
    moves = compare(transformer, dtype, lambda p: optim.SGD(p, 0.2, 0.9), sp.jit, 4 * unit)
    on_gpu, on_cpu = (sp.concatenate([x.to("cpu").ravel() for x in side]) for side in moves)
    assert (((on_gpu - on_cpu) ** 2).sum() / (on_cpu**2).sum()).item() < (8 * unit) ** 2


DRAWS = {
    "uniform": lambda x: sp.random.uniform(x, 2, x.shape),
    "normal": lambda x: sp.random.normal(x, 1, x.shape),
    "gumbel": lambda x: sp.random.gumbel(x, 1, x.shape),
    "exponential": lambda x: sp.random.exponential(x, x.shape),
    "truncated_normal": lambda x: x + sp.random.truncated_normal(-1, 2, x.shape),
    "bernoulli": sp.random.bernoulli,
    "randint": lambda x: x + sp.random.randint(-5, 1000, x.shape),
    "permutation": sp.random.permutation,
    "categorical": sp.random.categorical,
    "dropout": lambda x: F.dropout(x, 0.3),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_same_draws_on_both_devices(name, run):
    def draws(x):
        sp.random.seed(1)
        function = run(DRAWS[name])
        return [function(x[:rows]) for rows in (9, 2, 9, 9, 9)]

    x = sp.asarray(np.random.default_rng(0).random((9, 31), np.float32))
    assert_close(draws(to_gpu(x)), draws(x), 1e-5)


def test_master_weights_loss_scaling_and_a_saved_state(tmp_path):
    def trained(device):
        sp.random.seed(0)
        model = nn.Linear(2, 3).to(sp.float16).to(device)
        # Its first steps overflow, and the later ones are too small for float16 to hold singly.
        optimizer = optim.SGD(model.parameters(), lr=1e-4, loss_scale=2.0**19)
        loss = sp.checkpoint(lambda x: sp.square(model(x).astype(sp.float32)).mean())
        step = sp.jit(lambda x: optimizer.minimize(loss, x))
        x = sp.asarray(np.arange(8, dtype=np.float32).reshape(4, 2) / 4, device=device)
        state, start = sp.TrainingState(model=model, optimizer=optimizer), model.weight + 0
        for _ in range(20):
            step(x)
        state.save(tmp_path / device)
        ahead = [step(x) for _ in range(10)]
        state.load(tmp_path / device)
        assert [step(x).item() for _ in ahead] == [value.item() for value in ahead]
        assert model.weight.device == device and (model.weight != start).any()
        assert 1 < optimizer.loss_scale < 2**19
        return sp.asarray(optimizer.loss_scale), model.weight + 0

    assert_close(trained("cuda"), trained("cpu"), 2**-11)
