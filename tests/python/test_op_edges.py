"""What random inputs do not reach: mixed types, kinks and ties, and very large arrays."""

import itertools

import numpy as np
import pytest
from op_case import ALL, FLOATS

import steppe as sp

INF = float("inf")
BOTH_WAYS = pytest.mark.parametrize("transform", [lambda f: f, sp.jit], ids=["eager", "compiled"])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("bool", "uint8", "uint8"),
        ("uint8", "int32", "int32"),
        ("uint32", "int32", "int64"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_types_meet_as_in_jax(a, b, expected):
    x, y = sp.ones((2, 2), a), sp.ones((2, 2), b)
    for result in (x + y, y * x, x @ y, sp.where(x, x, y), sp.stack([x, y]), sp.clip(x, y)):
        assert str(result.dtype) == expected
    assert str(sp.promote_types(a, b)) == expected


@BOTH_WAYS
@pytest.mark.parametrize("dtype", ALL)
def test_plain_numbers_never_widen(dtype, transform):
    x = sp.ones(2, dtype)
    by_float, by_int = transform(lambda x, f, i: (x * (f / i + 1), x * (i + 1)))(x, 0.5, 2)
    assert (str(by_float.dtype), by_float.tolist()) == (
        dtype if dtype in FLOATS else "float32",
        [1.25, 1.25],
    )
    assert (str(by_int.dtype), by_int.tolist()) == ("int64" if dtype == "bool" else dtype, [3, 3])


@BOTH_WAYS
def test_integers_compare_exactly_with_plain_numbers(transform):
    below = transform(lambda x, bound: x < bound)
    assert below(sp.asarray([0, 255], sp.uint8), 300).tolist() == [True, True]
    assert below(sp.asarray([0, 255], sp.uint8), -1).tolist() == [False, False]
    assert below(sp.asarray([2**24, 2**24 + 1], sp.int32), 2**24 + 0.5).tolist() == [True, False]
    assert below(sp.asarray([2**62, 2**62 + 1]), 2**62 + 1).tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_accumulate_in_float32(dtype):
    x, ids = sp.ones(4096, dtype), sp.zeros(4096, sp.int32)
    totals = [x.sum(), x @ x, x.cumsum()[-1], sp.segment_sum(x, ids, 1)[0], x.at[ids].add(1)[0]]
    assert [total.item() for total in totals] == [4096] * 5
    assert sp.grad(lambda scale: (x * scale).sum())(sp.ones((), dtype)).item() == 4096
    assert sp.full(100, 2.0**15, dtype).mean().item() == 2.0**15


@BOTH_WAYS
def test_a_plain_number_is_not_rounded_to_a_half_type_before_use(transform):
    share = transform(lambda x: x[0] / x.size)(sp.full(2**17, 2.0**15, sp.float16))
    assert (share.dtype, share.item()) == (sp.float16, 0.25)
    rest = transform(lambda x, rate: x - rate)(sp.ones((), sp.bfloat16), 1 - 2.0**-10)
    assert (rest.dtype, rest.item()) == (sp.bfloat16, 2.0**-10)


@pytest.mark.parametrize(("left", "right"), list(itertools.permutations(FLOATS, 2)))
def test_a_product_of_mixed_types_has_gradients_of_each(left, right):
    x, w = sp.full((2, 3), 2, left), sp.full((4, 3), 3, right)
    dx, dw = sp.grad(lambda x, w: (x @ w.T).sum(), argnums=(0, 1))(x, w)
    assert (dx.dtype, dx.tolist()) == (x.dtype, [[12] * 3] * 2)
    assert (dw.dtype, dw.tolist()) == (w.dtype, [[4] * 3] * 4)


def test_a_transposed_weights_gradient_is_row_major():
    gradient = sp.grad(lambda w: (sp.ones((5, 2, 3)) @ w.T).sum())(sp.ones((4, 3)))
    assert np.asarray(gradient).flags.c_contiguous


def test_logarithms_of_powers_of_the_base_are_exact():
    assert sp.log2(sp.asarray([2.0**k for k in range(-100, 100)])).tolist() == [*range(-100, 100)]
    assert sp.log10(sp.asarray([10.0**k for k in range(10)])).tolist() == [*range(10)]


KINKS = {
    "abs at 0": (sp.abs, [0, -1], [0, -1]),
    "relu at 0": (sp.relu, [0, 1], [0, 1]),
    "clip at its bounds": (lambda x: x.clip(0, 1), [0, 1, 2], [1, 1, 0]),
    "maximum in a tie": (lambda x: sp.maximum(x, 1), [1, 2], [0.5, 1]),
    "max in a tie": (sp.max, [3, 1, 3], [0.5, 0, 0.5]),
    "min in a tie": (sp.min, [1, 1, 1, 1], [0.25] * 4),
    "segment_max in a tie": (lambda x: sp.segment_max(x, [0, 0, 1], 2), [2, 2, 2], [0.5, 0.5, 1]),
    "prod with a zero": (sp.prod, [2, 0, 3], [0, 6, 0]),
    "prod with two zeros": (sp.prod, [2, 0, 0], [0, 0, 0]),
    "std of equal elements": (sp.std, [2, 2], [0, 0]),
    "power of 0": (lambda x: x ** sp.asarray([0.0, 1.0, 2.0]), [0, 0, 0], [0, 1, 0]),
    "power of a negative base": (lambda x: x**5.0, [-2], [80]),
    "exponent of 0": (lambda x: 0.0**x, [2], [0]),
    "erf far out": (sp.erf, [1e30], [0]),
    "where beside a NaN": (lambda x: sp.sqrt(sp.where(x > 0, x, 0)), [-1, 4], [0, 0.25]),
    "set twice": (lambda x: sp.zeros(2).at[[1, 0, 1]].set(x), [1, 2, 3], [0, 1, 1]),
    "stop_gradient": (lambda x: x * sp.stop_gradient(x), [3], [3]),
    "logsumexp of nothing likely": (sp.logsumexp, [-INF, -INF], [0, 0]),
    "logsumexp of large terms": (sp.logsumexp, [1e30, -INF, 1e30], [0.5, 0, 0.5]),
    "logaddexp in a tie": (lambda x: sp.logaddexp(x[0], x[1]), [1e30, 1e30], [0.5, 0.5]),
    "segment_logsumexp of nothing likely": (
        lambda x: sp.segment_logsumexp(x, [0, 2, 2], 3),
        [-INF, 1e30, 1e30],
        [0, 0.5, 0.5],
    ),
}


@BOTH_WAYS
@pytest.mark.parametrize("name", KINKS)
def test_gradient_at_a_kink(name, transform):
    function, x, expected = KINKS[name]
    gradient = transform(sp.grad(lambda x: function(x).sum()))
    assert gradient(sp.asarray(x, sp.float32)).tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (sp.prod, [2, 0, 3], [[0, 3, 0], [3, 0, 2], [0, 2, 0]]),
        (sp.prod, [2, 0, 0], [[0, 0, 0], [0, 0, 2], [0, 2, 0]]),
        (lambda x: sp.logaddexp(x[0], x[1]), [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
        (sp.logsumexp, [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
    ],
)
def test_second_derivatives_at_zeros_and_ties(function, x, expected):
    x = sp.asarray(x, sp.float64)
    rows = sp.vmap(lambda v: sp.grad(lambda y: sp.grad(function)(y) @ v)(x))
    np.testing.assert_allclose(rows(sp.eye(len(x), dtype=sp.float64)), expected, atol=1e-15)


@pytest.mark.parametrize(
    "function",
    [
        sp.logsumexp,
        sp.std,
        sp.prod,
        sp.sigmoid,
        sp.erf,
        lambda x: sp.std(x[:1]),
        lambda x: x.max() + x.argmax(),
        lambda x: sp.logaddexp(x, 0),
        lambda x: sp.abs(x) ** sp.ones(4),
        lambda x: sp.segment_logsumexp(x, [0, 0, 2, 2], 4)[::2],
    ],
)
def test_compositions_make_no_nan_or_infinity_on_the_way(function):
    checked = sp.jit(sp.value_and_grad(lambda x: function(x).sum()), check_finite=True)
    value, gradient = checked(sp.asarray([1e3, -1e3, 0.0, 1e3]))
    assert np.isfinite(value.item())
    assert np.isfinite(np.asarray(gradient)).all()


@BOTH_WAYS
def test_a_float32_sum_of_a_hundred_million_terms_is_accurate(transform):
    row = np.random.default_rng(0).random(10**4, np.float32)
    x = sp.tile(sp.asarray(row), 10**4)
    expected = row.sum(dtype=np.float64) * 10**4
    # Adding in order would stall at 2^24, a third of the answer.
    assert transform(sp.sum)(x).item() == pytest.approx(expected, rel=1e-6)
    columns = transform(lambda x: x.reshape(-1, 2).sum(0))(x)
    np.testing.assert_allclose(columns, row.reshape(-1, 2).sum(0, np.float64) * 10**4, 1e-6)


def test_arrays_beyond_two_to_the_31_elements_index_correctly():
    size, far = 2**31 + 2**16, 2**31 + 5
    x = sp.zeros(size, sp.uint8).at[sp.asarray([far, -1])].set(sp.asarray([9, 7], sp.uint8))
    assert (x[far].item(), x[-1].item(), x[far - 2**31].item()) == (9, 7, 0)
    assert x[[far, 5, size - 1]].tolist() == [9, 0, 7]
    assert x[::-1][size - 1 - far].item() == 9
    assert x.reshape(-1, 2**16).T[5, 2**15].item() == 9
    assert x.max().item() == 9
    assert x.reshape(-1, 2**16).max(1)[-2:].tolist() == [0, 9]
    assert (x + 1)[far - 1 : far + 2].tolist() == [1, 10, 1]
    # Compiled, these need no int64 copy of the array.
    assert sp.jit(sp.sum)(x).item() == 16
    assert sp.jit(sp.argmax)(x).item() == far


def test_an_int_argument_is_checked_under_jit_as_it_is_eagerly():
    add = sp.jit(lambda x, n: x + n)
    small = sp.ones(2, dtype=sp.uint8)
    assert [add(small, n).tolist() for n in (3, 200)] == [[4, 4], [201, 201]]
    assert add.stats.compiles == 1
    with pytest.raises(ValueError, match="300 does not fit in uint8"):
        add(small, 300)

    power = sp.jit(sp.power)
    assert [power(2, n).item() for n in (3, -1)] == [8, 0.5]
    assert power(sp.arange(3), 2).tolist() == [0, 1, 4]
    with pytest.raises(ValueError, match="negative power -1"):
        power(sp.arange(3), -1)


@pytest.mark.parametrize("columns", [1, 2, 3, 7, 8, 9, 15, 17, 31, 33, 63, 64])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_columns_of_narrow_matrices(columns, dtype):
    rng = np.random.default_rng(columns)
    for shape in (47, columns), (5003, columns), (3, 131, columns):
        whole = rng.integers(0, 200, shape).astype(dtype)
        for part in np.s_[...], np.s_[..., ::2, :], np.s_[..., : max(columns - 1, 1)]:
            for name in "sum", "max", "argmax", "argmin":
                found = getattr(sp.array(whole)[part], name)(-2)
                np.testing.assert_array_equal(found, getattr(whole[part], name)(-2))


@pytest.mark.parametrize("length", [2, 3, 4, 5, 8, 9, 17, 96, 97, 192, 193])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_short_rows(length, dtype):
    rng = np.random.default_rng(length)
    for shape in (15, length), (2003, length), (3, 37, length):
        whole = rng.integers(0, 20, shape).astype(dtype)
        if dtype != "uint8":
            whole[..., ::7, -1] = np.nan
        for part in np.s_[...], np.s_[..., ::-2, :], np.s_[..., ::2]:
            for name in "sum", "max", "argmax":
                found = getattr(sp.array(whole)[part], name)(-1)
                np.testing.assert_array_equal(found, getattr(whole[part], name)(-1))


@pytest.mark.parametrize("sizes", [(1, 1, 1), (17, 97, 33), (3, 280_001, 2), (50, 5, 47)])
def test_integer_products_wrap_in_every_layout(sizes):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-(2**62), 2**62, sizes[:2]), rng.integers(-(2**62), 2**62, sizes[1:])
    for left in sp.array(a), sp.array(a.T.copy()).T:
        for right in sp.array(b), sp.array(b.T.copy()).T:
            np.testing.assert_array_equal(left @ right, a @ b)
