"""`steppe.torch.jit` and the Python state that a function reads and changes."""

import contextvars
import dataclasses
import functools
import itertools
import random
import sys
import threading
import types

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch_support import check, mlp, rand  # noqa: E402

from steppe.torch import FallbackError, _state, jit  # noqa: E402

SCALE = 1.0


def test_python_values_are_guarded(monkeypatch):
    class Settings:
        power = 1

        def __init__(self):
            self.shift, self.unread = 0.0, 0

    settings, options, table, factor = Settings(), {"signs": [1]}, np.ones(3, np.float32), 1

    def f(x, flag=1):
        y = x**settings.power * SCALE * factor * options["signs"][0] + settings.shift
        return (y * torch.tensor(table)).long() * flag

    compiled, x = jit(f, strict=True), torch.full((3,), 3.0)
    for value in (2, 3, 4):
        for change in (
            lambda v: monkeypatch.setitem(globals(), "SCALE", v),
            lambda v: setattr(Settings, "power", v),
            lambda v: setattr(settings, "shift", v),
            lambda v: options["signs"].insert(0, v),
            lambda v: table.fill(v),
        ):
            change(value)
            for _ in range(2):
                torch.testing.assert_close(compiled(x), f(x))
        factor = value
        for flag in (1, 1, 1.0, 1.0, True, True):
            torch.testing.assert_close(compiled(x, flag=flag), f(x, flag))
    compiles = compiled.stats.compiles
    settings.unread += 1
    compiled(x, flag=1)
    assert compiled.stats.compiles == compiles


def test_a_value_that_always_changes_stops_compiling():
    compiled, x = jit(lambda x, scale: x * scale), torch.ones(2)
    for scale in range(30):
        torch.testing.assert_close(compiled(x, scale), x * scale)
    assert compiled.stats.compiles == 8 and "every call" in compiled.stats.findings[0].reason


def test_a_cache_keeps_no_stand_in():
    ramp = functools.cache(lambda size: torch.arange(size))
    check(lambda x: x * ramp(3), rand(3))


@pytest.mark.parametrize("earlier", [[], [2]])
def test_a_cache_keeps_its_draws(earlier):
    noise = functools.cache(lambda size: torch.randn(size))
    kept = list(map(noise, earlier))
    compiled = jit(lambda x: x * noise(3))
    results = [compiled(torch.ones(3)) for _ in range(3)]
    torch.testing.assert_close([*results, *kept], list(map(noise, [3, 3, 3, *earlier])))


def test_too_much_state_falls_back(monkeypatch):
    monkeypatch.setattr(_state, "MAX_VALUES", 50)
    table = list(range(60))
    compiled = check(lambda x: x * table[5], rand(3), strict=False)
    assert "more than 50 values" in compiled.stats.findings[0].reason
    compiled = jit(lambda x, items: x * len(items))
    compiled(rand(3), set(table)), compiled(rand(3), {1})
    assert (compiled.stats.fallbacks, compiled.stats.compiles) == (1, 1)


def test_side_effects_happen_once_a_call():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps, self.log = 0, []

        def forward(self, x, seen):
            self.steps += 1
            self.last = x * self.steps
            self.log.append(self.last)
            seen.append(1)
            return self.last + random.random()

    def run(module):
        random.seed(0)
        seen = []
        return [module(torch.ones(2), seen) for _ in range(3)], module.log, module.steps, seen

    torch.testing.assert_close(run(jit(Counter())), run(Counter()))
    notes = types.SimpleNamespace()
    for f in (
        lambda x, _: setattr(notes, "x", x),
        lambda _, d: d.update(a=1),
        lambda *_: random.random(),
    ):
        with pytest.raises(FallbackError, match="changes|draws"):
            jit(f, strict=True)(torch.ones(1), {})
    assert not vars(notes)


def test_an_iterator_advances_once_a_call():
    class Scheduled(nn.Module):
        def forward(self, x):
            for rate in self.rates:
                return x * rate

    def run(prepare):
        batches, net = iter(torch.arange(3.0)), Scheduled()
        net.rates = itertools.count()
        functions = prepare(lambda x: x * next(batches)), prepare(net)
        return [f(torch.ones(2)) for f in functions for _ in range(3)]

    torch.testing.assert_close(run(jit), run(lambda f: f))
    unused = mlp()
    unused.remaining = unused.parameters()
    jit(unused, strict=True)(rand(2, 4))


def assert_follows(f, *changes, args=()):
    compiled, x = jit(f, strict=True), torch.ones(2)
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            torch.testing.assert_close(compiled(x, *args), f(x, *args))


def test_indirect_reads_are_guarded(monkeypatch):
    module, local = types.ModuleType("settings_of_a_test"), threading.local()
    variable = contextvars.ContextVar("scale", default=1)
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def f(x):
        import settings_of_a_test as settings

        factor = getattr(settings, "factor", 1) * getattr(local, "factor", 1)
        return x * factor * variable.get() * globals()["SCALE"]

    assert_follows(
        f,
        lambda: setattr(module, "factor", 2),
        lambda: setattr(module, "factor", 3),
        lambda: setattr(local, "factor", 5),
        lambda: variable.set(7),
        lambda: monkeypatch.setitem(globals(), "SCALE", 11),
    )


def test_classes_are_guarded():
    class Base(nn.Module):
        scale = 2

        def forward(self, x):
            return x * self.scale

    class Derived(Base):
        pass

    @dataclasses.dataclass
    class Options:
        shift = 0

    net = Derived()
    assert_follows(
        lambda x, options: net(x) + options.shift,
        lambda: setattr(Derived, "scale", 3),
        lambda: setattr(net, "__class__", Base),
        lambda: setattr(Options, "shift", 1),
        args=[Options()],
    )


def test_a_new_attribute_of_a_class_or_a_function_is_a_side_effect():
    class Notes:
        pass

    def count(x):
        count.calls = getattr(count, "calls", 0) + 1
        return x * count.calls

    compiled = jit(count)
    assert [compiled(torch.ones(())).item() for _ in range(3)] == [1, 2, 3]
    jit(lambda x: setattr(Notes, "last", x * 2))(torch.ones(1))
    assert Notes.last.tolist() == [2]


def test_arguments_that_are_equal_but_not_alike():
    def f(x, table):
        return [torch.tensor(key) for key in table], x * (2 if isinstance(x, nn.Parameter) else 3)

    compiled, x = jit(f, strict=True), rand(2)
    for args in [(x, {1: 0}), (x, {1.0: 0}), (nn.Parameter(x), {1.0: 0})]:
        torch.testing.assert_close(compiled(*args), f(*args))


def test_attributes_that_nothing_reads_are_not_guarded():
    net = jit(mlp(), strict=True)
    net.history, net.epoch = [], 0
    net.optimizer = torch.optim.SGD(net.parameters(), lr=1.0)
    for _ in range(12):
        net.history.append(net(rand(2, 4)).sum().item())
        net.epoch += 1
        net.optimizer.param_groups[0]["lr"] /= 2
    assert net.stats.compiles == 1


def test_an_attribute_that_no_code_names_is_guarded_once_it_is_read():
    class Indirect(nn.Module):
        def forward(self, x):
            return x * getattr(self, f"scale{x.dim()}", 1)

    net = Indirect()
    assert_follows(net.forward, *(functools.partial(setattr, net, "scale1", n) for n in (2, 3)))
    assert "__getattribute__" not in vars(nn.Module)


def test_a_finding_names_the_attribute_that_always_changes():
    net = jit(nn.LeakyReLU())
    for step in range(10):
        net.step, net.negative_slope = step, step / 10
        net(rand(2))
    assert "'negative_slope' changes on every call" in net.stats.findings[0].reason


def test_the_tensors_of_a_batch_object_have_symbolic_sizes():
    class Batch:
        def __init__(self, rows):
            self.x, self.name = torch.randn(rows, 4), str(rows)

    net = mlp()
    compiled = jit(lambda batch: net(batch.x).sum(0) / batch.x.shape[0], strict=True)
    for batch in map(Batch, (3, 1, 5)):
        torch.testing.assert_close(compiled(batch), net(batch.x).mean(0))
    assert compiled.stats.compiles == 1


def test_attributes_of_tensors_and_large_arrays_fall_back():
    def tagged(x):
        y = x * 2
        y.tag = 3
        return y

    y, table = jit(tagged)(torch.ones(())), np.ones(10_000)
    assert jit(lambda x: x * getattr(x, "tag", 1))(y) == 6
    compiled = jit(lambda x: x * table[5])
    compiled(y)
    table[5] = 4
    assert compiled(y) == 8 and "too large" in compiled.stats.findings[0].reason
