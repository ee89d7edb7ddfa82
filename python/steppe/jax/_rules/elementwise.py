"""Arithmetic, comparisons, bits and functions of floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

import steppe as sp
from steppe import Array
from steppe.jax._interpreter import RULES, Op, rule
from steppe.jax._rows import ELEMENTWISE

_SAME: dict[str, Callable[..., Array]] = {
    **{
        name: getattr(sp, name)
        for name in "abs add ceil cos erf exp expm1 floor lgamma log log1p rsqrt sign sin "
        "sqrt square tan tanh".split()
    },
    "add_any": sp.add,
    "and": sp.bitwise_and,
    "clamp": lambda low, x, high: sp.minimum(sp.maximum(x, low), high),
    "digamma": lambda x: sp.where(x == 0, sp.nan, sp.digamma(x)),
    "eq": sp.equal,
    "erf_inv": sp.erfinv,
    "ge": sp.greater_equal,
    "gelu": sp.nn.functional.gelu,
    "gt": sp.greater,
    "is_finite": sp.isfinite,
    "le": sp.less_equal,
    "le_to": lambda a, b: (a <= b) | sp.isnan(b),
    "logistic": sp.sigmoid,
    "lt": sp.less,
    "lt_to": lambda a, b: (a < b) | (sp.isnan(b) & ~sp.isnan(a)),
    "max": sp.maximum,
    "min": sp.minimum,
    "ne": sp.not_equal,
    "neg": sp.negative,
    "not": sp.invert,
    "or": sp.bitwise_or,
    "shift_left": sp.left_shift,
    "sub": sp.subtract,
    "xor": sp.bitwise_xor,
}
RULES.update(dict.fromkeys(_SAME, lambda op, *operands: _SAME[op.name](*operands)))


def _formula(name: str) -> Callable[[Callable[[Array], Array]], None]:
    """Registers a function of floats that takes several steps, which half types must not round."""

    def register(function: Callable[[Array], Array]) -> None:
        RULES[name] = lambda op, x: function(
            x.astype(sp.promote_types(x.dtype, sp.float32))
        ).astype(op.dtype)

    return register


def _with_sign_of(x: Array, magnitude: Array) -> Array:
    return sp.where(x < 0, -magnitude, magnitude)


@_formula("exp2")
def _exp2(x: Array) -> Array:
    return sp.exp(x * math.log(2))


@_formula("cosh")
def _cosh(x: Array) -> Array:
    # The square of this overflows only when the result does.
    root = sp.exp(0.5 * abs(x))
    return 0.5 * root * root + 0.5 / (root * root)


@_formula("sinh")
def _sinh(x: Array) -> Array:
    root, small = sp.exp(0.5 * abs(x)), sp.expm1(abs(x))
    large = 0.5 * root * root - 0.5 / (root * root)
    return _with_sign_of(x, sp.where(abs(x) < 1, 0.5 * (small + small / (small + 1)), large))


@_formula("atanh")
def _atanh(x: Array) -> Array:
    return 0.5 * (sp.log1p(x) - sp.log1p(-x))


# Past this, 1 is lost beside a square in float64, and the square may overflow in float32.
_HUGE = 1e9


@_formula("asinh")
def _asinh(x: Array) -> Array:
    size = abs(x)
    usual = sp.log1p(size + x * x / (1 + sp.sqrt(1 + x * x)))
    return _with_sign_of(x, sp.where(size > _HUGE, sp.log(size) + math.log(2), usual))


@_formula("acosh")
def _acosh(x: Array) -> Array:
    usual = sp.log1p(x - 1 + sp.sqrt(x - 1) * sp.sqrt(x + 1))
    return sp.where(x > _HUGE, sp.log(x) + math.log(2), usual)


# Past this, erfc underflows in float64.
_LAST_ERFC = 26.5


@functools.cache
def _erfc_series(degree: int) -> np.polynomial.Chebyshev:
    """`log(erfc(z) / t) + z * z` as a function of `t = 2 / (2 + z)`, in which it is smooth."""

    def exponent(t: float) -> float:
        z = 2 / t - 2
        return math.log(math.erfc(z) / t) + z * z

    domain = [2 / (2 + _LAST_ERFC), 1]
    return np.polynomial.Chebyshev.interpolate(np.vectorize(exponent), degree, domain)


@_formula("erfc")
def _erfc(x: Array) -> Array:
    """Unlike `1 - erf(x)`, accurate in the tail."""
    series = _erfc_series(22 if x.dtype == sp.float64 else 10)
    t = 2 / (2 + abs(x))
    offset, scale = map(float, series.mapparms())
    u = offset + scale * t
    first, *rest = map(float, series.coef)
    # Clenshaw's recurrence.
    this = later = sp.zeros((), x.dtype)
    for coefficient in reversed(rest):
        this, later = coefficient + 2 * u * this - later, this
    tail = t * sp.exp(first + u * this - later - x * x)
    return sp.where(x < 0, 2 - tail, tail)


@rule("mul")
def _multiply(op: Op, a: Array, b: Array) -> Array:
    return a.astype(op.dtype) * b.astype(op.dtype)


def _quotient(a: Array, b: Array) -> Array:
    """Of integers, rounded towards zero. Dividing by zero sets every bit."""
    floor = a // b
    inexact = ((a < 0) != (b < 0)) & (floor * b != a)
    return sp.where(b == 0, ~sp.zeros((), a.dtype), floor + inexact.astype(a.dtype))


@rule("div")
def _divide(op: Op, a: Array, b: Array) -> Array:
    return a / b if op.dtype.is_floating else _quotient(a, b)


@rule("rem")
def _remainder(op: Op, a: Array, b: Array) -> Array:
    return _with_sign_of(a, abs(a) % abs(b)) if op.dtype.is_floating else a - _quotient(a, b) * b


@rule("pow")
def _power(op: Op, a: Array, b: Array) -> Array:
    if b.dtype.is_floating:
        return sp.power(a, b)
    # A half type would round the exponent, and with it the sign.
    wide = sp.promote_types(a.dtype, sp.float32)
    return sp.power(a.astype(wide), b.astype(wide)).astype(op.dtype)


@rule("integer_pow")
def _integer_power(op: Op, x: Array) -> Array:
    exponent = int(op["y"])
    if exponent == 0:
        return sp.ones(op.shape, op.dtype)
    result = x
    for digit in f"{abs(exponent):b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result if exponent > 0 else 1 / result


@rule("round")
def _round(op: Op, x: Array) -> Array:
    if op["rounding_method"].name == "TO_NEAREST_EVEN":
        return sp.round(x)
    whole = sp.floor(abs(x))
    return _with_sign_of(x, sp.where(abs(x) - whole >= 0.5, whole + 1, whole))


@rule("shift_right_arithmetic")
def _shift_right_arithmetic(op: Op, x: Array, distance: Array) -> Array:
    op.require(op.dtype != sp.uint8, "for uint8")
    signed = sp.int32 if op.dtype == sp.uint32 else op.dtype
    return (x.astype(signed) >> distance.astype(signed)).astype(op.dtype)


@rule("shift_right_logical")
def _shift_right_logical(op: Op, x: Array, distance: Array) -> Array:
    if op.dtype == sp.int64:
        return sp.where(distance == 0, x, (x >> 1 & (2**63 - 1)) >> (distance - 1))
    unsigned = sp.uint32 if op.dtype == sp.int32 else op.dtype
    return (x.astype(unsigned) >> distance.astype(unsigned)).astype(op.dtype)


@rule("select_n")
def _select(op: Op, which: Array, *cases: Array) -> Array:
    if which.dtype == sp.bool_:
        return sp.where(which, cases[-1], cases[0])
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        result = sp.where(which >= number, case, result)
    return result


@rule("convert_element_type")
def _convert(op: Op, x: Array) -> Array:
    return x.astype(op.dtype)


@rule("bitcast_convert_type")
def _bitcast(op: Op, x: Array) -> Array:
    words = (sp.int32, sp.uint32)
    op.require(x.dtype in words and op.dtype in words, f"from {x.dtype} to {op.dtype}")
    return x.astype(op.dtype)


@rule("sign_mask")
def _sign_mask(op: Op, x: Array) -> Array:
    """-1 where a float has its sign bit, though never for NaN."""
    return -((x < 0) | (1 / x < 0)).astype(op.dtype)


@rule("reduce_precision")
def _reduce_precision(op: Op, x: Array) -> Array:
    """Rematerialisation uses this, with a type's own precision, to keep XLA from widening."""
    own = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23), "float64": (11, 52)}
    op.require((op["exponent_bits"], op["mantissa_bits"]) == own[x.dtype.name], "where it rounds")
    return x


ELEMENTWISE.update(name for name, function in RULES.items() if function.__module__ == __name__)
