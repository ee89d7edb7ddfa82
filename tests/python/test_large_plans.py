"""What the compiler does only for large operands: tiled attention and packed weights."""

import threading

import numpy as np
import pytest
from scipy.special import softmax

import steppe as sp
import steppe.nn.functional as F
from steppe import nn, optim

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def plain(q, k, v):
    length = q.shape[-2]
    allowed = sp.tril(sp.ones((length, length), dtype=sp.bool_))[None, None]
    return F.softmax(sp.where(allowed, q @ k.swapaxes(-1, -2), -np.inf), -1) @ v


def by_einsum(q, k, v):
    at = sp.arange(q.shape[-2])
    scores = sp.einsum("bhqd,bhkd->bhqk", q, k) + sp.where(at[:, None] >= at, 0.0, -np.inf)
    weights = sp.exp(scores - scores.max(-1, keepdims=True))
    return sp.einsum("bhqk,bhkd->bhqd", weights, v) / weights.sum(-1, keepdims=True)


def with_merged_heads(q, k, v):
    batch, heads, length, depth = q.shape
    q, k, v = (x.reshape(batch * heads, length, depth) for x in (q, k, v))
    scores = (q @ k.swapaxes(1, 2)).reshape(batch, heads, length, length)
    scores = scores + sp.triu(sp.full((length, length), -np.inf), 1)
    weights = F.softmax(scores, -1).reshape(batch * heads, length, length)
    return (weights @ v).reshape(batch, heads, length, depth)


SHAPES = [
    (2, 3, 70, 16),
    (1, 5, 140, 24),
    (64, 2, 20, 8),
    (1, 1, 700, 8),
    (3, 2, 1, 4),
    (0, 2, 5, 4),
]


@pytest.mark.parametrize("attend", [plain, by_einsum, with_merged_heads])
def test_attention_is_one_region_at_every_size(attend):
    compiled = sp.jit(attend)
    for shape in SHAPES:
        q, k, v = normal(*shape), normal(*shape), normal(*shape)
        scores = q.astype(np.float64) @ k.swapaxes(-1, -2)
        expected = softmax(np.where(np.tri(shape[2], dtype=bool), scores, -np.inf), -1) @ v
        np.testing.assert_allclose(compiled(q, k, v), expected, atol=2e-5)
    assert compiled.stats.compiles == 1
    before, _, region = compiled.graph(q, k, v).partition("tile s0*s1 by s2 {")
    assert region.partition("\n}")[0].count("matmul") == 2
    assert "s2, s2]" not in before


def test_tiled_attention_has_eager_gradients_and_dropout():
    def loss(arrays):
        q, k, v = arrays
        return sp.square(F.dropout(F.softmax(q @ k.swapaxes(-1, -2), -1), 0.3) @ v).sum()

    arrays = [sp.asarray(normal(2, 3, n, 8, dtype=np.float64)) for n in (300, 260, 260)]
    results = []
    for function in sp.grad(loss), sp.jit(sp.grad(loss)):
        sp.random.seed(1)
        results.append(function(arrays))
    for eager, compiled in zip(*results):
        np.testing.assert_allclose(compiled, eager, atol=1e-10)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_packed_weight_keeps_its_value_and_its_bits(transposed, dtype):
    values = normal(777, 777 if transposed else 915, dtype=dtype)
    weight = sp.Variable(values)
    multiply = sp.jit(lambda x: x @ (weight.T if transposed else weight))
    for rows in 1, 7, 130, 600, 0:
        x = normal(rows, 777, dtype=dtype)
        first = np.asarray(multiply(x))
        np.testing.assert_allclose(first, x @ (values.T if transposed else values), atol=1e-3)
        # Each read unpacks it, until it is no longer worth packing.
        for _ in range(3):
            np.testing.assert_array_equal(weight, values)
            np.testing.assert_array_equal(multiply(x), first)


def test_packed_weights_follow_training_and_assignment():
    layer = nn.Linear(800, 800)
    optimizer = optim.SGD(layer.parameters(), lr=0.1)
    step = sp.jit(lambda x: optimizer.minimize(lambda: sp.square(layer(x)).mean()))
    predict, other_way = sp.jit(layer), sp.jit(lambda x: x @ layer.weight)
    x = sp.asarray(normal(20, 800))
    for change in [lambda: step(x), lambda: layer.weight.assign(layer.weight.T)] * 2:
        predict(x)
        kept = layer.state_dict()["weight"]
        change()
        np.testing.assert_allclose(predict(x), layer(x), atol=1e-5)
        np.testing.assert_allclose(other_way(x), x @ layer.weight, atol=1e-5)
        assert not sp.array_equal(kept, layer.weight)


def test_one_thread_may_read_a_weight_that_another_packs():
    layer = nn.Linear(800, 800)
    values, x = np.array(layer.weight), normal(3, 800)
    predict = sp.jit(layer)
    expected, agreed = np.asarray(predict(x)), []

    def read():
        agreed.extend(np.array_equal(layer.weight, values) for _ in range(50))

    reader = threading.Thread(target=read)
    reader.start()
    agreed.extend(np.array_equal(predict(x), expected) for _ in range(200))
    reader.join()
    assert agreed == [True] * 250


def test_attention_inside_a_scan_stores_no_scores():
    layers = sp.jit(lambda x: sp.scan(lambda x, _: (plain(x, x, x), None), x, length=2)[0])
    x = sp.asarray(normal(2, 2, 200, 8))
    once = plain(x, x, x)
    np.testing.assert_allclose(layers(x), plain(once, once, once), atol=1e-4)
    assert layers.memory(sp.zeros((2, 2, 8192, 8))).temporaries < 8192**2


@pytest.mark.parametrize("rows", [1, 32, 20_000])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x - x.mean()) @ w,
        lambda x, w: ((x - x.mean()) / x.std()) @ w,
        lambda x, w: (x * (x[0] @ w[0])) @ w,
        lambda x, w: sp.sort(x[:, 0] - x[:, 0].mean(0)),
        lambda x, w: sp.exp(x @ w - (x @ w).max(1, keepdims=True)) @ w,
    ],
)
def test_a_value_overwrites_only_one_of_its_own_size(function, rows):
    arrays = sp.asarray(normal(rows, 8, dtype=np.float64)), sp.asarray(normal(8, 8))
    np.testing.assert_allclose(sp.jit(function)(*arrays), function(*arrays), atol=1e-9)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_classifier_stacks_only_a_few_rows_at_a_time(layer):
    embed, rnn, head = nn.Embedding(50, 8), layer(8, 64, batch_first=True), nn.Linear(64, 3)
    optimizer = optim.Adam(nn.ModuleList([embed, rnn, head]).parameters())

    def loss(tokens, target):
        state = rnn(F.dropout(embed(tokens), 0.1))[1]
        return F.cross_entropy(head((state[0] if layer is nn.LSTM else state)[-1]), target)

    step = sp.jit(lambda *batch: optimizer.minimize(loss, *batch))
    rows, steps = 1 << 14, 1000
    needed = step.memory(sp.zeros((rows, steps), sp.int32), sp.zeros(rows, sp.int32))
    assert needed.temporaries < rows * steps * 64 * 4
