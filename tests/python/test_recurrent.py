"""Recurrent layers and cells, against their formulas in NumPy."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import steppe as sp
from steppe import nn, optim, tree
from steppe._core import _testing

LAYERS = [nn.LSTM, nn.GRU, nn.RNN]
RNG = np.random.default_rng(0)


def close(actual, expected, tolerance=1e-10):
    for a, b in zip(tree.leaves(actual), tree.leaves(expected), strict=True):
        assert a.shape == b.shape
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def step(module, suffix, x, h, c):
    """The next `h` and `c`, by the formulas in PyTorch's manual."""
    p = {name: np.asarray(value) for name, value in module.state_dict().items()}
    a = x @ p["weight_ih" + suffix].T + p.get("bias_ih" + suffix, 0)
    b = h @ p["weight_hh" + suffix].T + p.get("bias_hh" + suffix, 0)
    if module.mode == "LSTM":
        i, f, g, o = np.split(a + b, 4, -1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        return expit(o) * np.tanh(c), c
    if module.mode == "GRU":
        r, z, _ = np.split(expit(a + b), 3, -1)
        n = np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2])
        return (1 - z) * n + z * h, c
    return np.tanh(a + b) if module.nonlinearity == "tanh" else np.maximum(a + b, 0), c


def reference(layer, x, lengths=None, start=None):
    """The layer's results for (steps, batch, features), a sequence at a time."""
    steps, rows, _ = x.shape
    sides = ["", "_reverse"][: 1 + layer.bidirectional]
    state = np.zeros((2, layer.num_layers * len(sides), rows, layer.hidden_size))
    state[:] = 0 if start is None else start
    for depth in range(layer.num_layers):
        y = np.zeros((len(sides), steps, rows, layer.hidden_size))
        for side, name in enumerate(sides):
            for row in range(rows):
                own = state[:, depth * len(sides) + side, row]
                for t in range(steps if lengths is None else lengths[row])[:: -1 if side else 1]:
                    own[:] = step(layer, f"_l{depth}{name}", x[t, row], *own)
                    y[side, t, row] = own[0]
        x = np.concatenate(y, -1)
    return x, tuple(state) if layer.mode == "LSTM" else state[0]


def deep(kind, **options):
    return kind(3, 4, num_layers=2, bidirectional=True, dtype=sp.float64, **options)


def gradients(layer):
    def loss(x, lengths):
        return sum(sp.sin(part).sum() for part in tree.leaves(layer(x, lengths=lengths)))

    return lambda x, lengths: (sp.grad(loss)(x, lengths), sp.grad(loss, wrt=layer)(x, lengths))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("uneven", [False, True])
def test_one_compile_for_all_sizes(kind, uneven):
    layer = deep(kind)
    compiled, compiled_gradients = sp.jit(layer), sp.jit(gradients(layer))
    for steps, rows in (1, 1), (5, 3), (0, 2), (3, 0), (4, 4), (0, 0):
        x = RNG.normal(size=(steps, rows, 3))
        lengths = np.arange(rows)[::-1] * 2 % (steps + 1) if uneven else None
        close(layer(x, lengths=lengths), reference(layer, x, lengths))
        close(compiled(x, lengths=lengths), reference(layer, x, lengths))
        close(compiled_gradients(x, lengths), gradients(layer)(x, lengths))
    assert (compiled.stats.compiles, compiled_gradients.stats.compiles) == (1, 1)


@pytest.mark.parametrize("kind", LAYERS)
def test_initial_state_batch_first_and_no_bias(kind, run):
    layer = deep(kind, batch_first=True, bias=False)
    x, start = RNG.normal(size=(5, 2, 3)), RNG.normal(size=(2, 4, 2, 4))
    hx = tuple(start) if kind is nn.LSTM else start[0]
    output, state = reference(layer, x, [2, 0], start)
    close(run(layer)(x.swapaxes(0, 1), hx, lengths=[2, 0]), (output.swapaxes(0, 1), state))
    alone = run(layer)(x[:, 0], tree.map(lambda part: part[:, 0], hx), lengths=2)
    close(alone, tree.map(lambda part: part[:, 0], (output, state)))


@pytest.mark.parametrize("kind", LAYERS)
def test_gradients_match_differences(kind):
    layer, x, lengths = deep(kind), RNG.normal(size=(4, 2, 3)), [4, 2]
    direction = RNG.normal(size=x.shape)

    def loss(x):
        return sum(np.sin(part).sum() for part in tree.leaves(reference(layer, x, lengths)))

    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert_allclose((gradients(layer)(x, lengths)[0] * direction).sum(), slope, rtol=1e-6)


@pytest.mark.parametrize("kind", LAYERS)
def test_padding_has_no_effect(kind, run):
    layer, x, lengths = deep(kind), RNG.normal(size=(4, 2, 3)), np.array([1, 3], np.uint8)
    spoiled = np.where((np.arange(4)[:, None] < lengths)[..., None], x, np.nan)
    close(run(layer)(spoiled, lengths=lengths), layer(x, lengths=lengths))
    close(run(gradients(layer))(spoiled, lengths), gradients(layer)(x, lengths))


def test_an_empty_list_of_lengths():
    assert nn.GRU(3, 4)(sp.ones((5, 0, 3)), lengths=[])[0].shape == (5, 0, 4)


@pytest.mark.parametrize("kind", LAYERS)
def test_vmap_over_sequences(kind, run):
    layer, x, lengths = deep(kind), RNG.normal(size=(4, 3, 3)), np.array([4, 0, 2])
    mapped = sp.vmap(lambda x, n: layer(x, lengths=n), (1, 0), 1)
    close(run(mapped)(x, lengths), reference(layer, x, lengths))


@pytest.mark.parametrize("kind", LAYERS)
def test_a_large_batch_is_the_sum_of_its_parts(kind):
    layer = kind(3, 24, bidirectional=True, dtype=sp.float64)
    x, lengths = RNG.normal(size=(6, 333, 3)), RNG.integers(7, size=333)
    f = sp.jit(gradients(layer))
    by_x, by_name = zip(*(f(x[:, at : at + 9], lengths[at : at + 9]) for at in range(0, 333, 9)))
    sp.set_num_threads(3)
    try:
        close(f(x, lengths), (sp.concatenate(by_x, 1), tree.map(lambda *g: sum(g), *by_name)))
    finally:
        sp.set_num_threads(0)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("batch", "longest"), [(1, 3), (2, 0), (5, 6), (150, 4), (333, 6)])
def test_skipping_padded_steps_changes_nothing(kind, batch, longest, run):
    layer = kind(3, 8, bidirectional=True, dtype=sp.float64)
    x, lengths = RNG.normal(size=(6, batch, 3)), RNG.integers(longest + 1, size=batch)

    def forward(x):
        return layer(x, lengths=lengths)

    def total(f):
        return lambda x: sum(sp.sin(part + 1).sum() for part in tree.leaves(f(x)))

    def derivatives(x):
        first = sp.grad(total(forward), wrt=layer)
        return forward(x), first(x), sp.grad(total(sp.grad(total(forward))))(x)

    skipping = run(derivatives)(x)
    _testing.use_reference_backend(True)  # It has no tiles, and so computes every step.
    try:
        close(skipping, derivatives(x))
    finally:
        _testing.use_reference_backend(False)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(nn.LSTMCell, {}), (nn.GRUCell, {}), (nn.RNNCell, {}), (nn.RNNCell, {"nonlinearity": "relu"})],
)
def test_cells(kind, options, bias, run):
    cell = kind(3, 4, bias, dtype=sp.float64, **options)
    assert (cell.bias_hh is not None) == bias
    parts = 2 if kind is nn.LSTMCell else 1
    for batch in (2,), (), (0,):
        x, (h, c) = RNG.normal(size=(*batch, 3)), RNG.normal(size=(2, *batch, 4))
        close(run(cell)(x, (h, c) if parts == 2 else h), step(cell, "", x, h, c)[:parts])
        close(run(cell)(x), step(cell, "", x, 0 * h, 0 * c)[:parts])


def test_dropout_is_between_layers_while_training(run):
    layer, x = nn.RNN(1, 1, 2, "relu", bias=False, dropout=0.75), sp.ones((50, 40, 1))
    layer.load_state_dict({name: [[1.0 * ("_ih" in name)]] for name in layer.state_dict()})
    f = run(layer)
    output, state = f(x)
    assert set(output.ravel().tolist()) == {0, 4}
    assert 0.8 < output.mean().item() < 1.2
    assert_array_equal(state[0], x[0])
    layer.eval()
    assert_array_equal(f(x)[0], x)
    with pytest.warns(UserWarning, match="one layer") as caught:
        nn.RNN(1, 1, dropout=0.5), nn.GRU(1, 1, dropout=0.5)
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize(("dtype", "ulp"), [(sp.float16, 2**-11), (sp.bfloat16, 2**-8)])
def test_half_types_are_rounded_once(dtype, ulp, run):
    layer = nn.LSTM(3, 4).to(dtype)
    x = sp.asarray(RNG.normal(size=(50, 2, 3))).astype(dtype)
    results = run(layer)(x)
    assert {part.dtype for part in tree.leaves(results)} == {dtype}
    expected = reference(layer.to(sp.float64), np.asarray(x.astype(sp.float64)))
    close(tree.map(lambda part: part.astype(sp.float64), results), expected, ulp)


def test_parameters():
    layer = nn.GRU(20, 100, 2, bidirectional=True)
    shapes = {name: value.shape for name, value in layer.named_parameters()}
    assert list(shapes)[3:5] == ["bias_hh_l0", "weight_ih_l0_reverse"]
    assert (shapes["weight_ih_l0"], shapes["weight_ih_l1_reverse"]) == ((300, 20), (300, 200))
    before = layer.state_dict()
    layer.reset_parameters()
    for name, value in layer.state_dict().items():
        assert not sp.array_equal(value, before[name])
        assert all(0.09 < abs(x).max().item() <= 0.1001 for x in (value, before[name]))
    assert repr(layer) == "GRU(20, 100, num_layers=2, bidirectional=True)"


def test_copies_and_new_parameters(run):
    layer, x = deep(nn.LSTM), RNG.normal(size=(2, 2, 3))
    f = run(layer)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        close(twin(x), f(x))
    layer.weight_hh_l0 = nn.Parameter(sp.ones((16, 4), sp.float64))
    close(f(x), reference(layer, x))


def test_learns_to_remember():
    sp.random.seed(0)
    layer = nn.LSTM(1, 8, batch_first=True)
    optimizer = optim.Adam(layer.parameters(), lr=0.05)

    def loss(x):
        return ((layer(x)[1][0][-1, :, 0] - x[:, 0, 0] / 2) ** 2).mean()

    train = sp.jit(lambda x: optimizer.minimize(loss, x))
    losses = [train(sp.sign(sp.random.normal(size=(16, 3 + i % 3, 1)))).item() for i in range(150)]
    assert losses[-1] < 0.01 < 0.1 < losses[0]
    assert train.stats.compiles == 1


def test_a_compiled_layer_checks_every_calls_lengths():
    f, x = sp.jit(nn.LSTM(3, 4)), sp.ones((5, 2, 3))
    f(x, lengths=sp.asarray([5, 0]))
    with pytest.raises(IndexError, match="from 0 to the 4 steps that the data has: 5"):
        f(x[1:], lengths=sp.asarray([5, 0]))


LSTM, GRU, H = nn.LSTM(3, 4), nn.GRU(3, 4, batch_first=True), sp.zeros((1, 2, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: LSTM(x, lengths=[5, 6]), IndexError, r"\[lengths\] .* 5 steps .*: 6"),
        (lambda x: LSTM(x, lengths=[-1, 5]), IndexError, r"\[lengths\] .* 5 steps .*: -1"),
        (lambda x: LSTM(x, lengths=[5]), ValueError, r"lengths must have shape \(2,\).*\(1,\)"),
        (lambda x: LSTM(x, lengths=[5.0, 5.0]), TypeError, "lengths must be integers"),
        (lambda x: LSTM(x[..., :1]), ValueError, r"\(steps, batch, 3\).*\(5, 2, 1\)"),
        (lambda x: GRU(x[None]), ValueError, r"\[GRU\] .*\(batch, steps, 3\)"),
        (lambda x: GRU(x[0, 0]), ValueError, r"\(3,\)"),
        (lambda x: GRU(x, H), ValueError, r"state h must have shape \(1, 5, 4\).*\(1, 2, 4\)"),
        (lambda x: LSTM(x, (H, H[0])), ValueError, "state c"),
        (lambda x: LSTM(x, H), TypeError, r"pair \(h, c\)"),
        (lambda x: LSTM("text"), TypeError, r"\[LSTM\] expected an array"),
        (lambda x: nn.GRUCell(3, 4)(x), ValueError, r"\[GRUCell\] .*\(batch, 3\)"),
        (lambda x: nn.RNNCell(3, 4)(x[0], H[0, :1]), ValueError, r"shape \(2, 4\)"),
        (lambda x: nn.LSTM(3, 0), ValueError, "hidden_size"),
        (lambda x: nn.LSTM(3, 4, 0), ValueError, "num_layers"),
        (lambda x: nn.LSTM(3, 4, 2, dropout=1.5), ValueError, "dropout"),
        (lambda x: nn.LSTMCell(3, 4, dtype=sp.int32), TypeError, r"\[LSTMCell\] .* floating"),
        (lambda x: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "'tanh' or 'relu'"),
    ],
)
def test_bad_input(run, call, error, message):
    with pytest.raises(error, match=message):
        run(call)(sp.ones((5, 2, 3)))
