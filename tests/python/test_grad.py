import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steppe as sp
from steppe import nn, optim

X = np.array([0.5, -1.0, 2.0], np.float32)


@dataclass(eq=False)
class Residual:
    value: object


class TestGrad:
    def test_nested(self, run):
        third = run(sp.grad(sp.grad(sp.grad(lambda x: x**4))))(2.0)
        assert (float(third), third.dtype) == (48, sp.float32)

    def test_trees_and_argnums(self, run):
        @dataclass
        class Params:
            w: object
            more: dict

        def loss(p, label, x, *, scale):
            assert label == "text"
            return scale * (p.w * x).sum() + p.more["b"] ** 2

        params = Params(sp.asarray(X), {"unused": sp.ones(2), "b": 3.0, "none": None})
        of_params, of_x = run(sp.grad(loss, (0, -1)))(params, "text", 2 * X, scale=2.0)
        assert_allclose(of_params.w, 4 * X)
        assert list(of_params.more) == ["unused", "b", "none"]
        assert (float(of_params.more["b"]), of_params.more["unused"].tolist()) == (6, [0, 0])
        assert_allclose(of_x, 2 * X)

    def test_aux(self, run):
        def loss(x):
            return (x**2).sum(), {"twice": 2 * x, "name": "mine", "rows": x.shape[0]}

        (value, aux), grad = run(sp.value_and_grad(loss, has_aux=True))(X)
        assert (float(value), aux["name"], aux["rows"]) == (5.25, "mine", 3)
        assert_array_equal(aux["twice"], grad)
        assert_array_equal(run(sp.grad(loss, has_aux=True))(X)[1]["twice"], 2 * X)

    def test_python_control_flow(self):
        g = sp.grad(lambda x: x**2 if x > 0 else -3 * x)
        assert (float(g(2.0)), float(g(-2.0))) == (4, -3)

    def test_variables(self, run):
        v = sp.Variable(X)
        grads = run(sp.grad(lambda d: (d["v"] * d["again"] * d["x"]).sum()))(
            {"v": v, "again": v, "x": sp.ones(3)}
        )
        assert_allclose(grads["v"], 2 * X)
        assert_allclose(grads["again"], 2 * X)
        assert_allclose(grads["x"], X**2)

    def test_modules(self, run):
        net = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1))
        net[1].bias.requires_grad = False
        grads = run(sp.grad(lambda net, x: net(x).sum()))(net, X)
        closed = run(sp.grad(lambda x: net(x).sum(), wrt=net))(X)
        assert list(grads) == list(closed) == ["0.weight", "0.bias", "1.weight"]
        for found in grads, closed:
            assert_allclose(found["0.weight"], np.outer(net[1].weight[0], X), rtol=1e-6)
            assert found.variables["0.bias"] is net[0].bias

    def test_gradients_keep_their_variables_for_the_optimizer(self, run):
        first, second = nn.Linear(3, 1), nn.Linear(3, 1)
        optimizer = optim.SGD([*first.parameters(), *second.parameters()], lr=1.0)
        before = float(first.bias[0]), float(second.bias[0])
        gradient = run(sp.grad(lambda: second(X).sum(), wrt=second))
        update = run(lambda grads: optimizer.update(grads))
        for _ in range(2):
            update(sp.tree.map(lambda g: 3 * g, gradient()))
        assert_allclose([first.bias[0], second.bias[0]], [before[0], before[1] - 6], rtol=1e-6)
        assert run is not sp.jit or update.stats.compiles == 1

    def test_freezing_a_parameter_is_seen(self):
        net = nn.Linear(3, 1)
        f = sp.jit(sp.grad(lambda: net(X).sum(), wrt=net))
        assert list(f()) == ["weight", "bias"]
        net.weight.requires_grad = False
        assert list(f()) == ["bias"]

    def test_other_arguments_pass_through(self):
        options, labels = {"log": []}, sp.arange(3)

        def loss(x, given, y, z):
            assert given is options
            assert y is labels
            return (x * z.at[0].set(0.0)).sum()

        assert sp.grad(loss)(X, options, labels, np.ones(3)).tolist() == [0, 1, 1]

    def test_a_numpy_argument_is_borrowed_and_not_kept(self):
        big = np.ones(1000, np.float32)

        def loss(x, data):
            big[0] = 5
            return x * data.sum(), data

        grad, aux = sp.grad(loss, has_aux=True)(1.0, big)
        big[1] = 7
        assert (float(grad), float(aux[1])) == (1004, 1)

    def test_stop_gradient(self, run):
        def loss(x):
            held = sp.stop_gradient({"x": [x], "name": "mine"})
            return (held["x"][0] * x).sum()

        assert_allclose(run(sp.grad(loss))(X), X)

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda: sp.grad(lambda x: x)(X), r"floating scalar, not float32 of shape \(3,\)"),
            (lambda: sp.grad(lambda x: (x, x))(1.0), "not tuple.*has_aux"),
            (lambda: sp.grad(lambda x: x, has_aux=True)(1.0), r"returns \(loss, aux\), not Array"),
            (lambda: sp.grad(lambda x: x)(1), "not int; convert it"),
            (lambda: sp.grad(lambda d: 0.0)({"n": np.arange(2)}), r"int64 at \['n'\]"),
            (lambda: sp.grad(lambda x: x, 1)(1.0), "no argument 1"),
            (lambda: sp.grad(lambda: 0.0, wrt=sp.ones(2))(), "wrt takes modules and variables"),
            (lambda: sp.grad(3), "expected a function"),
        ],
    )
    def test_errors(self, call, message):
        with pytest.raises(TypeError, match=message):
            call()


class TestVjp:
    @staticmethod
    def function(x, scale):
        return {"y": sp.sin(x) * scale, "mean": x.mean(), "name": "mine"}

    def test_trees_and_repeated_use(self):
        output, pullback = sp.vjp(self.function, X, 2.0)
        assert output["name"] == "mine"
        for k in 1, 2:
            of_x, of_scale = pullback({"y": k * np.ones(3), "mean": 3.0, "name": None})
            assert_allclose(of_x, 2 * k * np.cos(X) + 1, rtol=1e-6)
            assert_allclose(of_scale, k * np.sin(X).sum(), rtol=1e-5)

    def test_aux_and_modules(self):
        net = nn.Linear(3, 1)
        _, pullback, aux = sp.vjp(lambda net: (net(X), [net(X) * 2]), net, has_aux=True)
        assert_allclose(aux[0], 2 * net(X))
        assert_allclose(pullback(sp.ones(1))[0]["weight"], [X])

    def test_forward_and_backward_each_compile_once(self):
        forward = sp.jit(lambda x: sp.vjp(self.function, x, 2.0))
        backward = sp.jit(lambda pullback, ct: pullback({"y": ct, "mean": 1.0, "name": None}))
        inputs = [np.linspace(0, 1, n, dtype=np.float32) for n in (3, 1, 7)]
        pullbacks = [forward(x)[1] for x in inputs]
        for x, pullback in zip(inputs, pullbacks):
            assert_allclose(backward(pullback, x)[0], 2 * x * np.cos(x) + 1 / len(x), rtol=1e-5)
        assert forward.stats.compiles == backward.stats.compiles == 1

    def test_residuals_outlive_borrowed_memory(self, run):
        x = X.copy()
        _, pullback = run(lambda x: sp.vjp(lambda x: x * x, x))(x)
        x[:] = 0
        assert_allclose(pullback(sp.ones(3))[0], 2 * X)

    def test_an_eager_pullback_can_be_compiled(self):
        _, pullback = sp.vjp(sp.sin, X)
        assert_allclose(sp.jit(lambda p: p(sp.ones(3)))(pullback)[0], np.cos(X), rtol=1e-6)
        assert_allclose(sp.jit(pullback)(sp.ones(3))[0], np.cos(X), rtol=1e-6)

    def test_wrong_cotangents(self):
        _, pullback = sp.vjp(lambda x: (x, x), X)
        for cotangent, message in (X, "tree like"), ((X,), "differ"), ((X, X[:2]), "shape"):
            with pytest.raises(ValueError, match=message):
                pullback(cotangent)


class TestCustomVjp:
    @staticmethod
    def clipped():
        def identity(limit, x, unused=1.0):
            return x["value"]

        f = sp.custom_vjp(identity, nondiff_argnums=(0,))
        f.defvjp(
            lambda limit, x, unused: (x["value"], None),
            lambda limit, _, g: ({"value": sp.clip(g, -limit, limit)}, None),
        )
        return f

    def test_rule_is_used(self, run):
        f = self.clipped()
        assert_array_equal(run(lambda x: f(1.0, {"value": x}))(X), X)
        gradient = sp.grad(lambda x, y: (f(0.75, x={"value": x}, unused=y) * X).sum(), (0, 1))
        assert [g.tolist() for g in run(gradient)(X, 1.0)] == [[0.5, -0.75, 0.75], 0]

    def test_nests_with_grad_and_vmap(self, run):
        @sp.custom_vjp
        def f(x):
            return sp.sin(x)

        f.defvjp(lambda x: (f(x), x), lambda x, g: (g * x**2,))
        assert float(run(sp.grad(sp.grad(f)))(3.0)) == 6
        assert_allclose(run(sp.vmap(sp.grad(f)))(X), X**2)
        assert_allclose(run(sp.grad(lambda x: sp.vmap(f)(x).sum()))(X), X**2)

    def test_residuals_go_with_their_pullback(self):
        kept = weakref.WeakSet()

        def forward(x):
            residual = Residual(sp.cos(x))
            kept.add(residual)
            return sp.sin(x), residual

        f = sp.custom_vjp(sp.sin)
        f.defvjp(forward, lambda residual, g: (residual.value * g,))
        _, pullback = sp.vjp(f, X)
        assert_allclose(pullback(sp.ones(3))[0], np.cos(X), rtol=1e-6)
        del pullback
        assert not kept

    def test_errors(self):
        f = sp.custom_vjp(lambda x: x)
        with pytest.raises(TypeError, match="call defvjp"):
            f(1.0)
        f.defvjp(lambda x: (x, None), lambda _, g: g)
        with pytest.raises(TypeError, match="bwd must return a tuple of 1"):
            sp.grad(f)(1.0)
        f.defvjp(lambda x: x, lambda _, g: (g,))
        with pytest.raises(TypeError, match=r"fwd returns \(output, residuals\)"):
            sp.grad(f)(1.0)
