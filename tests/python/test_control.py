"""`scan`, `cond` and `while_loop`, against the Python loops and branches that they stand for."""

import itertools
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from control_programs import (
    DIFFERENTIABLE,
    PROGRAMS,
    PYTHON,
    SIZES,
    arguments,
    gradient,
    last_state_only,
    total,
)
from numpy.testing import assert_allclose, assert_array_equal

import steppe as sp
from steppe import nn, optim, tree


def close(actual, expected):
    assert tree.structure(actual) == tree.structure(expected)
    for a, b in zip(tree.leaves(actual), tree.leaves(expected)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a, b, rtol=1e-9, atol=1e-11)


@pytest.fixture
def three_threads():
    sp.set_num_threads(3)
    yield
    sp.set_num_threads(0)


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_with_one_compile(program):
    compiled = sp.jit(lambda *args: program(sp, *args))
    for sizes in SIZES:
        args = arguments(*sizes)
        expected = program(PYTHON, *args)
        close(program(sp, *args), expected)
        close(compiled(*args), expected)
        close(args, arguments(*sizes))
    assert compiled.stats.compiles == 1, compiled.stats.reasons


@pytest.mark.parametrize("program", DIFFERENTIABLE)
def test_gradients_with_one_compile(program):
    compiled = sp.jit(gradient(program, sp))
    for sizes in SIZES:
        args = arguments(*sizes)
        expected = gradient(program, PYTHON)(*args)
        close(gradient(program, sp)(*args), expected)
        close(compiled(*args), expected)
    assert compiled.stats.compiles == 1, compiled.stats.reasons


@pytest.mark.parametrize("program", DIFFERENTIABLE)
def test_gradient_of_each_argument_alone(program):
    for argnum in range(3):
        expected = gradient(program, PYTHON, argnum)(*arguments())
        close(sp.jit(gradient(program, sp, argnum))(*arguments()), expected)


@pytest.mark.parametrize("program", DIFFERENTIABLE)
def test_second_derivatives(program, run):
    def second(flow):
        return sp.grad(lambda *args: total(gradient(program, flow)(*args)), (0, 1, 2))

    close(run(second(sp))(*arguments(3)), second(PYTHON)(*arguments(3)))


def examples(axes, count=3):
    """Arguments for each example, and the same stacked along `axes`."""
    each = [
        tuple(arguments(seed=0 if axis is None else i)[at] for at, axis in enumerate(axes))
        for i in range(count)
    ]
    columns = zip(axes, zip(*each))
    return each, [xs[0] if axis is None else sp.stack(xs, axis) for axis, xs in columns]


def stacked(results):
    return tree.map(lambda *xs: sp.stack(xs), *results)


@pytest.mark.parametrize("program", PROGRAMS)
def test_vmap_of_each_subset(program, run):
    for axes in itertools.product([0, None], [1, None], [2, None]):
        if axes != (None, None, None):
            each, together = examples(axes)
            mapped = run(sp.vmap(lambda *args: program(sp, *args), axes))
            close(mapped(*together), stacked(program(PYTHON, *args) for args in each))


@pytest.mark.parametrize("program", DIFFERENTIABLE)
def test_vmap_and_grad_in_both_orders(program, run):
    axes = (0, 0, None)
    each, together = examples(axes)
    by_h, by_xs, by_w = stacked(gradient(program, PYTHON)(*args) for args in each)
    close(run(sp.vmap(gradient(program, sp), axes))(*together), (by_h, by_xs, by_w))
    mapped = sp.vmap(lambda *args: program(sp, *args), axes)
    outside = sp.grad(lambda *args: total(mapped(*args)), (0, 1, 2))
    close(run(outside)(*together), (by_h, by_xs, by_w.sum(0)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_batches_that_are_split_across_threads(program, three_threads):
    def results(flow, *args):
        has_gradient = program in DIFFERENTIABLE
        return program(flow, *args), gradient(program, flow)(*args) if has_gradient else None

    compiled = sp.jit(lambda *args: results(sp, *args))
    for rows in 301, 640:
        args = arguments(5, rows, 24)
        close(compiled(*args), results(PYTHON, *args))


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("option", ["check", "check_finite"])
def test_checks_pass(program, option):
    checked = sp.jit(lambda *args: program(sp, *args), **{option: True})
    close(checked(*arguments()), program(PYTHON, *arguments()))


def test_check_finite_looks_inside_a_body():
    def body(_, x):
        return None, sp.where(x > 0, sp.sqrt(x), 0)

    f = sp.jit(lambda xs: sp.scan(body, None, xs)[1], check_finite=True)
    assert f(sp.asarray([4.0, 9.0])).tolist() == [2, 3]
    line = body.__code__.co_firstlineno + 1
    with pytest.raises(sp.NonFiniteError, match=f"sqrt at .*test_control.py:{line} made a NaN"):
        f(sp.asarray([4.0, -1.0]))


def test_pullback_compiles_apart():
    def function(flow):
        return lambda *args: last_state_only(flow, *args)

    args = arguments()
    _, pullback = sp.jit(lambda *args: sp.vjp(function(sp), *args))(*args)
    expected = sp.vjp(function(PYTHON), *args)[1](args[0])
    close(sp.jit(lambda pullback, g: pullback(g))(pullback, args[0]), expected)


def test_gradients_of_half_types_add_up_in_float32(run):
    def loss(w, ids):
        ys = sp.scan(lambda _, i: (None, w * (i + 1) + w[i]), None, ids)[1]
        return ys.astype(sp.float32).sum()

    grads = run(sp.grad(loss))(sp.ones(2, sp.bfloat16), sp.zeros(1024, sp.int32))
    assert (grads.dtype, grads.tolist()) == (sp.bfloat16, [3072, 1024])


def test_an_example_that_has_finished_does_not_run_off_the_end(run):
    def tail_sum(i, x):
        return sp.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + x[s[0]]), (i, 0))[1]

    f = run(sp.vmap(tail_sum, (0, None)))
    assert f(sp.arange(3), sp.asarray([1, 10, 100])).tolist() == [111, 110, 100]


def test_the_gradient_of_a_filled_buffer_is_updated_in_place():
    def loss(control, x):
        def fill(rows, i):
            return rows.at[i].set(sp.tanh(rows[i - 1] + x[i])), None

        return control.scan(fill, sp.zeros_like(x), sp.arange(x.shape[0]))[0].sum()

    x = sp.asarray(np.linspace(-1, 1, 15).reshape(5, 3))
    gradient = sp.jit(sp.grad(lambda x: loss(sp, x)))
    close(gradient(x), sp.grad(lambda x: loss(PYTHON, x))(x))
    # Arithmetic on the whole buffer at each step would make the loop quadratic.
    backward = gradient.graph(x).rpartition("body")[2].partition("return")[0]
    assert not [line for line in backward.splitlines() if "= add" in line and "[s0, s1]" in line]
    assert "[s0, s1]" in backward


def test_a_long_loop_stays_rolled():
    calls = []

    def body(x, _):
        calls.append(None)
        return x + 1, None

    assert sp.scan(body, sp.zeros((), sp.int32), length=100_000)[0].item() == 100_000
    assert len(calls) == 1


class TestNumbers:
    @pytest.mark.parametrize("dtype", [sp.float16, sp.bfloat16, sp.float32, sp.float64, sp.uint8])
    def test_a_number_takes_the_type_that_the_body_gives(self, run, dtype):
        f = run(lambda xs: sp.scan(lambda total, x: (total + x, total), 0, xs))
        last, before = f(sp.arange(4).astype(dtype))
        assert (last.dtype, before.dtype) == (dtype, dtype)
        assert (last.item(), before.tolist()) == (6, [0, 0, 1, 3])

    def test_a_type_spreads_along_the_carry(self, run):
        f = run(lambda xs: sp.scan(lambda s, x: ((s[1], s[2], s[2] + x), None), (0, 0, 0), xs)[0])
        close(f(sp.ones(3, sp.float64)), tuple(sp.asarray([1, 2, 3], sp.float64)))

    def test_numbers_as_results(self, run):
        f = run(lambda x: sp.scan(lambda *_: (1.5, (2, 0.5, True)), x, length=2))
        last, ys = f(sp.zeros((), sp.float16))
        assert (last.dtype, last.item()) == (sp.float16, 1.5)
        assert [y.tolist() for y in ys] == [[2, 2], [0.5, 0.5], [True, True]]
        assert [y.dtype for y in ys] == [sp.int64, sp.float32, sp.bool]

    def test_a_number_in_one_branch(self, run):
        f = run(lambda x: sp.cond(x > 0, lambda: x, lambda: 0))
        for given, expected in (2, 2), (-2, 0):
            close(f(sp.asarray(given, sp.float16)), sp.asarray(expected, sp.float16))

    def test_number_arguments_cost_no_compile(self):
        @sp.jit
        def power(base, n):
            by_scan = sp.scan(lambda p, _: (p * base, None), 1.0, length=n)[0]
            by_while = sp.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * base), (0, 1))
            return by_scan, by_while[1]

        for base, n in (2.0, 3), (3.0, 0), (0.5, 1):
            assert [x.item() for x in power(base, n)] == [base**n] * 2
        assert power.stats.compiles == 1

    def test_numpy_arguments_are_copied_out(self):
        start, xs = np.zeros(2), np.ones((3, 2))
        last, ys = sp.scan(lambda c, x: (c, x), start, xs)
        chosen = sp.cond(np.True_, lambda x: x, lambda x: x.at[0].set(1), start)
        start[:] = xs[:] = 7
        assert (last.tolist(), ys.tolist(), chosen.tolist()) == ([0, 0], [[1, 1]] * 3, [0, 0])


class TestState:
    def test_a_variable_written_in_a_body_is_carried(self, run):
        total, scale = sp.Variable(sp.zeros(())), sp.Variable(sp.ones(()))

        def body(_, x):
            total.assign(total + scale * x)
            return None, total.value

        f = run(lambda xs: (sp.scan(body, None, xs)[1], total + 0))
        assert tree.map(sp.Array.tolist, f(sp.arange(3.0))) == ([0, 1, 3], 3)
        scale.assign(sp.full((), 2.0))
        assert tree.map(sp.Array.tolist, f(sp.ones(2))) == ([5, 7], 7)
        assert (f(sp.ones(0))[1].item(), total.item()) == (7, 7)

    def test_only_the_chosen_branch_writes(self, run):
        ups, downs = sp.Variable(sp.zeros(())), sp.Variable(sp.zeros(()))
        f = run(lambda p: sp.cond(p, lambda v: v.assign(v + 1), lambda _: downs.assign(9.0), ups))
        f(sp.asarray(True))
        assert (ups.item(), downs.item()) == (1, 0)
        f(sp.asarray(False))
        assert (ups.item(), downs.item()) == (1, 9)

    def test_a_condition_sees_what_the_body_wrote(self, run):
        count = sp.Variable(sp.zeros(()))
        run(lambda: sp.while_loop(lambda _: count < 5, lambda _: count.assign(count + 2), None))()
        assert count.item() == 6

    def test_gradient_of_a_module_used_in_a_body(self, run):
        layer = nn.Linear(3, 3, dtype=sp.float64)

        def grads(flow):
            def loss(h, xs):
                return total(flow.scan(lambda h, x: (sp.tanh(layer(h) + x), h), h, xs))

            return sp.grad(loss, wrt=layer)

        close(run(grads(sp))(*arguments()[:2]), grads(PYTHON)(*arguments()[:2]))

    def test_training_steps_as_a_loop(self, run):
        def train(flow, run):
            sp.random.seed(0)
            layer = nn.Linear(3, 3, dtype=sp.float64)
            optimizer = optim.Adam(layer.parameters(), lr=0.1)

            def body(_, x):
                return None, optimizer.minimize(lambda: ((layer(x) - x) ** 2).mean())

            return run(lambda xs: flow.scan(body, None, xs))(arguments()[1]), layer.state_dict()

        close(train(sp, run), train(PYTHON, lambda function: function))

    def test_a_loop_that_fails_changes_no_variable(self, run):
        count = sp.Variable(sp.zeros(()))
        table = sp.arange(3.0)
        f = run(lambda ids: sp.scan(lambda _, i: (count.assign(count + table[i]), None), None, ids))
        with pytest.raises(IndexError, match="7"):
            f(sp.asarray([1, 2, 7]))
        assert count.item() == 0

    def test_what_does_not_run_cannot_fail(self, run):
        table = sp.arange(3.0)

        def lookups(i, steps):
            return (
                sp.cond(i < 3, lambda: table[i], lambda: -1.0),
                sp.scan(lambda c, _: (c + table[i], None), 0.0, steps)[0],
                sp.while_loop(lambda c: c < 3 - i, lambda c: c + 1 + table[i], 0.0),
            )

        assert [x.item() for x in run(lookups)(sp.asarray(5), sp.ones(0))] == [-1, 0, 0]

    def test_the_other_branch_does_not_spoil_a_gradient(self, run):
        def f(x):
            return sp.cond(x > 0, sp.sqrt, lambda x: 3 * x, x)

        xs = sp.asarray([4.0, -4.0])
        assert [run(sp.grad(f))(x).item() for x in xs] == [0.25, 3]
        assert run(sp.vmap(sp.grad(f)))(xs).tolist() == [0.25, 3]
        assert run(sp.grad(lambda xs: sp.vmap(f)(xs).sum()))(xs).tolist() == [0.25, 3]

    def test_prints_come_in_order(self, run, capsys):
        def body(total, x):
            sp.debug.print("at {}", x)
            sp.cond(x == 1, lambda: sp.debug.print("one"), lambda: None)
            return total + x, None

        def f(xs):
            sp.debug.print("start")
            sp.scan(body, 0, xs, reverse=True)
            sp.while_loop(lambda i: i < 2, lambda i: sp.debug.print("pass {}", i) or i + 1, 0)

        run(f)(sp.arange(3))
        lines = "start, at 2, at 1, one, at 0, pass 0, pass 1".split(", ")
        assert capsys.readouterr().out.splitlines() == lines

    def test_a_gradient_prints_each_step_once(self, run, capsys):
        def body(product, x):
            sp.debug.print("{:.0f}", x)
            return product * x, None

        assert run(sp.grad(lambda xs: sp.scan(body, 1.0, xs)[0]))(sp.arange(2.0, 4)).tolist() == [
            3,
            2,
        ]
        assert capsys.readouterr().out.split() == ["2", "3"]


class TestDraws:
    @staticmethod
    def draws(rows):
        def draw():
            return sp.random.normal(size=rows.shape, dtype=sp.float64)

        def body(_, __):
            return None, (draw(), sp.scan(lambda *_: (None, draw()), None, length=2)[1])

        def fill(state):
            return state[0] + 1, state[1].at[state[0]].set(draw())

        looped = sp.scan(body, None, length=3)[1]
        chosen = sp.cond(rows.sum() > 0, draw, draw)
        filled = sp.while_loop(lambda s: s[0] < 2, fill, (0, sp.stack([rows, rows])))[1]
        return sp.concatenate([x.ravel() for x in (*looped, chosen, filled, draw())])

    def test_no_draw_repeats(self, run):
        f, rows = run(self.draws), sp.ones((2, 4), sp.float64)
        values = np.concatenate([f(rows), f(rows), run(sp.vmap(self.draws))(rows).ravel()])
        assert len(np.unique(values)) == len(values)

    def test_examples_that_draw_unequally_often(self, run):
        def last_of(count):
            return sp.while_loop(
                lambda s: s[0] < count, lambda s: (s[0] + 1, sp.random.normal()), (0, 0.0)
            )[1]

        f = run(sp.vmap(last_of))
        values = [f(sp.asarray(n, sp.int32)) for n in ([3, 1], [], [2, 1], [1, 2])]
        assert len(set(sp.concatenate(values).tolist())) == 6

    def test_draws_are_the_same_compiled_and_on_threads(self, three_threads):
        rows = sp.ones((400, 16), sp.float64)
        sp.random.seed(1)
        compiled = sp.jit(self.draws)(rows)
        sp.set_num_threads(1)
        sp.random.seed(1)
        assert_array_equal(self.draws(rows), compiled)

    def test_the_gradient_uses_the_same_masks(self, run, three_threads):
        drop = nn.Dropout(0.5)

        def loss(xs):
            ys = sp.scan(lambda _, x: (None, drop(x)), None, xs)[1]
            return ys.sum(), ys

        grads, ys = run(sp.grad(loss, has_aux=True))(sp.ones((4, 320, 16)))
        assert_array_equal(grads, ys)
        assert 0.95 < ys.mean().item() < 1.05


def test_ctrl_c_stops_an_endless_loop():
    script = """
        import os, signal, threading
        import steppe as sp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        passes = sp.Variable(sp.zeros(()))
        def endless(x):
            return sp.while_loop(lambda x: x > 0, lambda x: passes.assign(passes + 1) or x, x)
        def long(x):
            return sp.scan(lambda x, _: (sp.sin(x), None), sp.full((512, 64), x), length=2**40)[0]
        for f in endless, sp.jit(endless), sp.jit(long):
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                f(sp.ones(()))
            except KeyboardInterrupt:
                print(passes.item())
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.stdout.split(), done.stderr) == (["0.0"] * 3, "")


def carrying(start, change):
    return sp.scan(lambda carry, _: (change(carry), None), start, length=2)


def over(xs, **options):
    return sp.scan(lambda carry, x: (carry, x), None, xs, **options)


def leak(x):
    kept = []
    carrying(x, lambda carry: kept.append(carry) or carry)
    return kept[0] + 1


def gradient_of_while(x):
    return sp.grad(lambda x: sp.while_loop(lambda x: x.sum() < 9, lambda x: 2 * x, x).sum())(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: carrying({"a": (x, x)}, lambda c: {"a": (x, c["a"][1][1:])}),
            ValueError,
            r"shape: carry\['a'\]\[1\] is float32 of shape \(3,\) before .* \(2,\) after",
        ),
        (lambda x: carrying(0.0, lambda c: c + x), ValueError, r"carry is a float .*\(3,\)"),
        (
            lambda x: carrying([x.astype(sp.int32)], lambda c: [c[0] / 2]),
            TypeError,
            r"type: carry\[0\] is int32 .* float32",
        ),
        (lambda x: carrying(0.5, lambda c: x.argmax()), TypeError, "carry is a float .* int64"),
        (lambda x: carrying(x.argmax(), lambda c: 0.5), TypeError, "carry is int64 .* a float"),
        (lambda x: carrying(300, lambda c: c + x[0].astype(sp.uint8)), ValueError, "300 does not"),
        (lambda x: carrying((x, x), list), TypeError, r"structure: .*\(\*, \*\).*\[\*, \*\]"),
        (lambda x: carrying({"h": None}, lambda c: {"h": x}), TypeError, r"carry\['h'\] .* after"),
        (lambda x: carrying((x, "mode"), tuple), TypeError, r"carry\[1\] is str"),
        (lambda x: carrying(x, lambda c: c if c[0] else -c), sp.TraceError, "cond"),
        (lambda x: carrying(x, lambda c: 1 / 0), ZeroDivisionError, "division"),
        (lambda x: sp.scan(lambda c, x: c, 0, x), TypeError, r"returns \(carry, y\)"),
        (lambda x: sp.scan(lambda c, x: (c, ["y"]), 0, x), TypeError, r"y\[0\] is str"),
        (lambda x: sp.scan(x, 0, x), TypeError, "body must be a function"),
        (lambda x: over({"a": x, "b": x[1:]}), ValueError, r"xs\['a'\] has 3 .* xs\['b'\] has 2"),
        (lambda x: over((x, x[:1])), ValueError, r"xs\[1\] has 1"),
        (lambda x: over((x, x[0])), ValueError, r"axis of steps, but xs\[1\]"),
        (lambda x: over([1, 2]), ValueError, r"xs\[0\] is an int.*asarray"),
        (lambda x: over(x, length=2), ValueError, "length is 2, but xs has 3"),
        (lambda x: over(None), ValueError, "length"),
        (lambda x: over(None, length=-1), ValueError, r"\[scan\].*-1"),
        (lambda x: over(None, length=1.5), TypeError, "int"),
        (lambda x: sp.cond(x > 0, lambda: x, lambda: x), TypeError, r"\[cond\].*\(3,\)"),
        (lambda x: sp.cond(x[0], lambda: x, lambda: x), TypeError, r"\[cond\].*float32"),
        (lambda x: sp.cond(True, x, x), TypeError, "true_fn must be a function"),
        (
            lambda x: sp.cond(x[0] > 0, lambda: [x], lambda: [x[1:]]),
            ValueError,
            r"result\[0\] is float32 of shape \(3,\) in true_fn .* \(2,\) in false_fn",
        ),
        (lambda x: sp.cond(x[0] > 0, lambda: x, lambda: x > 0), TypeError, "float32 .* bool"),
        (lambda x: sp.cond(x[0] > 0, lambda: x, lambda: None), TypeError, "structure"),
        (lambda x: sp.while_loop(lambda c: c > 0, abs, x), TypeError, r"\[while_loop\].*\(3,\)"),
        (lambda x: sp.while_loop(sp.sum, abs, x), TypeError, r"\[while_loop\].*float32"),
        (lambda x: sp.while_loop(lambda c: None, abs, x), TypeError, "cond_fn .* NoneType"),
        (
            lambda x: sp.while_loop(lambda c: False, lambda c: (c[0][1:],), (x,)),
            ValueError,
            r"\[while_loop\] .* shape: carry\[0\]",
        ),
        (gradient_of_while, TypeError, r"while_loop.*scan"),
        (leak, sp.TraceError, "leaked"),
    ],
)
def test_bad_input(run, call, error, message):
    with pytest.raises(error, match=message):
        run(call)(sp.ones(3))
    assert carrying(0, lambda c: c + 1)[0].item() == 2


def test_a_compiled_loop_checks_the_sizes_of_every_call():
    f = sp.jit(lambda h, a, b: sp.scan(lambda h, x: (h * x[0] * x[1], None), h, (a, b))[0])
    assert f(sp.ones(1), sp.ones((2, 1)), sp.ones(2)).tolist() == [1]
    with pytest.raises(ValueError, match="equally long"):
        f(sp.ones(1), sp.ones((2, 1)), sp.ones(3))
    with pytest.raises(ValueError, match="keep its shape"):
        f(sp.ones(1), sp.ones((2, 4)), sp.ones(2))


def test_a_while_loop_beside_a_gradient(run):
    def loss(x):
        return x * sp.while_loop(lambda p: p < sp.stop_gradient(x), lambda p: 2 * p, 1.0)

    assert run(sp.grad(loss))(sp.asarray(5.0)).item() == 8
