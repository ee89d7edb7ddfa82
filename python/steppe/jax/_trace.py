"""Has JAX trace a function with symbols for sizes, and checks that they changed nothing."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

import jax

from steppe._frontend import Line, Unsupported
from steppe.jax import _disguise
from steppe.jax._program import Node
from steppe.jax._sizes import Symbols, is_symbolic

Pattern = tuple[tuple[int | str, ...], ...]
"""For each axis of each argument, its size or the name of a symbol."""

# JAX treats 0 and 1 specially all over, so those are traced as constants.
SMALLEST_SYMBOLIC = 2

_MOST_SEARCHED = 100_000


def match(pattern: Pattern, avals: Iterable[Any]) -> dict[str, int] | None:
    """The value of each symbol, if the arguments fit."""
    values: dict[str, int] = {}
    for expected, aval in zip(pattern, avals):
        for entry, size in zip(expected, aval.shape):
            if isinstance(entry, str) and size < SMALLEST_SYMBOLIC:
                return None
            if (values.setdefault(entry, size) if isinstance(entry, str) else entry) != size:
                return None
    return values


class Trace:
    """What JAX makes of a function of arrays. With `pinned` symbols it is of no use."""

    def __init__(self, function: Callable[..., Any], pattern: Pattern, avals: Sequence[Any]):
        _disguise.install()
        self.pattern = pattern
        self.symbols = symbols = Symbols(match(pattern, avals) or {})
        dims = {name: symbols[name] for name in symbols.examples}
        stand_ins = [
            jax.ShapeDtypeStruct(
                [dims[entry] if isinstance(entry, str) else entry for entry in shape],
                aval.dtype,
                weak_type=aval.weak_type,
            )
            for shape, aval in zip(pattern, avals)
        ]
        trees: list[Any] = []

        def traced(*arguments: Any) -> list[Any]:
            with _watching_errors(symbols):
                leaves, tree = jax.tree.flatten(function(*arguments))
            trees.append(tree)
            return [x.dimension_as_value() if is_symbolic(x) else x for x in leaves]

        try:
            self.jaxpr = jax.make_jaxpr(traced)(*stand_ins)
        except Exception:
            if not symbols.pinned:
                raise
            return
        finally:
            symbols.is_tracing = False
        self.tree = trees[0]
        if symbols.refusal:
            raise symbols.refusal
        if dims and _holds_a_symbol(self.tree, symbols):
            raise Unsupported("a static field of the result holds a size")

    def effect_line(self) -> Line | None:
        sources = (equation.source_info for equation in self.jaxpr.eqns if equation.effects)
        return Node("effect", [], {}, tuple(source.traceback for source in sources)).line()


@contextlib.contextmanager
def _watching_errors(symbols: Symbols) -> Iterator[None]:
    """Voids the trace if the user's code is given an error about a symbol, which it might catch."""
    marks = ("_DimExpr", *symbols.examples)

    def on_event(frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and not symbols.refusal:
            texts = (text for text in details[1].args if isinstance(text, str))
            if any(mark in text for text in texts for mark in marks):
                symbols.refuse("an error about a symbolic size is caught")
        return on_event

    def on_call(frame: FrameType, event: str, details: Any) -> Any:
        frame.f_trace_lines = False
        return on_event if _disguise.is_outsider(frame) else None

    # A debugger or a coverage tool keeps the hook.
    if not symbols.examples or sys.gettrace():
        yield
        return
    sys.settrace(on_call)
    try:
        yield
    finally:
        if sys.gettrace() is on_call:
            sys.settrace(None)


def _holds_a_symbol(tree: Any, symbols: Symbols) -> bool:
    """Searches the static parts of a pytree, but not code's globals or the caches of a `jit`."""
    pending = [tree]
    seen: dict[int, object] = {}
    while pending and len(seen) < _MOST_SEARCHED:
        x = pending.pop()
        kind = type(x)
        if id(x) in seen or issubclass(kind, type | ModuleType | FrameType):
            continue
        seen[id(x)] = x
        if is_symbolic(x):
            if x.scope is symbols:
                return True
        elif kind is str:
            if any(name in x for name in symbols.examples):
                return True
        elif kind is FunctionType:
            pending += [x.__closure__, x.__defaults__, x.__kwdefaults__]
        elif not hasattr(kind, "clear_cache"):
            pending += gc.get_referents(x)
    return False
