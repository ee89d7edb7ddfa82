"""Python's floating arithmetic on sizes, which is done in float64.

JAX would make `0.3 * n` a float32 product, which is over 15 when `n` is 50, and so a mask or a
count made from it would be one too large.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from steppe.jax._program import Node, Value
from steppe.jax._sizes import Dim, is_symbolic

_ARITHMETIC = {"add", "div", "integer_pow", "mul", "neg", "pow", "sub"}
_DOUBLE = np.dtype(np.float64)

_size_as_float = Primitive("size_as_float")
_size_as_float.def_abstract_eval(lambda dim: jax.typeof(1.0))


def as_floats(operation: Callable[[Any, Any], Any], *operands: Dim | float) -> Any:
    """Traces an operation on sizes and numbers, marked so that `in_float64` will know it."""
    result = operation(
        *(_size_as_float.bind(dim=x) if is_symbolic(x) else float(x) for x in operands)
    )
    is_weak = not any(isinstance(x, np.generic) for x in operands)
    return result if is_weak else result.astype(result.dtype)


def in_float64(node: Node) -> Value | None:
    """The node's result rounded from float64, if Python would have computed it."""
    if node.name == "size_as_float":
        operands = []
    elif node.name in _ARITHMETIC and any(x.exact and x.node for x in node.operands):
        operands = [exact for x in node.operands if (exact := _exact(x))]
    else:
        return None
    if len(operands) != len(node.operands):
        return None
    exact = node.derive(node.name, *operands, **node.params).result((), _DOUBLE)
    rounded = node.derive("convert_element_type", exact).result((), node.results[0].dtype)
    rounded.exact = exact
    return rounded


def _exact(x: Value) -> Value | None:
    conversion = x.made_by("convert_element_type")
    if conversion and (size := conversion.operands[0].made_by("dim_as_value")):
        return size.derive("size_as_float", **size.params).result((), _DOUBLE)
    return x.exact
