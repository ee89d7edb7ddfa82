"""Seeded random loops and branches, against the Python loops that they stand for.

STEPPE_LOOP_SEEDS sets how many programs are drawn. At the largest batch, about one in 200 is
so ill-conditioned that rounding alone fails it.
"""

import os
import random

import numpy as np
import pytest
from control_programs import PYTHON
from numpy.testing import assert_allclose

import steppe as sp
from steppe import tree

WIDTH = 4
# Kinds of value, by their axes: the batch, the width, or none.
KINDS = ["bw", "bw", "bw", "b", "w", "ww", ""]

# Each rule gives the kinds of its result and operands. Those that treat the rows of a batch apart
# leave a loop free to be tiled.
BY_ROW = [
    ("bw", ["bw", "ww"], lambda a, w: sp.tanh(a @ w)),
    ("bw", ["bw", "ww"], lambda a, w: a @ w.T / 4),
    ("bw", ["bw", "w"], lambda a, v: a + v),
    ("bw", ["bw", "w"], lambda a, v: a * sp.sin(v)),
    ("bw", ["bw", "b"], lambda a, v: a * sp.sin(v)[:, None]),
    ("bw", ["b", "w"], lambda u, v: sp.sin(u[:, None] * v)),
    ("bw", ["bw", ""], lambda a, s: a * sp.cos(s)),
    ("bw", ["bw", "bw"], lambda a, b: sp.concatenate([a[:, 1:], b[:, :1]], 1)),
    ("bw", ["bw", "bw"], lambda a, b: a.at[:, 1:3].set(b[:, ::2])),
    ("bw", ["bw", "b"], lambda a, v: a.at[:, 0].add(v)),
    ("bw", ["bw", "w"], lambda a, v: sp.broadcast_to(v, a.shape)),
    ("bw", ["bw"], lambda a: a[:, ::-1]),
    ("bw", ["bw"], lambda a: a[:, sp.array([1, 1, 3, 0])]),
    ("bw", ["bw"], lambda a: sp.cumsum(a, 1) / 4),
    ("bw", ["bw"], lambda a: sp.sin(a.reshape(-1, 2)).reshape(a.shape)),
    ("bw", ["bw"], lambda a: sp.sin(a.reshape(-1, 2, 2).swapaxes(1, 2)).reshape(a.shape)),
    ("bw", ["bw"], lambda a: sp.sin(a.T).T),
    ("bw", ["bw"], lambda a: a + sp.sin(sp.arange(a.shape[0], dtype=a.dtype))[:, None]),
    ("b", ["bw"], lambda a: sp.logsumexp(a, 1)),
    ("b", ["bw"], lambda a: a[:, 2]),
    ("b", ["bw", "w"], lambda a, v: sp.sin(a @ v)),
    ("w", ["ww"], lambda w: w[1]),
    ("w", ["w", "ww"], lambda v, w: sp.sin(v @ w)),
    ("ww", ["ww"], lambda w: w.T),
    ("", ["w"], lambda v: v.mean()),
    *[(k, [k, k], lambda a, b: sp.sin(a) * b) for k in KINDS],
    *[(k, [k, k], lambda a, b: (a - b) / 2) for k in KINDS],
    *[(k, [k, k], lambda a, b: sp.where(a > 0.123, a, b)) for k in KINDS[2:]],
    *[(k, [k], sp.stop_gradient) for k in ("bw", "w")],
]
OVER_ROWS = [
    ("w", ["bw"], lambda a: a.sum(0) / (a.shape[0] + 1)),
    ("ww", ["bw", "bw"], lambda a, b: sp.sin(a.T @ b / (a.shape[0] + 1))),
    ("", ["b"], lambda v: v.sum() / (v.shape[0] + 1)),
    ("bw", ["bw"], lambda a: a[::-1]),
    ("b", ["b"], lambda v: sp.cumsum(v) / (v.shape[0] + 1)),
]
# Carries that only add these up become sums.
TERMS = {
    "w": lambda a, b: (a * b).sum(0) / 64,
    "ww": lambda a, b: (a / 64).T @ b,
    "": lambda a, b: (a[:, 0] / 64).sum(),
}


class Program:
    """Every choice follows from a seed, so a body does the same each time that it runs."""

    def __init__(self, control, seed):
        self.control, self.seed = control, seed
        self.rules = BY_ROW + (OVER_ROWS * 2 if seed % 3 == 0 else [])

    def __call__(self, xs, h, w, v):
        values = {"bw": [h], "b": [h[:, 0]], "w": [v], "ww": [w], "": [v[0]]}
        values["xs"] = [xs, xs[::-1], xs[:2]]
        rng = random.Random(self.seed)
        return [self.scan(rng, values, depth) for depth in (self.seed % 4 // 2 * 2, 0)]

    @staticmethod
    def pick(rng, values, kind):
        return values[kind][-1 - min(int(rng.expovariate(0.6)), len(values[kind]) - 1)]

    def body(self, seed, outer, named, depth):
        rng = random.Random(seed)
        values = {kind: list(some) for kind, some in outer.items()}
        for kind, value in named:
            values[kind].append(value)
        for _ in range(rng.randint(0, 9)):
            if depth and rng.random() < 0.2:
                rng.choice([self.scan, self.cond, self.while_loop])(rng, values, depth - 1)
            else:
                kind, operands, rule = rng.choice(self.rules)
                values[kind].append(rule(*(self.pick(rng, values, k) for k in operands)))
        return rng, values

    def scan(self, rng, values, depth):
        kinds, y_kinds = rng.choices(KINDS, k=rng.randint(0, 4)), rng.choices(KINDS, k=2)
        seed, reverse = rng.random(), rng.random() < 0.3
        xs = rng.choice(values["xs"])

        def step(carry, x):
            rng, inner = self.body(seed, values, [*zip(kinds, carry), *zip(("bw", "b"), x)], depth)
            following = [
                old + TERMS[kind](self.pick(rng, inner, "bw"), self.pick(rng, inner, "bw"))
                if kind in TERMS and rng.random() < 0.3
                else self.pick(rng, inner, kind)
                for kind, old in zip(kinds, carry)
            ]
            return following, [self.pick(rng, inner, kind) for kind in y_kinds]

        start = [self.pick(rng, values, kind) for kind in kinds]
        last, ys = self.control.scan(step, start, (xs, xs[:, :, 1]), reverse=reverse)
        for kind, value in [*zip(y_kinds, (y.sum(0) / 4 for y in ys)), *zip(kinds, last)]:
            values[kind].append(value)
        return [result for result in [*last, *ys] if rng.random() < 0.7]

    def cond(self, rng, values, depth):
        kinds = rng.choices(KINDS, k=2)

        def branch(seed):
            rng, inner = self.body(seed, values, [], depth)
            return [self.pick(rng, inner, kind) for kind in kinds]

        yes, no, pred = rng.random(), rng.random(), self.pick(rng, values, "") > 0.123
        for kind, value in zip(
            kinds, self.control.cond(pred, lambda: branch(yes), lambda: branch(no))
        ):
            values[kind].append(value)

    def while_loop(self, rng, values, depth):
        kinds, seed = rng.choices(KINDS, k=2), rng.random()

        def step(carry):
            rng, inner = self.body(seed, values, zip(kinds, carry[1:]), depth)
            return [carry[0] + 0.77, *(self.pick(rng, inner, kind) for kind in kinds)]

        start = [sp.sin(self.pick(rng, values, "")), *(self.pick(rng, values, k) for k in kinds)]
        last = self.control.while_loop(lambda carry: carry[0] < 0.6, step, start)
        for kind, value in zip(kinds, last[1:]):
            values[kind].append(sp.stop_gradient(value))


def total(results):
    return sum((sp.sin(x + 1).sum() for x in tree.leaves(results)), sp.zeros((), sp.float64))


def gradient(f, wrt=(0, 1, 2, 3)):
    return sp.grad(lambda *args: total(f(*args)), wrt)


def arguments(seed, steps, batch):
    shapes = [(steps, batch, WIDTH), (batch, WIDTH), (WIDTH, WIDTH), (WIDTH,)]
    rng = np.random.default_rng([seed, steps, batch])
    return [sp.asarray(rng.normal(size=shape)) for shape in shapes]


def close(actual, expected):
    for a, b in zip(tree.leaves(actual), tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a, b, rtol=1e-8, atol=1e-9 * (1 + np.abs(b).max(initial=0)))


@pytest.fixture(params=range(int(os.environ.get("STEPPE_LOOP_SEEDS", "24"))))
def seed(request):
    sp.set_num_threads(2 + request.param % 2)
    yield request.param
    sp.set_num_threads(0)


def test_values_and_gradients_at_other_sizes(seed):
    wrt = tuple(sorted(random.Random(seed).sample(range(4), 1 + seed % 4)))
    for transform in (lambda f: f, lambda f: gradient(f, wrt)):
        ours, python = (transform(Program(control, seed)) for control in (sp, PYTHON))
        compiled = sp.jit(ours)
        for sizes in [(3, 5), (0, 2), (2, 0), (1, 1), (4, WIDTH), (3, 1501)]:
            args = arguments(seed, *sizes)
            expected = python(*args)
            close(compiled(*args), expected)
            if sizes[1] in (1, WIDTH, 1501):
                close(ours(*args), expected)
        assert compiled.stats.compiles == 1


def test_vmap_and_second_derivatives(seed):
    rng = random.Random(seed)
    mapped = rng.sample(range(4), rng.randint(1, 4))
    axes = tuple(0 if i in mapped else None for i in range(4))
    transform = rng.choice([lambda f: f, gradient, lambda f: gradient(gradient(f), (1, 2))])
    ours, python = (transform(Program(control, seed)) for control in (sp, PYTHON))
    compiled = sp.jit(sp.vmap(ours, axes))
    for examples, *sizes in [(3, 2, 3), (13, 2, 150) if seed % 4 < 2 else (1, 1, 1)]:
        draws = [arguments(seed + i, *sizes) for i in range(examples)]
        each = [[(draw if i in mapped else draws[0])[i] for i in range(4)] for draw in draws]
        args = [sp.stack(x) if i in mapped else x[0] for i, x in enumerate(zip(*each))]
        expected = tree.map(lambda *x: sp.stack(x), *(python(*one) for one in each))
        close(compiled(*args), expected)


# What may lie between two loops. Some keep each row of the batch to itself, and some do not.
LINKS = [
    *[lambda ys: ys] * 4,
    lambda ys: ys[::-1],
    lambda ys: ys[1::2],
    lambda ys: sp.sin(ys),
    lambda ys: sp.sin(ys.swapaxes(0, 1)).swapaxes(0, 1),
    lambda ys: (ys[::-2, :, ::-1].swapaxes(0, 1) * 2).swapaxes(0, 1),
    lambda ys: ys[:, ::-1],
]


def stacked_loops(control, seed):
    """Loops that each read what the last one stacked, under a loss that is a mean over rows."""
    program = Program(control, seed * 3 + 1)

    def loss(xs, h, w, v):
        rng = random.Random(seed)
        values = {"bw": [h], "b": [h[:, 0]], "w": [v], "ww": [w], "": [v[0]]}
        xs = rng.choice(LINKS)(xs)
        for _ in range(rng.randint(1, 3)):
            body_seed, attends = rng.random(), rng.random() < 0.2

            def step(h, x, seed=body_seed, earlier=xs, attends=attends):
                mixed = sp.tanh(
                    h @ w + x + (earlier.swapaxes(0, 1).sum(1) * h / 9 if attends else v)
                )
                rng, inner = program.body(seed, values, [("bw", x), ("bw", mixed)], 0)
                return (mixed + program.pick(rng, inner, "bw")) / 2, mixed

            h, ys = control.scan(step, h, xs, reverse=rng.random() < 0.3)
            values["bw"].append(h)
            xs = rng.choice(LINKS)(ys)
        return sp.sin(h @ v + (xs.swapaxes(0, 1).sum((1, 2)) if seed % 3 == 0 else 0)).mean()

    return sp.value_and_grad(loss, (0, 1, 2, 3)[seed % 3 :])


def test_tiles_that_go_through_several_loops(seed):
    compiled = sp.jit(stacked_loops(sp, seed))
    for sizes in [(5, 1501), (1, 3), (16, 9001) if seed % 8 == 0 else (2, 4000)]:
        args = arguments(seed, *sizes)
        close(compiled(*args), stacked_loops(PYTHON, seed)(*args))
