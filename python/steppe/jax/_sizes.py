"""JAX's symbolic sizes, made to behave as Steppe's do.

JAX answers `n == 1` with False and `bool(n % 2)` with True whatever `n` will be, and refuses to
answer `n <= 512`. Here each symbol has an example value, which gives the answer, and the answer is
kept as a guard that later calls must pass. Any other way in which code might tell a symbol from an
int makes the trace void. This wraps methods of JAX's private size class. Symbols that were not made
here, such as those of `jax.export`, behave as before.
"""

from __future__ import annotations

import dis
import functools
import gc
import math
import operator
import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType, SimpleNamespace
from typing import Any

import jax
from jax._src.export import shape_poly
from jax._src.lax import convolution

from steppe._frontend import Line, Unsupported, current_line

Dim = Any
"""An int, or JAX's polynomial over symbols."""

_SOURCES = os.path.join(os.path.dirname(jax.__file__), "_src", "")
# These may give another result for a particular size, as `cov` does. The rest of JAX compares sizes
# only to take a short cut or to raise, so its False is safe, and guarding it would be a cliff.
_SIZE_DEPENDENT = tuple(
    os.path.join(_SOURCES, name, "") for name in "image nn numpy ops scipy third_party".split()
)

_NEEDS_VALUE = "the value of a size is needed, as by int, len or range"

_INSIDERS = {"jax", "jaxlib", "steppe"}
# These hash and format sizes only for caches and messages, and expect `int` to fail on a symbol.
_TRUSTED = _INSIDERS | {"flax", "keras", "numpyro", "optax"}
# These act for whoever called them.
_AGENTS = {"numpy", *sys.stdlib_module_names}

# Without a comparison, which on one of Steppe's sizes would be a guard.
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": lambda a, b: (a + b + abs(a - b)) // 2,
    "min": lambda a, b: (a + b - abs(a - b)) // 2,
}


def is_symbolic(dim: object) -> bool:
    return isinstance(dim, shape_poly._DimExpr)


def is_one(dim: Dim) -> bool:
    return not is_symbolic(dim) and dim == 1


def evaluate(dim: Dim, values: Mapping[str, int]) -> int:
    """`dim` with a value, which may be a `Size`, for each symbol."""
    if not is_symbolic(dim):
        return operator.index(dim)

    def factor(part: Any) -> int:
        if part.var is not None:
            return values[part.var]
        result: int = _OPERATIONS[part.operation](*(evaluate(x, values) for x in part.operands))
        return result

    return sum(
        int(coefficient) * math.prod(factor(part) ** power for part, power in term._factors)
        for term, coefficient in dim._sorted_terms
    )


class Symbols(shape_poly.SymbolicScope):  # type: ignore[misc]
    """The symbols of one trace, and what the trace has assumed of them."""

    def __init__(self, examples: Mapping[str, int]) -> None:
        _install()
        super().__init__()
        self.examples = examples
        self.is_tracing = True
        self.refusal: Unsupported | None = None
        """Kept as well as raised, since the traced code might catch it."""
        self.pinned: dict[str, Line] = {}
        """Symbols found equal to a constant. The trace must be made again with that constant."""
        self._guards: dict[tuple[Any, Callable[[int, int], bool]], tuple[Dim, bool]] = {}

    def __getitem__(self, name: str) -> Dim:
        return jax.export.symbolic_shape(name, scope=self)[0]

    def accepts(self, values: Mapping[str, int]) -> bool:
        try:
            return all(
                compare(evaluate(dim, values), 0) == answer
                for (_, compare), (dim, answer) in self._guards.items()
            )
        except ZeroDivisionError:
            return False

    def decide(self, dim: Dim, compare: Callable[[int, int], bool]) -> bool:
        """`compare(dim, 0)` for the examples, which becomes a guard."""
        answer = compare(evaluate(dim, self.examples), 0)
        self._guards[dim._sorted_terms, compare] = dim, answer
        return answer

    def is_zero(self, dim: Dim) -> bool:
        answer = self.decide(dim, operator.eq)
        if answer and (linear := dim._to_single_term()) and (name := linear[2].to_var()):
            self.pinned[name] = current_line()
        return answer


def _tracing(*dims: Dim) -> Symbols | None:
    scope = next((dim.scope for dim in dims if is_symbolic(dim)), None)
    return scope if isinstance(scope, Symbols) and scope.is_tracing else None


def _caller() -> str:
    frame = sys._getframe(2)
    # The methods that `dataclass` writes have no file.
    while (
        frame.f_back and frame.f_code.co_filename == "<string>" and frame.f_code.co_name[0] == "_"
    ):
        frame = frame.f_back
    return frame.f_code.co_filename


def _asker(known: set[str]) -> FrameType | None:
    """The frame for which the calling method of a symbol runs, unless its package is `known`."""
    frame = sys._getframe(2)
    while True:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _AGENTS or frame.f_back is None:
            return None if package in known else frame
        frame = frame.f_back


def _drops_result(frame: FrameType) -> bool:
    """Whether the statement under way keeps no value, as with `print`, a log or `raise`."""
    for step in dis.get_instructions(frame.f_code):
        if step.offset <= frame.f_lasti:
            continue
        if step.opname in ("POP_TOP", "RAISE_VARARGS"):
            return True
        if any(word in step.opname for word in ("STORE", "RETURN", "YIELD", "JUMP")):
            break
    return False


def _void_trace(
    method: str, reason: str, excused: Callable[[FrameType], bool] | None = None
) -> None:
    """Makes a method of symbols void the trace. Raising would not do, since code may catch that."""
    plain = getattr(shape_poly._DimExpr, method)

    def watched(a: Dim) -> Any:
        symbols = _tracing(a)
        if symbols and (frame := _asker(_TRUSTED)) and not (excused and excused(frame)):
            symbols.refusal = symbols.refusal or Unsupported(reason, current_line())
        return plain(a)

    setattr(shape_poly._DimExpr, method, watched)


def _pass_for_an_int() -> None:
    size = shape_poly._DimExpr
    plain_power = size.__rpow__

    def index(a: Dim) -> int:
        symbols = _tracing(a)
        if symbols and _asker(_TRUSTED):
            symbols.refusal = symbols.refusal or Unsupported(_NEEDS_VALUE, current_line())
        raise TypeError(f"'{size.__name__}' object cannot be interpreted as an integer")

    def power(a: Dim, base: Any, modulo: Any = None) -> Any:
        if _tracing(a) and isinstance(base, int):
            raise Unsupported("an int is raised to the power of a size, which may overflow")
        return plain_power(a, base, modulo)

    # `isinstance` asks for `__class__` when the real type does not match. Assigning that would
    # change the metaclass, so it goes straight into the namespace, before what resets the caches.
    (namespace,) = gc.get_referents(vars(size))
    namespace["__class__"] = property(lambda a: int if _tracing(a) and _asker(_INSIDERS) else size)
    size.__index__, size.__rpow__ = index, power
    _void_trace("__int__", _NEEDS_VALUE)
    # A lookup in a set or a dict would miss without ever comparing.
    _void_trace("__hash__", "a size is hashed, as by a set or a dict")
    for method in ("__str__", "__repr__"):
        _void_trace(method, "a size is made into text", _drops_result)


def _allow_symbolic_padding() -> None:
    """JAX checks that a convolution's padding is ints, which that of a strided gradient is not."""
    lenient = SimpleNamespace(**vars(operator))
    lenient.index = lambda a: a if _tracing(a) else operator.index(a)
    convolution.operator = lenient


@functools.cache
def _install() -> None:
    size = shape_poly._DimExpr
    plain_equal, plain_at_least = size.__eq__, shape_poly._geq_decision

    def equal(a: Dim, b: Any, caller: str) -> bool:
        if a is b or plain_equal(a, b):
            return True
        symbols = _tracing(a)
        if not symbols or (caller.startswith(_SOURCES) and not caller.startswith(_SIZE_DEPENDENT)):
            return False
        if is_symbolic(b):
            if b.scope is not symbols:
                return False
        elif isinstance(b, float) and b.is_integer():
            b = int(b)
        elif not shape_poly._convertible_to_int(b):
            if isinstance(b, jax.Array) or getattr(b, "ndim", None) is not None:
                symbols.refusal = Unsupported("a size is compared with an array", current_line())
            return False
        difference = a - (b if is_symbolic(b) else operator.index(b))
        return is_symbolic(difference) and symbols.is_zero(difference)

    def at_least(a: Dim, b: Dim, describe: Callable[[], str]) -> bool:
        try:
            return bool(plain_at_least(a, b, describe))
        except shape_poly.InconclusiveDimensionOperation:
            if symbols := _tracing(a, b):
                return symbols.decide(a - b, operator.ge)
            raise

    def extreme(name: str, is_max: bool) -> None:
        plain = getattr(size, name)

        # Choosing lets `table[:n]` have the size `n`, and not `min(n, 512)`.
        def choose(a: Dim, b: Dim) -> Dim:
            if not _tracing(a):
                return plain(a, b)
            return a if (a >= b if is_max else b >= a) else b

        setattr(size, name, choose)

    size.__eq__ = lambda a, b: equal(a, b, _caller())
    size.__ne__ = lambda a, b: not equal(a, b, _caller())
    size.__bool__ = lambda a: not (symbols := _tracing(a)) or not symbols.is_zero(a)
    _pass_for_an_int()
    _allow_symbolic_padding()
    shape_poly._geq_decision = at_least
    for name in ("max", "rmax", "min", "rmin"):
        extreme(name, name.endswith("max"))
