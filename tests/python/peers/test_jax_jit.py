import copy
import dataclasses
import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

import steppe as sp  # noqa: E402
from steppe.jax import FallbackError, jit  # noqa: E402


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def test_two_compiles_serve_all_lengths():
    def embed(table, tokens, mask):
        return ((table[tokens] + table[: tokens.shape[1]]) * mask[..., None]).mean(1)

    f, table = jit(embed), jnp.asarray(ramp(40, 4))
    for n in (5, 5, 9, 4, 40, 2, 17):
        tokens, mask = np.arange(n)[None], ramp(1, n)
        expected = (2 * ramp(n, 4) * mask.T).mean(0, keepdims=True)
        np.testing.assert_allclose(f(table, tokens, mask), expected, 1e-6)
    assert (f.stats.calls, f.stats.compiles, f.stats.findings) == (7, 2, [])
    assert f.stats.trace_ms > 0 and f.stats.compile_ms > 0
    with pytest.raises((TypeError, ValueError), match="shapes"):
        f(table, np.arange(3)[None], ramp(1, 4))
    f(table, np.arange(11)[None], ramp(1, 11))
    assert (f.stats.compiles, f.stats.findings) == (2, [])


def test_declared_axes_compile_once_and_may_part():
    f = jit(lambda a, b: a[:, None] * b, varying_axes={"a": 0, 1: -1})
    for n, m, compiles in [(3, 3, 1), (5, 5, 1), (4, 6, 2), (9, 2, 2), (7, 7, 2)]:
        assert f(ramp(n), b=ramp(m)).tolist() == np.outer(ramp(n), ramp(m)).tolist()
        assert f.stats.compiles == compiles


def converts(convert, size):
    try:
        return convert(size) is not None
    except Exception:
        return False


def fits(x):
    try:
        return jnp.broadcast_shapes(x.shape, (7,)) is not None
    except ValueError:
        return False


# As if from a package that the user has installed.
installed = {"__name__": "package"}
exec(compile("def has(n): return n in {7}", "/site-packages/package.py", "exec"), installed)


@pytest.mark.parametrize(
    "test",
    [
        lambda x, y: x.shape[0] == 1,
        lambda x, y: x.shape[0] != 7,
        lambda x, y: x.shape[0] == 7.0,
        lambda x, y: x.shape == (6,),
        lambda x, y: x.shape == y.shape,
        lambda x, y: x.shape[0] % 2,
        lambda x, y: x.shape[0] % 3 == 0,
        lambda x, y: x.shape[0] > 5,
        lambda x, y: max(x.shape[0], 6) == y.shape[0],
        lambda x, y: x.shape[0] in (2, 7),
        lambda x, y: x.shape[0] in {2, 7},
        lambda x, y: {7: True}.get(x.size),
        lambda x, y: len(x) == 7,
        lambda x, y: np.prod(x.shape) == 7,
        lambda x, y: isinstance(x.shape[0], int),
        lambda x, y: np.isscalar(x.shape[0]),
        lambda x, y: f"{x.shape[0]}" == "7",
        lambda x, y: str(x.shape) == "(7,)",
        lambda x, y: converts(int, x.shape[0]),
        lambda x, y: converts(range, x.shape[0]),
        lambda x, y: fits(x),
        lambda x, y: converts(lambda rows: x.reshape(rows, -1), 3),
        lambda x, y: getattr(x.shape[0], "real", 0) == 7,
        lambda x, y: jax.eval_shape(lambda: x) == jax.ShapeDtypeStruct((7,), x.dtype),
        lambda x, y: copy.deepcopy(x.shape) == (7,),
        lambda x, y: x.shape[0] * 0.5 > 3,
        lambda x, y: installed["has"](x.shape[0]),
    ],
)
def test_a_branch_on_a_size_is_never_wrong(test):
    f = jit(lambda x, y: x if test(x, y) else -x)
    for n, m in [(3, 2), (5, 4), (1, 4), (7, 4), (6, 6), (4, 6), (0, 2), (2, 2), (7, 7)]:
        x, y = ramp(n), ramp(m)
        assert f(x, y).tolist() == (x if test(x, y) else -x).tolist()
    assert f.stats.fallbacks == 0


def test_asking_for_a_type_or_printing_a_shape_costs_no_compile(capsys):
    def double(x):
        print(f"tracing for {x.shape}", x.shape[0])
        assert isinstance(x.shape[0], int)
        return 2 * x

    f = jit(double)
    assert [f(ramp(n))[-1] for n in (2, 3, 4, 5)] == [4, 6, 8, 10]
    assert (f.stats.compiles, f.stats.findings) == (2, [])
    assert capsys.readouterr().out.count("tracing") == 2


@pytest.mark.parametrize("power", [lambda n: n**15, lambda n: 1000**n])
def test_arithmetic_on_sizes_does_not_wrap(power):
    f = jit(lambda x: x * (power(x.shape[0]) / 1e9))
    for n in (2, 3, 5, 3):
        np.testing.assert_allclose(f(ramp(n)), ramp(n) * (power(n) / 1e9), 1e-6)


def test_floats_made_from_sizes_are_pythons():
    def shares(x):
        n = x.shape[0]
        counts = n * 0.3, 0.6 * n / 2, n / 100 * 30, np.float64(0.3) * n, 0.3 / n * n * n
        return [jnp.ceil(count) for count in counts], x[0] * n**-0.5, x[n - 1], x[n // 2]

    f = jit(shares, varying_axes={0: 0})
    for n in (7, 50, 90, 100):
        actual, expected = (jax.tree.leaves(g(ramp(n))) for g in (f, jax.jit(shares)))
        assert [(a.aval, a.item()) for a in actual] == [(b.aval, b.item()) for b in expected]
    assert (f.stats.findings, f.stats.compiles) == ([], 1)


def test_strided_layers_and_their_gradient_compile_once():
    def loss(x):
        for taps in (3, 1, 4):
            x = jax.lax.conv(x, ramp(1, 1, taps) / 9, (2,), "SAME")
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 3), (1, 1, 2), "SAME").sum()

    f = jit(jax.grad(loss), varying_axes={0: 2})
    slopes = {n: f(ramp(1, 1, n)) for n in range(48, 64)}
    for n in (53, 58):
        np.testing.assert_allclose(slopes[n], jax.jit(jax.grad(loss))(ramp(1, 1, n)), 1e-6)
    assert (f.stats.findings, f.stats.compiles) == ([], 1)


def test_a_failure_at_one_size_spares_the_others():
    def odd(x):
        n = x.shape[0]
        return jnp.fft.fft(x).real if n == 1 else x * len(x) if n < 5 else -x

    f = jit(odd)
    assert [f(ramp(n))[0] for n in (1, 3, 4, 6, 7, 8, 9)] == [1, 3, 4, -1, -1, -1, -1]
    assert (f.stats.fallbacks, f.stats.compiles) == (1, 3)


def test_clearing_caches_traces_again():
    scale = [1]
    f = jit(lambda x: x * scale[0])
    for clear in (f.clear_cache, jax.clear_caches):
        assert f(1) == scale[0]
        scale[0] += 1
        clear()
    assert f(1) == 3


def test_a_size_that_is_kept_has_the_value_of_its_trace():
    shapes = []
    f = jit(lambda x: shapes.append(x.shape) or -x)
    f(ramp(2)), f(ramp(3))
    assert shapes == [(2,), (3,)] and shapes[1][0] != 4 and list(range(shapes[1][0])) == [0, 1, 2]


def test_other_symbols_behave_as_before():
    jit(jnp.negative, varying_axes={0: 0})(ramp(3))
    (n,) = jax.export.symbolic_shape("n")
    assert n != 1 and n and not isinstance(n, int)
    with pytest.raises(jax.errors.InconclusiveDimensionOperation):
        assert n > 5


def test_what_needs_a_size_is_traced_for_each_shape():
    def total(x):
        return sum(x[i] for i in range(x.shape[0]))

    f = jit(total, strict=True)
    assert [f(ramp(n)) for n in (2, 3, 4, 3)] == [3, 6, 10, 6]
    (finding,) = f.stats.findings
    assert (finding.kind, finding.file) == ("per_shape", __file__)
    assert (finding.line, f.stats.compiles) == (line_of(total, "range"), 3)


def test_a_size_cannot_leak_in_a_static_field():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Sized:
        x: object
        n: int = dataclasses.field(metadata={"static": True})

    f = jit(lambda x: (Sized(-x, x.shape[0]), x.shape[0]))
    for n in (2, 3, 4):
        sized, count = f(ramp(n))
        assert (type(sized.n), sized.n, count) == (int, n, n)
    closure = jit(lambda x: jax.tree_util.Partial(lambda _, n=x.shape[0]: n, x))
    assert [closure(ramp(n))() for n in (2, 3, 4)] == [2, 3, 4]


def unknown(x):
    return jnp.fft.fft(x).real


def effect(x):
    jax.debug.callback(lambda _: None, x)
    return x


@pytest.mark.parametrize(
    ("function", "text", "reason"), [(unknown, "fft", "complex64|fft"), (effect, "debug", "effect")]
)
def test_fallback(function, text, reason):
    f = jit(function)
    for n in (2, 3):
        assert f(ramp(n)).tolist() == jax.jit(function)(ramp(n)).tolist()
    (finding,) = f.stats.findings
    assert (f.stats.fallbacks, finding.kind) == (2, "fallback")
    assert finding.line == line_of(function, text)
    with pytest.raises(FallbackError, match=f"test_jax_jit.py:{finding.line}: .*({reason})"):
        jit(function, strict=True)(ramp(2))


def test_explain_hears_of_fallbacks_and_of_tracing_each_shape():
    def total(x):
        return sum(x[i] for i in range(x.shape[0]))

    for function, text in [(unknown, "fft"), (total, "range")]:
        f = jit(function)
        f(ramp(20))
        with sp.profile() as report:
            for n in (21, 22, 23):
                f(ramp(n))
        top = report.findings[0]
        assert (top.cause, top.file, top.line) == ("fallback", __file__, line_of(function, text))


def test_a_copy_is_compiled_like_the_original():
    f = jit(lambda x, n: x * n, static_argnums=1, strict=True)
    f(ramp(2), 2)
    twin = copy.deepcopy(f)
    assert (twin(ramp(2), 3).tolist(), twin.stats.calls) == ([3, 6], 1)


def test_nesting():
    inner = jit(lambda x: (x * x).sum())
    assert jit(jax.grad(inner), strict=True)(ramp(2)).tolist() == [2, 4]
    assert inner.stats.fallbacks == 0
    assert jax.grad(inner)(ramp(2)).tolist() == [2, 4]
    assert inner.stats.fallbacks == 1


def test_trees_numbers_keys_and_static_arguments():
    def step(state, rate, name, *, key):
        key, _ = jax.random.split(key)
        return {name: state["w"] * rate, "same": state["w"], "rate": rate, "none": None}, key, 2.0

    options = {"static_argnums": 2, "donate_argnames": ()}
    f, theirs = jit(step, **options, strict=True), jax.jit(step, **options)
    state, key = {"w": jnp.ones(3, "bfloat16")}, jax.random.key(3)
    for rate, name in [(0.5, "a"), (2.0, "a"), (3, "b")]:
        actual, expected = f(state, rate, name=name, key=key), theirs(state, rate, name, key=key)
        same = jax.tree.map(lambda a, b: a.aval == b.aval and (a == b).all(), actual, expected)
        assert jax.tree.all(same)
    assert f.stats.compiles == 2


def test_64_bits():
    def draw(key, i):
        return (
            jax.random.uniform(key, i.shape),
            jax.lax.shift_right_logical(-i, i),
            jax.lax.erfc(i * 1.0),
        )

    with jax.enable_x64():
        key, i = jax.random.key(2**40), np.arange(20)
        for a, b in zip(jit(draw, strict=True)(key, i), jax.jit(draw)(key, i)):
            np.testing.assert_allclose(a, b, 1e-12, strict=True)


def test_bad_input():
    with pytest.raises(TypeError, match="expected a function"):
        jit(3)
    with pytest.raises(ValueError, match="no argument 'y'"):
        jit(lambda x: x, varying_axes={"y": 0})
    with pytest.raises(TypeError, match="not str; name any other in static_argnums"):
        jit(lambda x: x)("text")
    with pytest.raises(ValueError, match="must be hashable"):
        jit(lambda x: 1, static_argnums=0)([])


def test_import_sharding_and_versions():
    script = """
import sys, steppe, numpy as np
assert "jax" not in sys.modules
import jax, steppe.jax
f = steppe.jax.jit(lambda x: -x)
mesh = jax.sharding.Mesh(np.array(jax.devices()), "i")
x = jax.device_put(np.ones(4), jax.NamedSharding(mesh, jax.P("i")))
assert f(np.ones(4)).tolist() == f(x).tolist() and len(f(x).devices()) == 2
assert f.stats.fallbacks == 2 and "sharded" in f.stats.findings[0].reason
second = f(jax.device_put(np.ones(4), jax.devices()[1]))
assert second.device == jax.devices()[1] and second.committed and not f(np.ones(4)).committed
assert f.stats.fallbacks == 2

for name in [name for name in sys.modules if name.startswith("steppe.jax")]:
    del sys.modules[name]
jax.__version_info__ = (0, 4, 0)
from steppe.jax import jit
f = jit(lambda x: -x)
assert f(1.0) == -1 and "is not supported; install" in f.stats.findings[0].reason
"""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
