"""Whose memory the arguments and results of `steppe.jax.jit` have, and how its plans are tiled."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

import steppe as sp  # noqa: E402
from steppe.jax import jit  # noqa: E402

SIDE = 256


def large(value, dtype="float32"):
    return jnp.full((SIDE, SIDE), value, dtype)


def only_value(x):
    (value,) = np.unique(np.array(x, np.float32))
    return value


def test_results_are_not_changed_by_later_calls_or_by_donation():
    f = jit(lambda x: (x + 1, x.reshape(-1, 2)), donate_argnums=0)
    for size in (64, SIDE * SIDE):
        x = np.ones(size, np.float32)
        first, view = f(x)
        x[:] = 0
        second, first_view = f(first)
        assert only_value(jax.jit(jnp.negative, donate_argnums=0)(second)) == -3
        assert (only_value(view), only_value(first_view)) == (1, 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_donated_state_is_updated_in_place(dtype):
    def step(state, x):
        weight, moment = state
        moment = moment + x.sum().astype(dtype)
        return x.sum(), (weight - moment, moment)

    f, state, addresses = jit(step, donate_argnames="state"), (large(0, dtype), large(0, dtype)), []
    for n in (2, 2, 3, 4):
        old, (_, state) = state, f(state, np.ones(n, np.float32))
        assert all(x.is_deleted() for x in old)
        addresses.append([x.unsafe_buffer_pointer() for x in state])
    assert addresses == addresses[:1] * 4
    assert [only_value(x) for x in state] == [-24, 11] and f.stats.compiles == 2


def test_what_else_holds_a_donated_array_keeps_its_values():
    f, hand_back = jit(lambda x: x + 1, donate_argnums=0), jit(jnp.copy)
    x = f(large(0))
    view = np.asarray(x)
    x = f(x)
    best = hand_back(x)
    x = f(x)
    queued = jax.jit(lambda x: (x @ x @ x @ x)[0, 0] / SIDE**3)(x)
    x = f(x)
    other = f(large(10))
    assert [only_value(a) for a in (view, best, queued, x, other)] == [1, 2, 81, 4, 11]


def test_an_interrupted_call_gives_back_what_was_donated(monkeypatch):
    f = jit(lambda x: x + 1, donate_argnums=0)
    x = f(large(0))

    def interrupt(*_):
        assert x.is_deleted()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(sp.jit(abs)), "__call__", interrupt)
        f(x)
    assert only_value(x) == 1 and only_value(f(x)) == 2


def test_an_argument_that_is_handed_back_outlives_the_result():
    f = jit(lambda tree: tree)
    tree = [jnp.ones(3), large(1), jax.random.key(0)]
    result = f(f(tree))
    assert result[1].unsafe_buffer_pointer() == tree[1].unsafe_buffer_pointer()
    assert only_value(jax.jit(jnp.negative, donate_argnums=0)(f(tree)[1])) == -1
    for x in result:
        x.delete()
    assert [only_value(tree[0]), only_value(tree[1])] == [1, 1] and tree[2] == jax.random.key(0)


def test_a_held_weight_is_never_stale():
    closed = jnp.asarray(np.eye(256, dtype=np.float32))
    f, x = jit(lambda w, x: jnp.tensordot(x @ closed, w, 1)), np.ones((3, 256), np.float32)
    weights = [jnp.asarray(np.full((256, 4, 64), i, np.float32)) for i in range(7)]
    for i in (0, 0, 0, 1, 1, 0, 2, 3, 4, 5, *[6] * 6, 0):
        assert only_value(f(weights[i], x)) == 256 * i
    mutable = np.zeros((256, 4, 64), np.float32)
    for i in range(3):
        mutable[:] = i
        assert only_value(f(mutable, x)) == 256 * i


def test_a_weight_that_is_updated_in_place_is_never_stale():
    update, apply = jit(lambda w: w + 1, donate_argnums=0), jit(jnp.matmul)
    w, x = large(0), np.ones((1, SIDE), np.float32)
    for i in range(1, 4):
        w = update(w)
        assert only_value(apply(x, w)) == SIDE * i


def tiles(plan):
    """The lines inside each region."""
    return [part.partition("\n}")[0] for part in plan.split("\ntile ")[1:]]


@pytest.mark.parametrize("batch", [(), (1,), (4,), (1, 1)])
@pytest.mark.parametrize("varying", [{}, {1: -2}])
def test_flaxs_layer_norm_is_one_tile_of_no_more_programs_than_ours(batch, varying):
    norm = pytest.importorskip("flax.linen").LayerNorm()
    x = np.random.default_rng(0).standard_normal((*batch, 600, 64), np.float32)
    params = {"params": {"scale": x.ravel()[:64], "bias": x.ravel()[-64:]}}
    f = jit(norm.apply, varying_axes=varying)
    plan, (ours,) = f.graph(params, x), tiles(sp.jit(sp.nn.LayerNorm(64)).graph(x))
    (tile,) = tiles(plan)
    assert plan.count("fused {") == tile.count("fused {") <= ours.count("fused {")
    assert tile.count("sum<") == 2 and "sqrt" in tile
    expected = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    np.testing.assert_allclose(f(params, x), expected * x.ravel()[:64] + x.ravel()[-64:], 0, 1e-4)


def by_logsumexp(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
    weights = jnp.exp(scores - jax.nn.logsumexp(scores, -1)[..., None])
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def by_flax(q, k, v):
    return pytest.importorskip("flax.linen").dot_product_attention(q, k, v)


@pytest.mark.parametrize("attend", [jax.nn.dot_product_attention, causal, by_flax, by_logsumexp])
@pytest.mark.parametrize(("batch", "heads"), [(1, 1), (1, 3), (2, 3)])
def test_attention_is_one_tile(attend, batch, heads):
    q = np.random.default_rng(0).standard_normal((batch, 100, heads, 32), np.float32) / 2
    f = jit(attend, varying_axes={0: 1, 1: 1, 2: 1})
    plan = f.graph(q, q, q)
    np.testing.assert_allclose(f(q, q, q), jax.jit(attend)(q, q, q), 0, 1e-5)
    assert any(
        tile.count("matmul") == 2 and "exp" in tile and "sum<" in tile for tile in tiles(plan)
    ), plan
    # Nor is a mask made beforehand, and stored.
    assert "less_equal" not in plan.partition("\ntile ")[0]
