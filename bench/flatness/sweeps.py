"""What is swept. A program is an expression that means the same in every library."""

import itertools
import math
import os
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Shape = tuple[int, ...]
BYTES = {
    "float32": 4,
    "float64": 8,
    "bfloat16": 2,
    "float16": 2,
    "int32": 4,
    "int64": 8,
}
# A core does about this many operations while a byte comes from the shared cache.
FLOPS_PER_BYTE = 4
MODEL_WIDTH = 256


@dataclass(frozen=True)
class Point:
    expression: str
    """Of `xp`, the library, and of operands `a`, `b` and so on."""
    shapes: tuple[Shape, ...]
    work: float
    """In float32 operations."""
    dtype: str = "float32"
    scale: float = 1.0
    """The size of `a`'s values."""
    threads: int | None = None
    note: str = ""

    def __str__(self) -> str:
        shapes = self.note or ", ".join("x".join(map(str, shape)) for shape in self.shapes)
        dtype = "" if self.dtype == "float32" else f" {self.dtype}"
        return f"{self.expression} of {shapes}{dtype}"


@dataclass(frozen=True)
class Sweep:
    families: list[list[Point]]
    """Within a family, each point is compared with the next."""
    compiled: bool = False
    """Whether Steppe uses `jit`. JAX always does, and PyTorch never."""
    first_seen: bool = False
    """Whether to time each point's first call, in shuffled order."""

    def points(self) -> list[Point]:
        points = list(dict.fromkeys(itertools.chain(*self.families)))
        if self.first_seen:
            random.Random(0).shuffle(points)
        return points


def traffic(*shapes: Shape, dtype: str = "float32") -> float:
    return FLOPS_PER_BYTE * BYTES[dtype] * sum(map(math.prod, shapes))


def product(m: int, k: int, n: int, form: str = "a @ b", dtype: str = "float32") -> Point:
    a = (k, m) if "a.T" in form else (m, k)
    b = (n, k) if "b.T" in form else (k, n)
    work = 2 * m * k * n * max(BYTES[dtype] // 4, 1) + traffic(a, b, (m, n), dtype=dtype)
    return Point(form, (a, b), work, dtype)


def around(sizes: Iterable[int]) -> Iterator[list[int]]:
    """Each size between its neighbours, and between the nearest primes."""
    for size in sizes:
        primes = [n for n in range(2, 2 * size) if all(n % d for d in range(2, math.isqrt(n) + 1))]
        below, above = max(p for p in primes if p < size), min(p for p in primes if p > size)
        yield sorted({below, size - 1, size, size + 1, above})


def lengths() -> Sweep:
    d = MODEL_WIDTH
    weights = (3 * d, d), (d, d), (4 * d, d), (d, 4 * d)

    def layer(n: int) -> Point:
        work = 24 * n * d * d + 4 * n * n * d + traffic(*weights)
        return Point("encoder(a, b, c, d, e)", ((n, d), *weights), work, note=f"{n} tokens")

    return Sweep([[layer(n) for n in range(1, 513)]], compiled=True, first_seen=True)


def squares() -> Sweep:
    return Sweep(
        [[product(n, n, n) for n in sizes] for sizes in around(2**i for i in range(3, 11))]
    )


def thin() -> Sweep:
    sizes = [*range(1, 19), 23, 24, 25, 31, 32, 33, 47, 48, 49]
    return Sweep(
        [
            [product(n, 512, 512) for n in sizes],
            [product(n, 512, 512, "a @ b.T") for n in sizes],
            [product(512, n, 512) for n in sizes],
            [product(512, 512, n) for n in sizes],
            [product(n, 16384, n, "a.T @ b") for n in sizes],
            [product(16384, n, n) for n in sizes],
        ]
    )


def layouts() -> Sweep:
    forms = "a @ b", "a @ b.T", "a.T @ b.T", "a.T @ b"
    by_layout = [[product(384, 384, 384, form, dtype) for form in forms] for dtype in BYTES]
    floats = "bfloat16", "float32", "float16", "float32", "float64"
    return Sweep([*by_layout, [product(384, 384, 384, dtype=dtype) for dtype in floats]])


def types() -> Sweep:
    shape = 512, 1024

    def family(expression: str, arrays: int, dtypes: Iterable[str]) -> list[Point]:
        # Half types are computed in float32, so their fewer bytes are no less work.
        wide = {dtype: "float64" if BYTES[dtype] == 8 else "float32" for dtype in dtypes}
        return [
            Point(expression, (shape, shape), arrays * traffic(shape, dtype=like), dtype)
            for dtype, like in wide.items()
        ]

    return Sweep(
        [
            family(expression, arrays, dtypes)
            for expression, arrays in [("a + b", 3), ("a * b", 3), ("a < b", 2), ("a.sum(1)", 1)]
            for dtypes in (["float32", "float64"], ["bfloat16", "float16"], ["int32", "int64"])
        ]
        + [family("xp.exp(a)", 2, ["bfloat16", "float32", "float16"])]
    )


def reductions() -> Sweep:
    cube = 64, 96, 128
    size = math.prod(cube)

    def over(form: str, shape: Shape, axes: int | Shape) -> Point:
        cut = (axes,) if isinstance(axes, int) else axes
        keeps_axes = "cumsum" in form or "softmax" in form
        result = tuple(n for axis, n in enumerate(shape) if keeps_axes or axis not in cut)
        return Point(form.format(axes), (shape,), traffic(shape, result))

    subsets: list[int | Shape] = [0, 1, 2, (1, 2), (0, 1), (0, 2), (0, 1, 2)]
    widths = 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33
    many = "a.sum({})", "largest(a, {})"
    single = "a.argmax({})", "a.cumsum({})", "softmax(a, {})"
    return Sweep(
        [[over(form, cube, axes) for axes in subsets] for form in many]
        + [[over(form, cube, axis) for axis in range(3)] for form in single]
        + [
            [over(form, (size // n, n), axis) for n in widths]
            for form in (*many, "a.argmax({})", "softmax(a, {})")
            for axis in (0, 1)
        ]
    )


def broadcasts() -> Sweep:
    def add(a: Shape, b: Shape, expression: str = "a + b") -> Point:
        result = a if ".T" in expression else tuple(map(max, a, b))
        return Point(expression, (a, b), traffic(a, b, result))

    cube = 64, 96, 128
    size = math.prod(cube)
    patterns = [tuple(shape) for shape in itertools.product(*((1, n) for n in cube))]
    widths = 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33
    return Sweep(
        [
            [add(cube, shape) for shape in patterns],
            [add((size // n, n), (1, n)) for n in widths],
            [add((size // n, n), (size // n, 1)) for n in widths],
            [add((size // n, 1), (1, n)) for n in widths],
            *([add((n, n), (n, n), "a + b.T") for n in sizes] for sizes in around([512, 1024])),
        ]
    )


def denormals() -> Sweep:
    shape = 384, 384
    works = {
        "a * b": 3 * traffic(shape),
        "a.sum(0)": traffic(shape),
        "xp.exp(a)": 2 * traffic(shape),
        "xp.tanh(a)": 2 * traffic(shape),
        "a @ b": product(384, 384, 384).work,
    }
    return Sweep(
        [
            [
                Point(expression, (shape, shape), work, scale=scale, note=f"values near {scale:g}")
                for scale in (1.0, 1e-20, 1e-38, 1e-40)
            ]
            for expression, work in works.items()
        ]
    )


def loops() -> Sweep:
    def loop(steps: int, batch: int) -> Point:
        shapes = (steps, batch, 64), (64, 64)
        work = steps * product(batch, 64, 64).work
        return Point("recur(a, b)", shapes, work, note=f"{steps} steps of {batch} rows")

    counts = sorted({1, 2, *itertools.chain(*around(2**i for i in range(2, 11)))})
    return Sweep([[loop(steps, batch) for steps in counts] for batch in (1, 64)], compiled=True)


def threads() -> Sweep:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({1, 2, 3, cores, cores + 1, 2 * cores, 4 * cores})
    shape = 512, 512
    works = {
        "a @ b": product(512, 512, 512).work,
        "xp.tanh(a)": 2 * traffic(shape),
        "a.sum(0)": traffic(shape),
        "softmax(a, 1)": 2 * traffic(shape),
    }
    return Sweep(
        [
            [
                Point(
                    expression, (shape, shape), work / min(n, cores), threads=n, note=f"{n} threads"
                )
                for n in counts
            ]
            for expression, work in works.items()
        ]
    )


SWEEPS = {
    sweep.__name__: sweep
    for sweep in (
        lengths,
        squares,
        thin,
        layouts,
        types,
        reductions,
        broadcasts,
        denormals,
        loops,
        threads,
    )
}
