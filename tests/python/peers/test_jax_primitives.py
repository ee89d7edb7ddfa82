"""Each rule of `steppe.jax` against JAX, at sizes that it was not traced at."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax import lax, random  # noqa: E402
from jax.extend.random import threefry2x32_p  # noqa: E402
from jax.scipy import linalg, special  # noqa: E402

import steppe.jax  # noqa: E402
from steppe.jax import _interpreter  # noqa: E402

EDGES = np.float32([0, -1, 1, 0.5, -2.5, 2.5, 9, -30, 1e-6, 1e20, np.inf, -np.inf, np.nan])


def arguments(n):
    """A matrix, floats with edge cases, ints that fall out of range at both ends, and a seed."""
    rng = np.random.default_rng(n)
    x = rng.standard_normal((n, 6), np.float32)
    return x, np.resize(EDGES, 3 * n), rng.integers(-2 * n, 2 * n, n, np.int32), np.int32(-n)


def floats(x, e, i, seed):
    names = (
        "abs acosh asinh atanh ceil cosh erf erf_inv erfc exp exp2 expm1 floor is_finite log log1p "
        "logistic neg round rsqrt sign sinh sqrt square tanh"
    )
    mild = [lax.sin(x), lax.cos(x), lax.tan(x / 4), lax.lgamma(3 + x * x), lax.digamma(3 + x * x)]
    pairs = "add div eq ge gt le lt max min mul ne pow rem sub"
    return [
        *(getattr(lax, name)(e) for name in names.split()),
        *(getattr(lax, name)(e, jnp.roll(e, 1)) for name in pairs.split()),
        *mild,
        jnp.log(lax.erfc(jnp.abs(x) + 3)),
        [jnp.round(e), x**3, x**-2, x**0, x[:, 0] ** (i % 3), lax.clamp(-1.0, e, 1.0)],
        [e.astype(t) for t in ("int32", "uint32", "bool", "bfloat16", "float16")],
        [jax.nn.gelu(x, False), jax.nn.softmax(x, 0), x.mean(0), x / x.shape[0]],
        x * (1 / x.shape[0]),
        [lax.reduce_precision(x, 8, 23), lax.digamma(x * 0), jnp.signbit(-e) & (e == e)],
        [jax.vmap(jax.value_and_grad(jax.nn.relu))(e), jnp.maximum(e[1], x * 0), e[1] > 0],
        [jnp.searchsorted(np.sort(EDGES), e, side) for side in ("left", "right")],
    ]


def integers(x, e, i, seed):
    names = (
        "bitwise_and bitwise_or bitwise_xor div mul rem shift_left shift_right_arithmetic "
        "shift_right_logical"
    )
    j = jnp.arange(i.shape[0]) * 7 % 45 - 7
    pairs = [(i, j), (i.astype("uint32"), j.astype("uint32"))]
    return [
        [getattr(lax, name)(a, b) for name in names.split() for a, b in pairs],
        [~i, i // 3, i % -3, lax.bitcast_convert_type(i, jnp.uint32), i.astype("uint8")],
        lax.select_n(i % 3, i, j, -i),
    ]


def shapes(x, e, i, seed):
    return [
        [x.T, x.reshape(-1, 3), x[::-1], x[1:], x[:, 1::2], x[-1], x[:2], x[:-1], x[::2]],
        [jnp.tile(x, (2, 1)), jnp.stack([x, -x], 1), jnp.concatenate([x, x]), lax.rev(x, (0, 1))],
        [
            jnp.unstack(x, axis=1),
            jnp.split(x, [1, 4], 1),
            jnp.split(x.ravel(), 3),
            x[:, :1].squeeze(1),
        ],
        lax.pad(x, 7.0, [(1, -2, 1), (-1, 2, 0)]),
        [jnp.tril(x), lax.reshape(x, (x.size,), (1, 0)), jnp.diagonal(x)],
        lax.dynamic_update_slice(lax.empty(x.shape, x.dtype), x, (0, 0)),
    ]


def reductions(x, e, i, seed):
    running = (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
    return [
        [f(x, 0) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax, jnp.argmin)],
        [e.max(), e.argmin(), i.sum(), (x > 0).any(0), (x > -1).all(1), special.logsumexp(x)],
        [f(x, axis=0, reverse=reverse) for f in running for reverse in (False, True)],
        [lax.cummin(i), jnp.sort(e), jnp.argsort(e), lax.top_k(jnp.round(x) + 9, 3)],
        lax.sort((i % 2, i % 3, x[:, 0]), num_keys=2),
    ]


def products(x, e, i, seed):
    cube, gram = x.reshape(-1, 2, 3), x.T @ x + jnp.eye(6)
    half = x.astype("bfloat16")
    factor = jnp.linalg.cholesky(gram)
    return [
        [x @ x.T, x @ x[0], i @ i, jnp.outer(x[:, 0], x[0]), jnp.tensordot(cube, cube, (0, 0))],
        [jnp.einsum(s, cube, cube) for s in ("qhd,khd->hqk", "qhd,qhe->ed", "abc,abc->b")],
        jnp.dot(half, half.T, preferred_element_type=jnp.float32),
        jax.grad(lambda q: jax.nn.dot_product_attention(q, q, q, is_causal=True).sum())(cube),
        [factor, jnp.linalg.cholesky(-gram), linalg.cho_solve((factor, True), x.T)],
        lax.linalg.triangular_solve(factor, x, lower=True, unit_diagonal=True),
    ]


def indexing(x, e, i, seed):
    n = x.shape[0]
    # Distinct, since JAX does not say which of two updates to one place it keeps.
    distinct = 2 * jnp.arange(n) - 1
    results = []
    for mode in ("clip", "fill"):
        results += [x.at[i].get(mode=mode), x.at[i, i % 9].get(mode=mode), i.at[i].get(mode=mode)]
        results += [getattr(x.at[i], f)(-x, mode=mode) for f in ("add", "subtract", "max", "min")]
        results += [x.at[:, i].add(1.0, mode=mode), x.at[i[0], 1:3].set(5.0, mode=mode)]
        results += [x[:1].at[i].add(x, mode=mode)]
    starts = jnp.stack([i, i // 2], 1)
    window = jax.vmap(lambda at: lax.dynamic_slice(x, at, (2, 3), allow_negative_indices=False))
    return [
        results,
        [x[i], x[:, i], x[:1][i], x.reshape(n, 2, 3)[i, :, i % 3], x[i.astype("uint32")]],
        [
            x.at[distinct].set(-x),
            x[:1].at[distinct + 1].set(x),
            x.at[1:].set(0),
            x[:0].at[i].add(x),
        ],
        [window(starts), jnp.take_along_axis(x, i[:, None], 1), jax.ops.segment_sum(x, i, 4)],
        jax.grad(lambda x: (jnp.take_along_axis(x, i[:, None] % 8, 1, mode="clip") ** 2).sum())(x),
        jax.grad(lambda x: jax.vmap(lambda a: lax.dynamic_slice(x, a, (2, 3)))(starts).sum())(x),
        [lax.dynamic_slice(x, (i[0], 9), (2, 3)), lax.dynamic_update_slice(x, -x[:2], (i[1], 0))],
    ]


def windows(x, e, i, seed):
    image = jnp.sin(x[:, None, :, None] * jnp.arange(20.0).reshape(5, 1, 4))
    filters = jnp.cos(jnp.arange(96.0)).reshape(3, 2, 4, 4)

    def convolve(image, filters, stride=(1, 1), padding="SAME", **options):
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(
            image, filters, stride, padding, **options, dimension_numbers=layout
        )
        return jnp.sin(y / 8).sum() / 8, y

    def pool(image, start, combine):
        y = lax.reduce_window(image, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")
        return (y * y).sum(), y

    both = jax.grad(convolve, (0, 1), has_aux=True)
    pools = [(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)]
    return [
        both(image, filters, (2, 1)),
        both(image, filters[:, :, :2], feature_group_count=2),
        both(image, filters, (1, 2), [(2, -1), (0, 3)], lhs_dilation=(2, 1), rhs_dilation=(1, 2)),
        lax.conv(x.T[None], filters[:, 0, :3].reshape(2, 6, 3), (2,), [(1, 1)]),
        [jax.grad(pool, has_aux=True)(jnp.round(3 * image), *kind) for kind in pools],
    ]


def control(x, e, i, seed):
    def recurrent(x):
        def step(h, row):
            return jnp.tanh(h * x[0] + row), h.sum()

        h, ys = lax.scan(jax.checkpoint(step), x[1], x, reverse=True)
        return h.sum() + (ys * ys).sum()

    def gated(weights):
        def step(h, row):
            gate, value = jnp.split(h @ jnp.concatenate(weights, 1), 2)
            return jax.nn.sigmoid(gate + row) * jnp.tanh(value + row), None

        return lax.scan(step, x[0], x)[0].sum()

    def halvings(n):
        return lax.while_loop(lambda c: c[0] > 1, lambda c: (c[0] // 2, c[1] + seed), (n, 0))

    return [
        [jax.value_and_grad(recurrent)(x), halvings(i.max()), jax.vmap(halvings)(i)],
        jax.grad(gated)((x[:6] / 2, x[-6:] / 2)),
        lax.map(lambda k: lax.switch(k % 4, [jnp.sin, jnp.cos, lambda y: y * seed], x), i),
        lax.cond(i[0] > 0, lambda: x + 1, lambda: x - 1),
        lax.fori_loop(0, x.shape[0], lambda k, y: y.at[k].add(k), x),
    ]


def draws(x, e, i, seed):
    """Exactly equal."""
    key = random.fold_in(random.key(seed), i[0])
    keys = random.split(key, 3)
    words = random.key_data(keys)
    return [
        [words, random.key_data(random.split(random.wrap_key_data(words[1]), x.shape[0]))],
        [random.bits(key, x.shape, t) for t in ("uint8", "uint32")],
        [random.uniform(keys[1], x.shape, t) for t in ("float32", "float16", "bfloat16")],
        [random.bernoulli(words[2], 0.3, x.shape), random.categorical(key, x)],
        [jax.vmap(lambda k: random.uniform(k, i.shape))(keys), random.permutation(key, 5)],
        threefry2x32_p.bind(words[0, 0], words[0, 1], *[i.astype("uint32")] * 2),
    ]


def laws(x, e, i, seed):
    key = random.key(seed)
    normal = random.normal(key, x.shape), random.truncated_normal(key, -2, 2, i.shape)
    return normal, random.gamma(key, 0.5 + x[:, 0] ** 2)


FAMILIES = [floats, integers, shapes, reductions, products, indexing, windows, control, draws, laws]


@pytest.fixture(scope="module")
def used():
    names = set()
    with pytest.MonkeyPatch.context() as patch:
        for name, rule in _interpreter.RULES.items():
            patch.setitem(
                _interpreter.RULES, name, lambda op, *a, f=rule: names.add(op.name) or f(op, *a)
            )
        yield names


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_jax_at_a_size_not_traced(family, used):
    ours = steppe.jax.jit(family, varying_axes={0: 0, 1: 0, 2: 0}, strict=True)
    ours(*arguments(9))
    traced_ms = ours.stats.trace_ms
    actual = ours(*arguments(13))
    assert (ours.stats.findings, ours.stats.trace_ms) == ([], traced_ms)
    quickly = {"xla_backend_optimization_level": 0}
    expected = jax.jit(family, compiler_options=quickly)(*arguments(13))
    faults = []
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        exact = family is draws or not jnp.issubdtype(b.dtype, jnp.floating)
        tolerance = {"rtol": 0, "atol": 0} if exact else {"rtol": 2e-5, "atol": 1e-5}
        values = np.asarray(a, np.float64), np.asarray(b, np.float64)
        if a.aval != b.aval or not np.allclose(*values, **tolerance, equal_nan=True):
            faults.append(f"{jax.tree_util.keystr(path)}: {a.ravel()[:13]} != {b.ravel()[:13]}")
    assert not faults, "\n".join(faults)
    used.add(family)


def test_every_rule_was_compared(used):
    if not used >= set(FAMILIES):
        pytest.skip("needs every family to have passed in this process")
    assert set(_interpreter.RULES) - used == set()
