"""Reductions down the columns, which run tile by tile with the steps that use them."""

import numpy as np
import pytest

import steppe as sp

rng = np.random.default_rng(0)


def softmax(xp, x):
    weights = xp.exp(x - x.max(0))
    return weights / weights.sum(0, keepdims=True)


def standardized(xp, x):
    centred = x - x.mean(0)
    return centred / xp.sqrt((centred * centred).mean(0) + 1)


def by_channel(xp, x):
    axes = (0, *range(2, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred, abs(centred).max(axes)


def with_positions(xp, x):
    rows = xp.arange(x.shape[0]).reshape(-1, *[1] * (x.ndim - 1))
    centred = x - x.sum(0)
    return xp.where(centred == centred.max(0), rows, 0)


def with_reversed_columns(xp, x):
    centred = x - x.mean(0)
    return centred * centred.sum(0)[::-1] + centred[:, ::-1]


def over_a_temporary(xp, x):
    y = xp.cumsum(x, 0)
    return xp.cumsum(y - y.max(0), 0)


def over_a_reshaped_temporary(xp, x):
    y = xp.cumsum(x, 0)
    turned = y.reshape(x.shape[1], x.shape[0], *x.shape[2:])
    return xp.cumsum(turned - y.max(0)[:, None], 0)


PROGRAMS = [
    softmax,
    standardized,
    by_channel,
    with_positions,
    with_reversed_columns,
    over_a_temporary,
    over_a_reshaped_temporary,
]
SHAPES = {
    2: [(12, 20_011), (1, 70_000), (40, 5000), (3000, 9), (5, 1), (5, 0)],
    3: [(20, 37, 301), (6, 5003, 7), (8, 3, 9000), (9, 4000, 1), (2, 3, 4)],
}


@pytest.fixture(autouse=True)
def two_threads():
    before = sp.get_num_threads()
    sp.set_num_threads(2)
    yield
    sp.set_num_threads(before)


@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_every_size_and_layout_agrees_with_numpy(program, rank):
    compiled = sp.jit(lambda x: program(sp, x))
    for shape in SHAPES[rank]:
        x = rng.standard_normal(shape)
        for given in x, np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2]:
            found, expected = compiled(given), program(np, x)
            for a, b in zip(sp.tree.leaves(found), sp.tree.leaves(expected), strict=True):
                np.testing.assert_allclose(a, b, atol=1e-10)
    assert "tile columns" in compiled.graph(np.zeros(SHAPES[rank][0]))


def test_a_square_temporary_is_not_overwritten_by_rows_while_its_columns_are_read():
    def program(xp, x):
        y = x @ x
        return x @ (y - y.mean(0)[:, None])

    x = rng.standard_normal((800, 800), np.float32)
    compiled = sp.jit(lambda x: program(sp, x))
    np.testing.assert_allclose(compiled(x), program(np, x.astype(np.float64)), atol=0.05)
    assert "tile columns" in compiled.graph(x)


def test_a_softmax_down_the_columns_is_one_region_and_stores_only_tiles():
    compiled = sp.jit(lambda x: softmax(sp, x))
    x = sp.zeros((16, 1 << 19))
    assert compiled.graph(x).count("tile columns") == 1
    assert compiled.memory(x).temporaries < x.nbytes / 4
