"""On a small batch, a scan makes its products for several steps at once.

The oracle is the same cell in an eager Python loop. The sizes leave some steps over after the last
full batch of products.
"""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steppe as sp
from steppe import nn, tree

INPUTS, WIDTH = 150, 200


def normal(*shape, scale=1.0):
    return sp.asarray(np.random.default_rng(shape).standard_normal(shape) * scale)


def close(actual, expected, tolerance=1e-10):
    for a, b in zip(tree.leaves(actual), tree.leaves(expected), strict=True):
        assert a.shape == b.shape
        assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())


def python_scan(body, carry, xs, reverse):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = body(carry, x)
        ys.append(y)
    return carry, sp.stack(ys[::-1] if reverse else ys)


def by_rows(w, u, h, x):
    return sp.tanh(x @ w.T + h @ u)


def by_columns(w, u, h, x):
    return sp.tanh(w @ x.T + u @ h.T).T


def mixing_rows(w, u, h, x):
    return by_rows(w, u, h - h.mean(0), x)


def gradient_by(scan, cell, reverse):
    def loss(operands):
        w, u, xs = operands

        def body(h, x):
            h = cell(w, u, h, x).astype(h.dtype)
            return h, h @ w

        start = sp.zeros((*xs.shape[1:-1], WIDTH), xs.dtype)
        last, ys = scan(body, start, xs, reverse=reverse)
        return sp.sin(ys).sum() + last.sum()

    return sp.value_and_grad(loss)


def operands(*shape):
    return normal(WIDTH, INPUTS, scale=0.05), normal(WIDTH, WIDTH, scale=0.05), normal(*shape)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", [by_rows, by_columns, mixing_rows])
def test_one_plan_serves_every_batch(cell, reverse):
    compiled = sp.jit(gradient_by(sp.scan, cell, reverse))
    for steps, batch in [(5, 130), (250, 1), (90, 3), (70, 7), (45, 23), (2, 2), (1, 4)]:
        values = operands(steps, batch, INPUTS)
        close(compiled(values), gradient_by(python_scan, cell, reverse)(values))
    assert compiled.stats.compiles == 1


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", [by_rows, by_columns])
def test_a_state_that_is_a_vector(cell, reverse):
    values = operands(250, INPUTS)
    compiled = sp.jit(gradient_by(sp.scan, cell, reverse))
    close(compiled(values), gradient_by(python_scan, cell, reverse)(values))


@pytest.mark.parametrize("cell", [by_rows, by_columns])
def test_a_batch_that_is_known_to_be_one(cell):
    def loss(operands, scan=sp.scan):
        w, u, xs = operands
        start = sp.zeros((1, WIDTH), xs.dtype)
        return scan(lambda h, x: (cell(w, u, h, x), h), start, xs, reverse=False)[0].sum()

    values = operands(9, 1, INPUTS)
    gradient = sp.jit(sp.grad(loss))
    close(gradient(values), sp.grad(lambda values: loss(values, python_scan))(values))
    # A sum of products can be batched, where a multiplication and an addition cannot.
    assert not re.search(rf"multiply .*\[{WIDTH}, {WIDTH}\]", gradient.graph(values))


def test_a_strided_sequence_and_weights_of_another_type():
    w, u, xs = operands(3, 180, 2 * INPUTS)
    values = w.astype(sp.float32), u.astype(sp.float32), xs.swapaxes(0, 1)[::-2, :, ::2]
    compiled = sp.jit(gradient_by(sp.scan, by_rows, False))
    close(compiled(values), gradient_by(python_scan, by_rows, False)(values), 1e-5)


def test_a_term_that_the_body_also_reads():
    def total(scan, xs):
        def body(carry, x):
            term = x.T @ x
            return carry + term, term.max()

        return scan(body, sp.zeros((WIDTH, WIDTH), xs.dtype), xs, reverse=False)

    xs = normal(130, 2, WIDTH)
    close(sp.jit(lambda xs: total(sp.scan, xs))(xs), total(python_scan, xs))


@pytest.mark.parametrize("batch", [3, 13])
def test_uneven_lengths_match_each_sequence_alone(batch):
    layer = nn.GRU(INPUTS, WIDTH, bidirectional=True, dtype=sp.float64)
    x = normal(100, batch, INPUTS)
    lengths = np.random.default_rng(0).integers(1, 95, batch)

    def together(x):
        return sp.sin(layer(x, lengths=lengths)[0]).sum()

    def alone(x):
        return sum(sp.sin(layer(x[:length, i])[0]).sum() for i, length in enumerate(lengths))

    def gradients(loss):
        return sp.grad(loss)(x), sp.grad(lambda: loss(x), wrt=layer)()

    close(sp.jit(lambda: gradients(together))(), gradients(alone))
