"""Turns the forms in which JAX spells things into those that Steppe can run, or runs best."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from steppe.jax._floats import in_float64
from steppe.jax._loops import rewrite_scan
from steppe.jax._program import Node, Value

_VIEWS = {"broadcast_in_dim", "reshape", "rev", "slice", "squeeze", "transpose"}
_IDENTITIES = {"copy", "name", "optimization_barrier", "random_clone", "stop_gradient"}
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "lt": np.less,
    "mul": np.multiply,
    "neg": np.negative,
    "nextafter": np.nextafter,
    "sub": np.subtract,
}


def rewrite(node: Node) -> Sequence[Value] | None:
    if node.name in _IDENTITIES:
        return node.operands
    if node.name == "scan":
        return rewrite_scan(node)
    if node.name == "device_put":
        return None if any(node.params["devices"]) else node.operands
    if len(node.results) != 1:
        return None
    result = node.results[0]
    if rounded := in_float64(node):
        return [rounded]
    if (fill := _fold(node)) is not None:
        return [Value(result.shape, result.dtype, fill=fill)]
    better = _PATTERNS[node.name](node, *node.operands) if node.name in _PATTERNS else None
    if better and better.shape == result.shape and better.dtype == result.dtype:
        return [better]
    return None


def _fold(node: Node) -> Any:
    dtype = node.results[0].dtype
    if node.name == "platform_index":
        choices = enumerate(node.params["platforms"])
        return next((dtype.type(i) for i, names in choices if not names or "cpu" in names), None)
    fills = [x.fill for x in node.operands]
    if not fills or any(fill is None for fill in fills):
        return None
    if node.name in _VIEWS:
        return fills[0]
    with np.errstate(all="ignore"):
        if node.name == "convert_element_type":
            # NumPy does not saturate.
            exact = jnp.issubdtype(dtype, jnp.floating) or fills[0].dtype.kind in "biu"
            return fills[0].astype(dtype) if exact and fills[0].dtype.kind != "c" else None
        result = _FOLDS[node.name](*fills) if node.name in _FOLDS else None
    return result if result is not None and result.dtype == dtype else None


def _other(node: Node | None, number: float) -> Value | None:
    """The operand that a commutative operation pairs with `number`."""
    if node is None:
        return None
    for known, other in (node.operands, node.operands[::-1]):
        if known.fill is not None and known.fill == known.dtype.type(number):
            return other
    return None


def _add(node: Node, a: Value, b: Value) -> Value | None:
    return _other(node, 0)


def _multiply(node: Node, a: Value, b: Value) -> Value | None:
    # `jax.nn.gelu` is `0.5 * x * erfc(-x * sqrt(0.5))`, and a general `erfc` costs far more.
    if (erfc := b.made_by("erfc")) and (x := _other(a.made_by("mul"), 0.5)):
        negated = _other(erfc.operands[0].made_by("mul"), math.sqrt(0.5))
        if negated and (negation := negated.made_by("neg")) and negation.operands[0] is x:
            return node.derive("gelu", x).result(x.shape, x.dtype)
    return _other(node, 1)


def _subtract(node: Node, a: Value, b: Value) -> Value | None:
    """`jax.random.uniform` writes random bits into the fraction of 1.0, and takes 1 away."""
    if not (cast := a.made_by("bitcast_convert_type")) or not b.is_filled_with(1):
        return None
    word = cast.operands[0]
    if not jnp.issubdtype(a.dtype, jnp.floating) or word.dtype != f"uint{8 * a.dtype.itemsize}":
        return None
    fraction = _other(word.made_by("or"), np.ones((), a.dtype).view(word.dtype).item())
    if not fraction or not (shift := fraction.made_by("shift_right_logical")):
        return None
    bits, distance = shift.operands
    if widening := bits.made_by("convert_element_type"):
        bits = widening.operands[0]
    digits = int(jnp.finfo(a.dtype).nmant)
    draw = bits.made_by("random_bits")
    if not draw or not distance.is_filled_with(draw.params["bit_width"] - digits):
        return None
    if bits.dtype.itemsize > word.dtype.itemsize:
        return None
    unit = node.derive("random_unit", *draw.operands, **draw.params, digits=digits)
    return unit.result(bits.shape, a.dtype)


def _maximum(node: Node, a: Value, b: Value) -> Value | None:
    if x := _other(node, 0):
        x.rectified = node.results[0]
    # Softmax takes a maximum with minus infinity, which would end the region of an attention.
    return _other(node, -math.inf) if jnp.issubdtype(a.dtype, jnp.floating) else None


def _greater(node: Node, a: Value, b: Value) -> Value | None:
    """The derivative of a ReLU looks at its input, which would be stored as well as its output."""
    if not a.rectified or a.rectified.shape != a.shape or not b.is_filled_with(0):
        return None
    return node.derive("gt", a.rectified, b).result(node.results[0].shape, node.results[0].dtype)


def _shift(node: Node, x: Value, distance: Value) -> Value | None:
    """`signbit`, which Keras's `argmax` uses, shifts away the other bits of a float."""
    cast = x.made_by("bitcast_convert_type")
    if not cast or not distance.is_filled_with(8 * x.dtype.itemsize - 1):
        return None
    (number,) = cast.operands
    if not jnp.issubdtype(number.dtype, jnp.floating):
        return None
    return node.derive("sign_mask", number).result(number.shape, x.dtype)


def _select(node: Node, which: Value, *cases: Value) -> Value | None:
    known = which.fill is not None and 0 <= int(which.fill) < len(cases)
    return cases[int(which.fill)] if known else None


def _convert(node: Node, x: Value) -> Value:
    """A change of weakness alone, which only JAX needs to know of."""
    return x


def _transpose(node: Node, x: Value) -> Value | None:
    """Exchanges the operands of a product whose last axis would come from the left one.

    JAX writes the gradient of a weight, and the second product of attention, that way round.
    """
    if not (product := x.made_by("dot_general")):
        return None
    left, right = product.operands
    summed, batch = product.params["dimension_numbers"]
    first = len(batch[0])
    middle = len(left.shape) - len(summed[0])
    order = node.params["permutation"]
    if not order or not first <= order[-1] < middle:
        return None
    axes = [*range(first), *range(middle, len(order)), *range(first, middle)]
    params = {**product.params, "dimension_numbers": (summed[::-1], batch[::-1])}
    exchanged = product.derive("dot_general", right, left, **params)
    value = exchanged.result([x.shape[axis] for axis in axes], x.dtype)
    rest = tuple(axes.index(axis) for axis in order)
    if rest == tuple(range(len(rest))):
        return value
    return node.derive("transpose", value, permutation=rest).result(node.results[0].shape, x.dtype)


# Each gives a value equal to the node's result, provided that it has the same shape and type.
_PATTERNS: dict[str, Callable[..., Value | None]] = {
    "add": _add,
    "add_any": _add,
    "convert_element_type": _convert,
    "gt": _greater,
    "max": _maximum,
    "mul": _multiply,
    "select_n": _select,
    "shift_right_arithmetic": _shift,
    "sub": _subtract,
    "transpose": _transpose,
}
