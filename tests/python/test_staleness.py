"""A compiled function gives eager's answer after a change to anything that it reads."""

import functools
import sys
import types
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steppe as sp
from steppe import nn

SCALE = 1.0
shape = 0
X = sp.ones(2)


def follows(function, change, values=(2.0, 3.0, 5.0)):
    """Makes each change in turn, checks the answer, and gives the compiled function."""
    compiled = sp.jit(function)
    answers = [compiled(X).tolist()]
    for value in values:
        change(value)
        answers.append(compiled(X).tolist())
        assert_allclose(answers[-1], function(X), rtol=1e-6)
        assert answers[-1] != answers[-2]
    return compiled


def arrays(*values):
    return [sp.full((2,), float(value)) for value in values]


def scaled(x):
    return [x * SCALE for _ in range(1)][0]  # noqa: RUF015


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0

    def helper(self, x):
        return scaled(x)

    def forward(self, x):
        return self.helper(x) * self.scale


class Derived(Base):
    def forward(self, x):
        return super().forward(x) + 1


class Operators:
    def __rmul__(self, x):
        return scaled(x)

    @property
    def scale(self):
        return SCALE

    @staticmethod
    def static(x):
        return scaled(x)


class Constructed:
    def __init__(self):
        self.scale = SCALE


@sp.custom_vjp
def custom(x):
    return scaled(x)


custom.defvjp(lambda x: (scaled(x), None), lambda _, g: (g,))
operators = Operators()
inner_jit = sp.jit(scaled)
table = {"f": [scaled]}


class TestScalars:
    def test_closure_variable(self):
        scale = 1.0

        def change(value):
            nonlocal scale
            scale = value

        f = follows(lambda x: x * scale, change, [2.0, 3.0, 1.0, float("2")])
        assert f.stats.compiles == 3
        assert f.stats.reasons[1] == "closure variable 'scale' changed from 1.0 to 2.0"

    @pytest.mark.parametrize(
        "function",
        [
            scaled,
            lambda x: inner_jit(x),
            lambda x: table["f"][0](x),
            lambda x, g=scaled: g(x),
            lambda x, *, g=scaled: g(x),
            functools.partial(lambda g, x: g(x), scaled),
            functools.singledispatch(scaled),
            Derived(),
            Derived().forward,
            nn.Sequential(sp.jit(Derived())),
            lambda x: operators.__rmul__(x),
            lambda x: x * operators.scale,
            lambda x: Operators.static(x),
            lambda x: x * Constructed().scale,
            sp.grad(lambda x: scaled(x).sum()),
            sp.vmap(scaled),
            custom,
        ],
    )
    def test_global_by_any_route(self, function, monkeypatch):
        f = follows(function, lambda value: monkeypatch.setitem(globals(), "SCALE", value))
        assert f.stats.reasons[1] == "global 'SCALE' changed from 1.0 to 2.0"

    def test_module_field(self):
        net = Derived()
        f = follows(net, lambda value: setattr(net, "scale", value))
        assert f.stats.reasons[1] == "attribute 'Derived.scale' changed from 1.0 to 2.0"

    def test_replaced_layer(self):
        net = nn.Sequential(nn.Linear(2, 2))
        follows(lambda x: net(x), lambda _: net.__setitem__(0, nn.Linear(2, 2)))
        follows(lambda x: net(x), lambda _: net.append(nn.Linear(2, 2)))

    @pytest.mark.parametrize("kind", ["namespace", "slots", "class", "shadow", "module", "record"])
    def test_attributes_that_the_code_names(self, kind):
        class Plain:
            rate = 1.0

        class Slotted:
            __slots__ = ("rate", "step")

        @dataclass
        class Record:
            rate: float = 1.0
            step: int = 0

        config = {
            "namespace": types.SimpleNamespace(),
            "slots": Slotted(),
            "class": Plain,
            "shadow": Plain(),
            "module": types.ModuleType("settings"),
            "record": Record(),
        }[kind]
        if kind != "shadow":
            config.rate = 1.0
        f = follows(lambda x: x * config.rate, lambda value: setattr(config, "rate", value))
        assert f.stats.reasons[2] == "closure variable 'config.rate' changed from 2.0 to 3.0"
        config.step = 7
        f(X)
        assert f.stats.compiles == 4

    def test_fields_read_only_as_a_tree(self):
        @dataclass
        class Record:
            rate: float

        record = Record(1.0)
        follows(lambda x: x * sp.tree.leaves(record)[0], lambda v: setattr(record, "rate", v))

    def test_attributes_by_string(self):
        config, name = types.SimpleNamespace(other=1.0), "other"
        follows(lambda x: x * getattr(config, "rate", 1), lambda v: setattr(config, "rate", v))
        follows(lambda x: x * getattr(config, name), lambda v: setattr(config, name, v))
        follows(lambda x: x * sum(vars(config).values()), lambda v: setattr(config, name, v))

    def test_attributes_of_an_argument(self):
        config = types.SimpleNamespace(rate=1.0)
        f = sp.jit(lambda x, config: x * config.rate)
        f(X, config)
        config.rate = 2.0
        assert f(X, config).tolist() == [2, 2]
        assert f.stats.reasons[1] == "argument 'config.rate' changed from 1.0 to 2.0"

    def test_a_module_imported_in_the_function(self, monkeypatch):
        module = types.ModuleType("user_settings")
        module.rate = 1.0
        monkeypatch.setitem(sys.modules, "user_settings", module)

        def function(x):
            from user_settings import rate

            return x * rate

        follows(function, lambda value: setattr(module, "rate", value))

    @pytest.mark.parametrize("make", [list, deque, lambda v: dict(enumerate(v))])
    @pytest.mark.parametrize("length", [3, 100])
    def test_items(self, make, length):
        rates, last = make([1.0] * length), length - 1
        follows(lambda x: x * rates[last], lambda value: rates.__setitem__(last, value))

    def test_growing_containers(self):
        items, names = [1.0], {1.0}
        follows(lambda x: x * sum(items), items.append)
        follows(lambda x: x * sum(names), names.add)

    def test_equal_values_of_other_types_and_nan(self):
        held = [0.0]
        f = sp.jit(lambda: repr(held[0]))
        for value in 0.0, -0.0, 0, False, float("nan"), float("nan"):
            held[0] = value
            assert f() == repr(value)
        assert f.stats.compiles == 5

    def test_what_is_not_read_does_not_compile_again(self, monkeypatch):
        state = {"rate": 2.0, "step": 0}
        f = sp.jit(lambda x: x * x.shape[0] * state["rate"])
        for step in range(3):
            monkeypatch.setitem(globals(), "shape", step)
            monkeypatch.setitem(globals(), "SCALE", step)
            state["step"] = step
            f(X)
        assert f.stats.compiles == 1

    def test_an_installed_function_is_the_users_when_it_is_the_one_compiled(self):
        namespace = {"__name__": "lib.model", "__file__": "/site-packages/lib/model.py", "k": 1.0}
        exec("def helper(x): return x * k\ndef f(x): return helper(x)", namespace)
        follows(namespace["f"], lambda value: namespace.update(k=value))

    def test_limits_are_announced(self):
        huge = [0.0] * 100_001
        with pytest.warns(RuntimeWarning, match="more than 100000 items"):
            follows(lambda x: x * len(huge), huge.append)


class TestArrays:
    def test_rebinding_does_not_compile_again(self):
        w = sp.ones(2)

        def change(value):
            nonlocal w
            w = value

        f = follows(lambda x: x * w, change, arrays(2, 3, 4))
        assert f.stats.compiles == 1
        change(sp.ones((3, 1)))
        assert f(X).shape == (3, 2)
        assert f.stats.reasons[1] == (
            "closure variable 'w' changed from a float32 array of shape (2,) to a float32 array "
            "of shape (3, 1)"
        )

    def test_inside_containers_that_are_rebound(self):
        Layer = namedtuple("Layer", "w")

        @dataclass
        class State:
            layers: list

        def build(value):
            return {"state": State([Layer(value)]), "b": (value + 1,)}

        def change(value):
            nonlocal params
            params = build(value)

        params = build(sp.ones(2))
        f = follows(lambda x: x * sum(sp.tree.leaves(params)), change, arrays(2, 3))
        assert f.stats.compiles == 1

    def test_module_attribute(self):
        net = Base()
        net.scale = sp.ones(2)
        assert follows(net, lambda w: setattr(net, "scale", w), arrays(2, 3)).stats.compiles == 1

    def test_slots_that_stop_aliasing(self):
        pair = arrays(1) * 2
        f = follows(
            lambda x: pair[0] + 10 * pair[1], lambda w: pair.__setitem__(1, w), arrays(2, 3)
        )
        assert f.stats.compiles == 2
        assert "'pair[1]' is no longer the same object as" in f.stats.reasons[1]

    def test_containers_that_stop_aliasing(self):
        both = [arrays(1)] * 2
        follows(lambda x: both[0][0] + both[1][0], lambda w: both.__setitem__(1, [w]), arrays(2, 3))

    def test_an_array_whose_value_is_read(self):
        held = arrays(1)
        f = follows(
            lambda x: x * held[0].tolist()[0], lambda w: held.__setitem__(0, w), arrays(2, 3)
        )
        assert f.stats.compiles == 3

    def test_an_array_that_is_returned_or_assigned(self):
        held, v = arrays(1), sp.Variable(sp.zeros(2))
        follows(lambda x: held[0], lambda w: held.__setitem__(0, w), arrays(2, 3))
        follows(
            lambda x: v.assign(held[0]) or v + 0, lambda w: held.__setitem__(0, w), arrays(4, 5)
        )

    @pytest.mark.parametrize(("size", "compiles"), [(4, 4), (100_000, 1)])
    def test_numpy_arrays_changed_in_place(self, size, compiles):
        w = np.ones(size, np.float32)
        assert follows(lambda x: (x[0] * w)[:2], w.fill).stats.compiles == compiles

    def test_strided_numpy_arrays(self):
        w = np.ones((2, 2), np.float32)[:, 0]
        f = follows(lambda x: x * w, w.fill)
        assert f.stats.reasons[1] == "the contents of closure variable 'w' changed"


class TestTables:
    @pytest.mark.parametrize("more", [{}, {"name": ["p", "q"]}])
    def test_a_data_frame(self, more):
        frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], **more})
        f = follows(lambda x: x * frame["a"], lambda v: frame.__setitem__("a", frame["a"] * v))
        f(X)
        assert f.stats.reasons[1:] == ["the contents of closure variable 'frame' changed"] * 3

    def test_a_series(self):
        series = pytest.importorskip("pandas").Series([1.0, 2.0])
        follows(lambda x: x * series.mean(), lambda v: series.__setitem__(0, v))

    def test_a_large_one_is_announced(self):
        series = pytest.importorskip("pandas").Series(np.ones(10_000))
        with pytest.warns(RuntimeWarning, match="a Series has more than 8192 elements"):
            sp.jit(lambda x: x * series.mean())(X)
