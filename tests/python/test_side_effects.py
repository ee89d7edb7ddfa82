"""What a traced function does to Python's state is kept right, or else refused."""

import random
import subprocess
import sys
import types
from collections import defaultdict, deque

import numpy as np
import pytest

import steppe as sp
from steppe import nn

X = sp.ones(2)


def count_from_nothing(state):
    try:
        state.count += 1
    except AttributeError:
        state.count = 1
    return state.count


class TestSideEffects:
    def test_a_log_does_not_compile_again(self):
        calls = []
        f = sp.jit(lambda x: calls.append(1) or x)
        for _ in range(3):
            f(X)
            calls.append("outside")
        assert calls.count(1) == 1

    @pytest.mark.parametrize("make", [list, deque])
    def test_logs_inside_other_things(self, make):
        class Net(nn.Module):
            def forward(self, x):
                self.calls.append(x)
                owner.log.append(1)
                logs["train"].append(1)
                return x

        net, owner, logs = Net(), types.SimpleNamespace(log=make()), {"train": make()}
        net.calls = make()
        f = sp.jit(net)
        f(X), f(X), f(X)
        assert f.stats.compiles == len(net.calls) == len(owner.log) == len(logs["train"]) == 1

    @pytest.mark.parametrize(
        "effect",
        [
            lambda s: setattr(s, "n", s.n + 1) or s.n,
            lambda s: s.counts.update(n=s.counts["n"] + 1) or s.counts["n"],
            lambda s: s.history.append(1) or len(s.history),
            lambda s: s.history.append(1) or len(s.same_history),
            lambda s: 2 if hasattr(s, "seen") else setattr(s, "seen", True) or 1,
            lambda s: 2 if "seen" in vars(s) else setattr(s, "seen", True) or 1,
            lambda s: setattr(s, "n", 1 - s.n) or s.n,
            count_from_nothing,
        ],
    )
    def test_state_that_the_function_changes_and_reads(self, effect):
        class State:
            n = 0

            def __init__(self):
                self.counts = defaultdict(int)
                self.history = self.same_history = []

        eager, state = State(), State()
        f = sp.jit(lambda x: x * effect(state))
        assert [float(f(X)[0]) for _ in range(5)] == [effect(eager) for _ in range(5)]

    def test_a_count_kept_on_the_function(self):
        def function(x):
            function.count = getattr(function, "count", 0) + 1
            return x * function.count

        f = sp.jit(function)
        assert [float(f(X)[0]) for _ in range(3)] == [1, 2, 3]

    def test_a_cache_that_the_trace_fills(self):
        cache = {}
        f = sp.jit(lambda x: x * cache.setdefault("rate", 2.0))
        f(X), f(X), f(X)
        assert f.stats.compiles == 2
        cache["rate"] = 3.0
        assert f(X).tolist() == [3, 3]

    def test_a_counter_that_the_function_advances_stays_right(self):
        step = 0

        @sp.jit
        def f(x):
            nonlocal step
            step += 1
            return x * step

        assert [float(f(X)[0]) for _ in range(3)] == [1, 2, 3]
        assert f.stats.reasons[2] == "closure variable 'step' changed from 1 to 2"

    @pytest.mark.parametrize(
        ("leak", "holder"),
        [
            (lambda s, x: s.table.update(w=s.table["w"] + x), r"s.table\['w'\]"),
            (lambda s, x: s.table.update(new=[x]), r"s.table\['new'\]\[0\]"),
            (lambda s, x: s.table.update({x.shape: 1}), r"s.table\["),
            (lambda s, x: setattr(s, "row", [w + x for w in s.row]), r"s.row\[0\]"),
            (lambda s, x: s.row.insert(0, x), r"s.row\[0\]"),
            (lambda s, x: setattr(s, "last", x) or s.last, "s.last"),
        ],
    )
    def test_a_traced_value_left_behind(self, leak, holder):
        state = types.SimpleNamespace(table={"w": X}, row=[X])
        before = repr(state)
        with pytest.raises(sp.TraceError, match=f"left a traced value in argument '{holder}"):
            sp.jit(lambda s, x: leak(s, x))(state, X)
        assert repr(state) == before

    def test_a_traced_value_left_in_a_closure(self):
        total = X

        def add(x):
            nonlocal total
            total = total + x

        with pytest.raises(sp.TraceError, match="in closure variable 'total'"):
            sp.jit(add)(X)
        assert total is X

    @pytest.mark.parametrize("name", ["scale", "brand_new"])
    def test_setting_a_module_attribute(self, name):
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = 1.0

            def forward(self, x):
                setattr(self, name, x + 1)
                return x

        net = Net()
        with pytest.raises(sp.TraceError, match=f"module attribute 'Net.{name}'"):
            sp.jit(net)(X)
        assert vars(net) == {"training": True, "scale": 1.0}

    def test_a_mode_that_is_changed_back(self):
        net = nn.Dropout(0.5)

        @sp.jit
        def evaluate(x):
            y = net.eval()(x)
            net.train()
            return y

        assert evaluate(X).tolist() == evaluate(X).tolist() == [1, 1]
        assert evaluate.stats.compiles == 1

    @pytest.mark.parametrize(
        ("draw", "name"),
        [
            (lambda: random.random(), "Python's global"),
            (lambda: np.random.rand(), "NumPy's global"),
        ],
    )
    def test_global_generators(self, draw, name):
        with pytest.raises(sp.TraceError, match=f"advanced {name} generator"):
            sp.jit(lambda x: x * draw())(X)

    @pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
    def test_generator_objects(self, make):
        rng = make(0)
        draw = rng.random
        sp.jit(lambda x: x if rng else -x)(X)
        with pytest.raises(sp.TraceError, match="generator in closure variable 'rng'"):
            sp.jit(lambda x: x * rng.random())(X)
        with pytest.raises(sp.TraceError, match="generator in"):
            sp.jit(lambda x: x * draw())(X)

    def test_numpy_random_first_imported_by_the_trace(self):
        script = """if True:
            import numpy as np, steppe as sp, sys
            loaded = "numpy.random" in sys.modules
            sp.jit(lambda x: x * np.pi)(1.0)
            assert ("numpy.random" in sys.modules) == loaded
            sp.jit(lambda x: x * np.random.rand())(1.0)
        """
        run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert "advanced NumPy's global generator" in run.stderr
