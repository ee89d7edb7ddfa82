"""Makes a symbolic size act as an int would, or else void the trace.

JAX answers `n == 1` with False and `bool(n % 2)` with True whatever `n` will be, and refuses to
answer `n <= 512`. Here the example value gives the answer, which is kept as a guard. This wraps
methods of JAX's private size class, for the whole process. Symbols of any other scope, such as
those of `jax.export`, behave as before.
"""

from __future__ import annotations

import dis
import functools
import gc
import operator
import os
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax._src.export import shape_poly
from jax._src.lax import convolution
from jax._src.numpy import indexing

from steppe._frontend import Unsupported
from steppe.jax._floats import as_floats
from steppe.jax._sizes import Dim, Symbols, evaluate, is_symbolic

_Symbol = shape_poly._DimExpr

_SOURCES = os.path.join(os.path.dirname(jax.__file__), "_src", "")
# These may give another result for a particular size, as `cov` does. The rest of JAX compares sizes
# only to take a short cut or to raise, so guarding its False would be a cliff for nothing.
_SIZE_DEPENDENT = tuple(
    os.path.join(_SOURCES, name, "") for name in "image nn numpy ops scipy third_party".split()
)

_NEEDS_VALUE = "the value of a size is needed, as by int, len or range"

_INSIDERS = {"jax", "jaxlib", "steppe"}
# These hash and format sizes only for caches and messages, and expect `int` to fail on a symbol.
_TRUSTED = _INSIDERS | {"flax", "keras", "numpyro", "optax"}
# These act for whoever called them.
_AGENTS = {"numpy", *sys.stdlib_module_names}


@functools.cache
def install() -> None:
    _guard_comparisons()
    _compute_as_python()
    _pass_for_an_int()
    _allow_where_jax_wants_ints()


def is_outsider(frame: FrameType) -> bool:
    """Whether the code might be the user's, or a package's that expects sizes to be ints."""
    package = _package(frame)
    return package not in _TRUSTED and package not in _AGENTS


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _tracing(*dims: Dim) -> Symbols | None:
    scope = next((dim.scope for dim in dims if is_symbolic(dim)), None)
    return scope if isinstance(scope, Symbols) and scope.is_tracing else None


def _comparer() -> str:
    """The file that wants to know, if need be through the `==` of types that hold shapes."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in ("__eq__", "__ne__"):
        frame = frame.f_back
    return frame.f_code.co_filename


def _asker(known: set[str]) -> FrameType | None:
    """The frame for which the calling method of a symbol runs, unless its package is `known`."""
    frame = sys._getframe(2)
    while _package(frame) in _AGENTS and frame.f_back:
        frame = frame.f_back
    return None if _package(frame) in known else frame


def _is_left_over(x: object) -> bool:
    """Whether it was kept from a finished trace, in which `jax.jit` would have had the example."""
    return isinstance(x, _Symbol) and isinstance(x.scope, Symbols) and not x.scope.is_tracing


def _settled(x: Any) -> Any:
    return evaluate(x, x.scope.examples) if _is_left_over(x) else x


def _guard_comparisons() -> None:
    plain_equal, plain_at_least = _Symbol.__eq__, shape_poly._geq_decision

    def equal(a: Dim, b: Any, comparer: str) -> bool:
        if a is b or plain_equal(a, b):
            return True
        symbols = _tracing(a)
        if not symbols or (
            comparer.startswith(_SOURCES) and not comparer.startswith(_SIZE_DEPENDENT)
        ):
            return False
        if is_symbolic(b):
            if b.scope is not symbols:
                return False
        elif isinstance(b, float) and b.is_integer():
            b = int(b)
        elif not shape_poly._convertible_to_int(b):
            if isinstance(b, jax.Array) or getattr(b, "ndim", None) is not None:
                symbols.refuse("a size is compared with an array")
            return False
        difference = a - (b if is_symbolic(b) else operator.index(b))
        return is_symbolic(difference) and symbols.is_zero(difference)

    def __eq__(a: Dim, b: Any) -> bool:
        if (_is_left_over(a) or _is_left_over(b)) and _asker(_TRUSTED):
            a, b = _settled(a), _settled(b)
            a, b = (a, b) if is_symbolic(a) else (b, a)
        return equal(a, b, _comparer()) if is_symbolic(a) else bool(a == b)

    def __ne__(a: Dim, b: Any) -> bool:
        if (_is_left_over(a) or _is_left_over(b)) and _asker(_TRUSTED):
            a, b = _settled(a), _settled(b)
        return not a == b

    def at_least(a: Dim, b: Dim, describe: Callable[[], str]) -> bool:
        try:
            return bool(plain_at_least(a, b, describe))
        except shape_poly.InconclusiveDimensionOperation:
            if symbols := _tracing(a, b):
                return symbols.decide(a - b, operator.ge)
            raise

    def extreme(name: str, is_max: bool) -> None:
        plain = getattr(_Symbol, name)

        # Choosing lets `table[:n]` have the size `n`, and not `min(n, 512)`.
        def choose(a: Dim, b: Dim) -> Dim:
            proven = plain(a, b)
            if not _tracing(a) or proven is a or proven is b:
                return proven
            return a if (a >= b if is_max else b >= a) else b

        setattr(_Symbol, name, choose)

    _Symbol.__eq__, _Symbol.__ne__ = __eq__, __ne__
    _Symbol.__bool__ = lambda a: not (symbols := _tracing(a)) or not symbols.is_zero(a)
    shape_poly._geq_decision = at_least
    for name in ("max", "rmax", "min", "rmin"):
        extreme(name, name.endswith("max"))


def _compute_as_python() -> None:
    def replace(name: str, is_reflected: bool) -> None:
        method = f"__{'r' * is_reflected}{name}__"
        plain, operation = getattr(_Symbol, method), getattr(operator, name)

        def compute(a: Dim, b: Any, *modulo: Any) -> Any:
            if not _tracing(a) or not isinstance(b, int | np.integer | float | _Symbol):
                return plain(a, b, *modulo)
            is_root = method == "__pow__" and isinstance(b, int) and b < 0
            if isinstance(b, float) or name == "truediv" or is_root:
                if name in ("floordiv", "mod"):
                    raise Unsupported("a size meets a float in // or %")
                return as_floats(operation, *((b, a) if is_reflected else (a, b)))
            if method == "__rpow__":
                raise Unsupported("an int is raised to the power of a size, which may overflow")
            return plain(a, b, *modulo)

        setattr(_Symbol, method, compute)

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        replace(name, False)
        replace(name, True)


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
    plain = getattr(_Symbol, method)

    def watched(a: Dim, *rest: Any) -> Any:
        symbols = _tracing(a)
        if symbols and (frame := _asker(_TRUSTED)) and not (excused and excused(frame)):
            symbols.refuse(reason)
        return plain(a, *rest)

    setattr(_Symbol, method, watched)


def _pass_for_an_int() -> None:
    plain_copy = _Symbol.__deepcopy__

    def index(a: Dim) -> int:
        if _asker(_TRUSTED):
            if _is_left_over(a):
                return evaluate(a, a.scope.examples)
            if symbols := _tracing(a):
                symbols.refuse(_NEEDS_VALUE)
        raise TypeError(f"'{_Symbol.__name__}' object cannot be interpreted as an integer")

    def missing(a: Dim, name: str) -> Any:
        if hasattr(int, name) and (symbols := _tracing(a)) and _asker(_TRUSTED):
            symbols.refuse(_NEEDS_VALUE)
        raise AttributeError(f"'{_Symbol.__name__}' object has no attribute '{name}'")

    # `isinstance` asks for `__class__` when the real type does not match. Assigning that would
    # change the metaclass, so it goes straight into the namespace, before what resets the caches.
    (namespace,) = gc.get_referents(vars(_Symbol))
    namespace["__class__"] = property(
        lambda a: int if _tracing(a) and _asker(_INSIDERS) else _Symbol
    )
    _Symbol.__index__, _Symbol.__getattr__ = index, missing
    # A copy of the scope would take its guards elsewhere.
    _Symbol.__deepcopy__ = lambda a, memo: a if _tracing(a) else plain_copy(a, memo)
    _void_trace("__int__", _NEEDS_VALUE)
    # A lookup in a set or a dict would miss without ever comparing.
    _void_trace("__hash__", "a size is hashed, as by a set or a dict")
    for method in ("__str__", "__repr__"):
        _void_trace(method, "a size is made into text", _drops_result)


def _allow_where_jax_wants_ints() -> None:
    """In the padding of a strided convolution's gradient, and as an index, as in `x[n - 1]`."""
    lenient = SimpleNamespace(**vars(operator))
    lenient.index = lambda a: a if _tracing(a) else operator.index(a)
    convolution.operator = lenient

    plain_parse = indexing._parse_indices
    indexing._parse_indices = lambda indices, shape: plain_parse(
        tuple(i.dimension_as_value() if _tracing(i) else i for i in indices), shape
    )
