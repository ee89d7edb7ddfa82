"""Holds large matrices in variables, which Steppe keeps packed for products between calls.

A JAX array never changes, so a variable stays right for as long as the same object is passed.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

import steppe as sp
from steppe.jax._devices import LARGE, source_of
from steppe.jax._program import Node, Value
from steppe.jax._sizes import is_symbolic
from steppe.jax._types import dtype_of

Matrix = tuple[int, int]

# Copying and packing a matrix costs about what this many calls save.
_CALLS_TO_REPAY = 4
_FREE_COPIES = 3


def weights_of(nodes: Iterable[Node], outputs: Sequence[Value]) -> dict[Value, Matrix]:
    """The large arguments and constants that are only ever the right operand of products."""
    uses: dict[Value, set[Matrix | None]] = {value: {None} for value in outputs}
    for node in nodes:
        for place, value in enumerate(node.operands):
            if value.node is None and value.fill is None:
                is_right = node.name == "dot_general" and place == 1
                uses.setdefault(value, set()).add(_as_matrix(node, value) if is_right else None)
    return {value: shape for value, (shape, *others) in uses.items() if shape and not others}


def _as_matrix(product: Node, right: Value) -> Matrix | None:
    (_, summed), (_, batch) = product.params["dimension_numbers"]
    shape, rank = right.shape, len(right.shape)
    if batch or any(map(is_symbolic, shape)) or math.prod(shape) < LARGE:
        return None
    # The engine would not pack a half type, so the copy would gain nothing.
    if dtype_of(right.dtype) not in (sp.float32, sp.float64) or len(summed) in (0, rank):
        return None
    for first, cut in ((0, len(summed)), (rank - len(summed), rank - len(summed))):
        if list(summed) == list(range(first, first + len(summed))):
            return math.prod(shape[:cut]), math.prod(shape[cut:])
    return None


class _Argument:
    """Gives what to pass for one argument: a variable, unless the argument keeps changing."""

    def __init__(self, shape: Matrix) -> None:
        self._shape = shape
        self._variable: sp.Variable | None = None
        self._source: Callable[[], object] = lambda: None
        self._is_copied = False
        self._credit = _FREE_COPIES * _CALLS_TO_REPAY

    def __call__(self, x: Any, dtype: Any) -> Any:
        if not isinstance(x, jax.Array):
            return np.asarray(x, dtype)
        source = source_of(x)
        source = x if source is None else source
        if self._source() is source:
            self._credit = min(self._credit + 1, _FREE_COPIES * _CALLS_TO_REPAY)
        else:
            self._is_copied, self._source = False, weakref.ref(source)
        if self._is_copied:
            return self._variable
        host = np.asarray(x, dtype)
        if self._credit < _CALLS_TO_REPAY:
            self._variable = None
            return host
        if self._variable is None:
            self._variable = sp.Variable(host.reshape(self._shape))
        else:
            self._variable.assign(host.reshape(self._shape))
        self._is_copied, self._credit = True, self._credit - _CALLS_TO_REPAY
        return self._variable


class Weights:
    """The variables that the plans of one function share."""

    def __init__(self) -> None:
        self._arguments: weakref.WeakValueDictionary[tuple[int, Matrix], _Argument]
        self._arguments = weakref.WeakValueDictionary()
        self._constants: weakref.WeakValueDictionary[tuple[int, Matrix], sp.Variable]
        self._constants = weakref.WeakValueDictionary()

    def argument(self, place: int, shape: Matrix) -> Callable[[Any, Any], Any]:
        return self._arguments.setdefault((place, shape), _Argument(shape))

    def constant(self, x: Any, shape: Matrix) -> sp.Variable:
        # A plan that holds the variable holds `x` too, so its id cannot be taken by another.
        variable = self._constants.get((id(x), shape))
        if variable is None:
            variable = sp.Variable(np.asarray(x).reshape(shape))
            self._constants[id(x), shape] = variable
        return variable
