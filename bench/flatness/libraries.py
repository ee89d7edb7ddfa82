"""The little that the sweeps need of each library, and the timing of points in its process."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import pairwise
from statistics import mean, median
from typing import Any

import numpy as np

from flatness.sweeps import Point, Shape
from timing import seconds

SAMPLE_SECONDS = 0.0003
HEADS = 4


@dataclass(frozen=True)
class Library:
    xp: Any
    convert: Callable[[Any, str], Any]
    softmax: Callable[[Any, int], Any]
    largest: Callable[[Any, int], Any]
    scan: Callable[..., Any]
    compile: Callable[[Any, bool], Any]
    set_threads: Callable[[int | None], None]

    def encoder(self, x: Any, qkv: Any, out: Any, up: Any, down: Any) -> Any:
        """A transformer's layer."""
        xp, (length, width) = self.xp, x.shape

        def normalize(x: Any) -> Any:
            x = x - x.mean(-1, keepdims=True)
            return x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

        heads = xp.swapaxes((x @ qkv.T).reshape(length, 3 * HEADS, width // HEADS), 0, 1)
        q, k, v = heads[:HEADS], heads[HEADS : 2 * HEADS], heads[2 * HEADS :]
        mixed = self.softmax(q @ xp.swapaxes(k, 1, 2) / width, -1) @ v
        x = normalize(x + xp.swapaxes(mixed, 0, 1).reshape(length, width) @ out.T)
        return normalize(x + xp.clip(x @ up.T, 0.0, None) @ down.T)

    def recur(self, xs: Any, weight: Any) -> Any:
        return self.scan(lambda h, x: (self.xp.tanh(h @ weight + x), None), xs[0], xs)[0]


def load_steppe() -> Library:
    sp = import_module("steppe")
    default = sp.get_num_threads()
    return Library(
        sp,
        lambda values, dtype: sp.array(values).astype(getattr(sp, dtype)),
        import_module("steppe.nn.functional").softmax,
        sp.max,
        sp.scan,
        lambda function, compiled: sp.jit(function) if compiled else function,
        lambda count: sp.set_num_threads(count or default),
    )


def load_torch() -> Library:
    torch = import_module("torch")
    import_module("with_torch").keep_freed_memory()
    torch.set_flush_denormal(True)  # Before its threads start, so that they inherit it.
    default = torch.get_num_threads()

    def scan(body: Callable[..., Any], carry: Any, xs: Any) -> Any:
        for x in xs:
            carry, _ = body(carry, x)
        return carry, None

    return Library(
        torch,
        lambda values, dtype: torch.tensor(values).to(getattr(torch, dtype)),
        torch.softmax,
        torch.amax,
        scan,
        lambda function, _: function,
        lambda count: torch.set_num_threads(count or default),
    )


def load_jax() -> Library:
    jax = import_module("jax")
    jax.config.update("jax_enable_x64", True)

    def compile(function: Any, _: bool) -> Any:
        jitted = jax.jit(function)
        return lambda *operands: jitted(*operands).block_until_ready()

    return Library(
        jax.numpy,
        lambda values, dtype: jax.device_put(values.astype(getattr(jax.numpy, dtype))),
        jax.nn.softmax,
        jax.numpy.max,
        jax.lax.scan,
        compile,
        lambda _: None,
    )


@cache
def library(name: str) -> Library:
    return {"steppe": load_steppe, "torch": load_torch, "jax": load_jax}[name]()


@cache
def normal_values() -> Any:
    return np.random.default_rng(0).standard_normal(1 << 20, np.float32)


@lru_cache(maxsize=8)
def operand(name: str, _position: int, shape: Shape, dtype: str, scale: float) -> Any:
    values = np.resize(normal_values(), shape) * np.float32(scale)
    return library(name).convert(values, dtype)


@cache
def function_of(name: str, expression: str, operands: int, compiled: bool) -> Any:
    tools = library(name)
    names = {
        word: getattr(tools, word) for word in ("xp", "softmax", "largest", "encoder", "recur")
    }
    function = eval(f"lambda {', '.join('abcde'[:operands])}: {expression}", names)
    return tools.compile(function, compiled)


def program_of(name: str, point: Point, compiled: bool) -> Callable[[], object]:
    operands = [
        operand(name, i, shape, point.dtype, 1.0 if i else point.scale)
        for i, shape in enumerate(point.shapes)
    ]
    library(name).set_threads(point.threads)
    return partial(function_of(name, point.expression, len(operands), compiled), *operands)


def time_warm(name: str, point: Point, compiled: bool) -> float:
    program = program_of(name, point, compiled)
    program()
    repeats = math.ceil(SAMPLE_SECONDS / seconds(program))
    return min(seconds(program, repeats) for _ in range(3))


def time_first_calls(name: str, points: Sequence[Point], compiled: bool) -> list[float]:
    """As if the host kept its usual speed. Neighbours are timed seconds apart, between which that
    changes, so each is scaled by a repeated call of the first point, just before and just after."""
    gauge = program_of(name, points[0], compiled)
    times = [seconds(gauge)]
    gauges = [seconds(gauge)]
    for point in points[1:]:
        times.append(seconds(program_of(name, point, compiled)))
        gauges.append(seconds(gauge))
    usual = median(gauges)
    local = [usual, *(mean(pair) for pair in pairwise(gauges))]
    return [time * usual / then for time, then in zip(times, local)]
