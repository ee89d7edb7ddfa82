"""Steppe's symbolic sizes, in a form that PyTorch's argument parser takes for ints."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

import steppe as sp
from steppe._frontend import Unsupported


class _Node:
    """As much of PyTorch's `SymNode` as `torch.broadcast_shapes` asks for."""

    def is_nested_int(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        raise Unsupported(f"a symbolic size reaches native code ({name}); use int(size)")


class Symbol(torch.SymInt):
    """Arithmetic with ints keeps it symbolic, a comparison guards its outcome, all else pins it."""

    node = _Node()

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

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __sym_max__(self, other: Any) -> Any:
        return max(self, other)

    def __sym_min__(self, other: Any) -> Any:
        return min(self, other)


def wrap(size: Any) -> Any:
    return Symbol(size) if type(size) is sp.Size else size


def shape_of(sizes: Iterable[Any]) -> Any:
    return torch.Size(map(wrap, sizes))


def _binary(apply: Callable[[Any, Any], Any], symbolic: bool, swap: bool) -> Callable[..., Any]:
    def method(self: Symbol, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        ours: Any = self.size
        if symbolic and type(other) in (Symbol, int):
            other = other.size if type(other) is Symbol else other
        elif symbolic and other is None:
            return NotImplemented
        else:
            ours, other = self.pin(), other.pin() if type(other) is Symbol else other
        return wrap(apply(other, ours) if swap else apply(ours, other))

    return method


def _pinned(convert: Callable[[int], object]) -> Callable[[Symbol], object]:
    return lambda self: convert(self.pin())


def _define_operators() -> None:
    symbolic = "add sub mul floordiv mod".split()
    for name in [*symbolic, *"truediv pow and or xor lshift rshift divmod".split()]:
        apply = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        setattr(Symbol, f"__{name}__", _binary(apply, name in symbolic, swap=False))
        setattr(Symbol, f"__r{name}__", _binary(apply, name in symbolic, swap=True))
    for name in "eq ne lt le gt ge".split():
        setattr(Symbol, f"__{name}__", _binary(getattr(operator, name), True, swap=False))
    for name in "int index float hash str repr invert".split():
        setattr(Symbol, f"__{name}__", _pinned(getattr(int, f"__{name}__")))
    for name in "pos floor ceil trunc sym_int".split():
        setattr(Symbol, f"__{name}__", lambda self: self)
    Symbol.__sym_float__ = Symbol.__float__


_define_operators()
