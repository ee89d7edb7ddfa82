"""Steppe's symbolic sizes, in forms that PyTorch's argument parser takes for ints and floats."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

import steppe as sp
from steppe._frontend import Unsupported

# A ratio is compared with a number, without being pinned, if they differ by a few parts in this.
_PRECISION = 1 << 10
# And if that takes no factor above this, so that the guard cannot overflow.
_MAX_FACTOR = 1 << 20


class _Node:
    """As much of PyTorch's `SymNode` as `torch.broadcast_shapes` asks for."""

    def is_nested_int(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        raise Unsupported(f"a symbolic size reaches native code ({name}); use int(size)")


class _Number:
    """What needs the value pins it, so that each other value compiles again."""

    node = _Node()
    pin: Callable[[], Any]

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.pin(), digits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(pinned, inputs), **options)

    def __sym_max__(self: Any, other: Any) -> Any:
        return max(self, other)

    def __sym_min__(self: Any, other: Any) -> Any:
        return min(self, other)


class Symbol(_Number, torch.SymInt):
    """Arithmetic with ints keeps it symbolic, and a comparison guards its outcome."""

    def __init__(self, size: sp.Size) -> None:
        self.size: Any = size

    def pin(self) -> int:
        """From here on it is an int, so that a cache keyed by shapes may outlive the trace."""
        self.size = value = int(self.size)
        return value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `isinstance(n, int)` takes the branch that it takes eagerly.
        return int

    def __bool__(self) -> bool:
        return bool(self.size)

    def __neg__(self) -> Any:
        return wrap(-self.size)

    def __abs__(self) -> Any:
        return wrap(abs(self.size))


class Ratio(_Number, torch.SymFloat):
    """The float `factor * above / below`, of sizes, such as `1 / n` or the scale of a minibatch."""

    def __init__(self, factor: float, above: Any, below: Any, pin: Callable[[], float]) -> None:
        self.factor, self.above, self.below = factor, above, below
        self.pin = pin
        """Repeats Python's own steps, so that the value is rounded as it is eagerly."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def array(self, dtype: sp.DType) -> sp.Array:
        above, below = (sp.full((), size, sp.float64) for size in (self.above, self.below))
        return (self.factor * above / below).astype(dtype)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def side_of(self, number: float) -> int | None:
        """1 or -1 if guards can tell that it is above or below the number."""
        if not (self.factor and math.isfinite(number) and self.above > 0 and self.below > 0):
            return None
        sign, bound = (1 if self.factor > 0 else -1), number / self.factor
        if bound <= 0:
            return sign
        if not 1 / _MAX_FACTOR < bound < _MAX_FACTOR:
            return None
        unit = _PRECISION * math.ceil(1 / bound)
        steps = int(bound * unit)
        if self.above * unit > self.below * (steps + 2):
            return sign
        return -sign if self.above * unit < self.below * (steps - 1) else None


def wrap(size: Any) -> Any:
    return Symbol(size) if type(size) is sp.Size else size


def pinned(value: Any) -> Any:
    return value.pin() if type(value) in (Symbol, Ratio) else value


def shape_of(sizes: Iterable[Any]) -> Any:
    return torch.Size(map(wrap, sizes))


def length(value: Any, /) -> Any:
    """`len`, which Python makes give a true int."""
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)


@contextlib.contextmanager
def symbolic_len(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Hides the built-in `len` from the code that has these globals."""
    hidden = {id(namespace): namespace for namespace in namespaces}.values()
    for namespace in hidden:
        namespace["len"] = length
    try:
        yield
    finally:
        for namespace in hidden:
            del namespace["len"]


def _parts(value: Any) -> tuple[float, Any, Any] | None:
    if type(value) is Ratio:
        return value.factor, value.above, value.below
    if type(value) is Symbol:
        return 1.0, value.size, 1
    return (float(value), 1, 1) if type(value) in (int, float) else None


def _is_whole(factor: float, above: Any, below: Any) -> bool:
    """Whether it is a size itself, as `1.0 * n` is."""
    return factor == 1 and type(above) is sp.Size and type(below) is int and below == 1


def _scale(apply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A product or a quotient that is a float."""
    left, right = _parts(a), _parts(b)
    if left is None or right is None or not math.isfinite(factor := apply(left[0], right[0])):
        return apply(pinned(a), pinned(b))
    above, below = right[1:] if apply is operator.mul else right[:0:-1]
    above, below = left[1] * above, left[2] * below
    if apply is operator.truediv and _is_whole(*left) and _is_whole(*right) and above == below != 0:
        return 1.0
    if below == 0 or type(above) is type(below) is int:
        return apply(pinned(a), pinned(b))
    return Ratio(factor, above, below, lambda: apply(pinned(a), pinned(b)))


_OF_SIZES = frozenset("add sub mul floordiv mod eq ne lt le gt ge".split())
_COMPARISONS = frozenset("eq ne lt le gt ge".split())


def _binary(name: str, swap: bool) -> Callable[..., Any]:
    apply: Any = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, torch.Tensor):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        if name in _OF_SIZES and type(self) is Symbol and type(other) in (Symbol, int):
            return wrap(apply(*(x.size if type(x) is Symbol else x for x in (a, b))))
        if name in ("mul", "truediv"):
            return _scale(apply, a, b)
        is_with_number = name in _COMPARISONS and type(other) in (int, float)
        if is_with_number and type(self) is Ratio and (side := self.side_of(other)) is not None:
            return apply(side, 0)
        return apply(pinned(a), pinned(b))

    return method


def _of_pinned(convert: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda self: convert(self.pin())


def _define_operators() -> None:
    for name in [*_OF_SIZES, *"truediv pow and or xor lshift rshift divmod".split()]:
        setattr(_Number, f"__{name}__", _binary(name, swap=False))
        if name not in _COMPARISONS:
            setattr(_Number, f"__r{name}__", _binary(name, swap=True))
    conversions: list[Any] = [int, float, hash, str, repr, abs, math.floor, math.ceil, math.trunc]
    for convert in [*conversions, operator.index, operator.invert, operator.pos]:
        setattr(_Number, f"__{convert.__name__}__", _of_pinned(convert))
    for name, convert in zip(("sym_int", "sym_float"), conversions):
        setattr(_Number, f"__{name}__", _of_pinned(convert))
    for name in "pos floor ceil trunc sym_int".split():
        setattr(Symbol, f"__{name}__", lambda self: self)


_define_operators()
