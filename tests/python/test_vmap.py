from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steppe as sp
from steppe import nn

A = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_axes(run):
    f = sp.vmap(lambda x, y, s: x * y * s, in_axes=[-1, None, None], out_axes=1)
    assert_array_equal(run(f)(A, A[:, 0], 2.0), A * A[:, :1] * 2)


def test_prefixes_and_keywords(run):
    def function(d, *, k):
        return {"sum": [d["z"][0] + d["z"][1] + d["a"] + k], "shared": d["a"], "name": "mine"}

    f = sp.vmap(function, ({"a": None, "z": 0},), {"sum": 0, "shared": None, "name": None})
    result = run(f)(OrderedDict(z=(A, A), a=A[0]), k=A)
    assert_array_equal(result["sum"][0], 3 * A + A[0])
    assert_array_equal(result["shared"], A[0])
    assert result["name"] == "mine"


def test_outputs_that_do_not_vary_are_broadcast(run):
    ones, number, nothing = run(sp.vmap(lambda x: (sp.ones(1), 1.5, None)))(A)
    assert (ones.tolist(), number.tolist(), nothing) == ([[1], [1]], [1.5, 1.5], None)


def test_nested(run):
    outer = sp.vmap(sp.vmap(lambda a, b: a - b, (None, 0)), (0, None))
    assert_array_equal(run(outer)(A[0], A[:, 1]), A[0][:, None] - A[:, 1])


def test_gradients_by_example(run):
    net = nn.Linear(3, 1)
    grads = run(sp.vmap(sp.grad(lambda net, x: net(x).sum()), (None, 0)))(net, A)
    assert_allclose(grads["weight"], A[:, None])
    assert grads.variables["weight"] is net.weight


def test_one_compile_for_all_sizes():
    f = sp.jit(sp.vmap(lambda x: x @ x))
    for rows in 2, 0, 1, 5:
        assert f(sp.ones((rows, 3))).tolist() == [3] * rows
    assert f.stats.compiles == 1


def test_draws_differ_by_example(run):
    masks = run(sp.vmap(nn.Dropout(0.5)))(sp.ones((2, 64)))
    assert masks[0].tolist() != masks[1].tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sp.vmap(sp.add)(A, A.T), ValueError, "one size"),
        (lambda: sp.vmap(sp.add, (0,))(A, A), ValueError, r"in_axes must .*\(\*, \*\)"),
        (lambda: sp.vmap(sp.add)(A, 1.0), TypeError, r"args\[1\] is float"),
        (lambda: sp.vmap(sp.sin, None)(A), ValueError, "at least one"),
        (lambda: sp.vmap(sp.sin, 2)(A), sp.AxisError, "axis 2"),
        (lambda: sp.vmap(sp.sin, "0")(A), TypeError, "ints and None, not str"),
        (lambda: sp.vmap(sp.sin, 0, None)(A), ValueError, "differs by example"),
        (lambda: sp.vmap(lambda x: x if x[0] else -x)(A), sp.TraceError, "where"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
