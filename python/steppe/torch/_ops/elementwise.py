"""Arithmetic, functions of floats, comparisons and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

import steppe as sp
from steppe import Array
from steppe.nn import functional as F
from steppe.torch._ops.common import (
    Number,
    as_type,
    cast,
    evaluate,
    promoted,
    require,
    result_type,
    widened,
)
from steppe.torch._sizes import pinned
from steppe.torch._table import Autocast, Kind, define, op

# In later versions the gradient at a bound is 0, or is shared if the bound is a tensor.
_CLAMP_KEEPS_TIES = torch.__version__ < "2.14"


def _trunc(x: Array) -> Array:
    return sp.where(x < 0, sp.ceil(x), sp.floor(x)) if x.dtype.is_floating else x


def _sinc(x: Array) -> Array:
    angle = math.pi * sp.where(x == 0, 1, x)
    return sp.where(x == 0, 1, sp.sin(angle) / angle)


def _sinh(x: Array) -> Array:
    # Halved first, so that it overflows no sooner than its result.
    half = x / 2
    return (sp.expm1(half) - sp.expm1(-half)) * (sp.exp(half) + sp.exp(-half)) / 2


def _cosh(x: Array) -> Array:
    return 1 + 2 * sp.square(_sinh(x / 2))


def _times_log(logarithm: Callable[[Array], Array], one: int) -> Callable[[Array, Array], Array]:
    def formula(x: Array, y: Array) -> Array:
        # Where x is 0 and the logarithm is not finite, neither value nor gradient may see it.
        return x * logarithm(sp.where((x == 0) & ((y <= one - 1) | (y == math.inf)), one, y))

    return formula


xlogy = _times_log(sp.log, 1)

_OF_FLOATS: dict[str, Callable[..., Array]] = {
    "exp": sp.exp,
    "exp2 special.exp2": lambda x: 2.0**x,
    "expm1 special.expm1": sp.expm1,
    "log": sp.log,
    "log1p special.log1p": sp.log1p,
    "log2": sp.log2,
    "log10": sp.log10,
    "sqrt": sp.sqrt,
    "rsqrt": sp.rsqrt,
    "reciprocal": sp.reciprocal,
    "sin": sp.sin,
    "cos": sp.cos,
    "tan": sp.tan,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": sp.tanh,
    "atanh arctanh": lambda x: (sp.log1p(x) - sp.log1p(-x)) / 2,
    "sinc special.sinc": _sinc,
    "sigmoid special.expit": sp.sigmoid,
    "erf special.erf": sp.erf,
    "erfinv special.erfinv": sp.erfinv,
    "lgamma special.gammaln": sp.lgamma,
    "digamma special.digamma special.psi": sp.digamma,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "true_divide __truediv__ __div__": sp.divide,
    "__rtruediv__ __rdiv__": lambda x, other: other / x,
    "logaddexp": sp.logaddexp,
    "logaddexp2": lambda a, b: sp.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "xlogy special.xlogy": xlogy,
    "special.xlog1py": _times_log(sp.log1p, 0),
}
_OF_NUMBERS: dict[str, Callable[..., Array]] = {
    "neg negative __neg__": sp.negative,
    "abs absolute __abs__": sp.abs,
    "sign sgn": lambda x: sp.where(sp.isnan(x), 0, sp.sign(x)),
    "floor": sp.floor,
    "ceil": sp.ceil,
    "trunc fix": _trunc,
    "frac": lambda x: x - _trunc(x),
    "relu F.relu": sp.relu,
    "mul multiply __mul__ __rmul__": sp.multiply,
    "maximum": sp.maximum,
    "minimum": sp.minimum,
    "fmax": lambda a, b: sp.where((a >= b) | sp.isnan(b), a, b),
    "fmin": lambda a, b: sp.where((a <= b) | sp.isnan(b), a, b),
    "bitwise_and __and__ __rand__": sp.bitwise_and,
    "bitwise_or __or__ __ror__": sp.bitwise_or,
    "bitwise_xor __xor__ __rxor__": sp.bitwise_xor,
    "bitwise_not __invert__": sp.invert,
    "bitwise_left_shift __lshift__": sp.left_shift,
    "bitwise_right_shift __rshift__": sp.right_shift,
}
_TESTS: dict[str, Callable[..., Array]] = {
    "eq __eq__": sp.equal,
    "ne not_equal __ne__": sp.not_equal,
    "lt less __lt__": sp.less,
    "le less_equal __le__": sp.less_equal,
    "gt greater __gt__": sp.greater,
    "ge greater_equal __ge__": sp.greater_equal,
    "isnan": sp.isnan,
    "isinf": sp.isinf,
    "isfinite": sp.isfinite,
    "isposinf": lambda x: sp.isinf(x) & (x > 0),
    "isneginf": lambda x: sp.isinf(x) & (x < 0),
    "isreal": lambda x: sp.ones(x.shape, sp.bool),
    "logical_not": sp.logical_not,
    "logical_and": sp.logical_and,
    "logical_or": sp.logical_or,
    "logical_xor": sp.logical_xor,
}


def _formula(formula: Callable[..., Array], floats: bool, *operands: Number, **other: Any) -> Array:
    if other.keys() - {"other"}:
        raise TypeError(f"unexpected keywords: {', '.join(other)}")
    return evaluate(formula, *operands, *other.values(), floats=floats)


def _test(test: Callable[..., Array], x: Number, other: Number | None = None) -> Array:
    return test(x) if other is None else test(*promoted(x, other))


for names, function in _OF_FLOATS.items():
    define(names, functools.partial(_formula, function, True))
for names, function in _OF_NUMBERS.items():
    define(names, functools.partial(_formula, function, False))
for names, function in _TESTS.items():
    define(names, functools.partial(_test, function), Kind.CONSTANT)


def _scaled(x: Array, alpha: float) -> Array:
    return x if alpha == 1 else x * pinned(alpha)


@op("add __add__ __radd__")
def add(x: Number, other: Number, *, alpha: float = 1) -> Array:
    return evaluate(lambda a, b: a + _scaled(b, alpha), x, other)


@op("sub subtract __sub__")
def sub(x: Number, other: Number, *, alpha: float = 1) -> Array:
    return evaluate(lambda a, b: a - _scaled(b, alpha), x, other)


@op("rsub __rsub__")
def rsub(x: Number, other: Number, *, alpha: float = 1) -> Array:
    return sub(other, x, alpha=alpha)


def _dividing(formula: Callable[[Array, Array], Array], x: Number, other: Number) -> Array:
    if not result_type(x, other).is_floating:
        require(sp.asarray(other) != 0)
    return evaluate(formula, x, other)


def _truncated_quotient(a: Array, b: Array) -> Array:
    if a.dtype.is_floating:
        return _trunc(a / b)
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _fmod(a: Array, b: Array) -> Array:
    sign: Array = sp.where(a < 0, -1, 1).astype(a.dtype)
    return sp.remainder(a * sign, sp.abs(b)) * sign


@op("div divide")
def div(x: Number, other: Number, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return evaluate(sp.divide, x, other, floats=True)
    formulas = {"floor": sp.floor_divide, "trunc": _truncated_quotient}
    return _dividing(formulas[rounding_mode], x, other)


define("floor_divide __floordiv__", lambda x, other: _dividing(sp.floor_divide, x, other))
define("__rfloordiv__", lambda x, other: _dividing(sp.floor_divide, other, x))
define("remainder __mod__", lambda x, other: _dividing(sp.remainder, x, other))
define("__rmod__", lambda x, other: _dividing(sp.remainder, other, x))
define("fmod", lambda x, other: _dividing(_fmod, x, other))


@op("pow __pow__")
def power(x: Number, exponent: Number) -> Array:
    if not result_type(x, exponent).is_floating:
        require(sp.asarray(exponent) >= 0)
    if isinstance(exponent, Array):
        return evaluate(sp.power, x, exponent)
    if exponent == 0.5:
        return evaluate(sp.sqrt, x, floats=True)
    return evaluate(lambda base, _: base**exponent, x, exponent)


define("square", lambda x: evaluate(lambda y, _: sp.square(y), x, 2))
define("__rpow__", lambda x, other: power(other, x))


@op("round special.round")
def round_(x: Array, *, decimals: int = 0) -> Array:
    if decimals == 0:
        return sp.round(x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return cast(sp.round(widened(x) * scale) / scale, x.dtype)
    return cast(sp.round(widened(x) / scale) * scale, x.dtype)


def _bounded(x: Array, min: Number | None, max: Number | None, keeps_ties: bool) -> Array:
    """With `keeps_ties`, the gradient at a bound goes to `x`. A NaN in any of the three passes."""
    sides = (sp.less, sp.greater) if keeps_ties else (sp.less_equal, sp.greater_equal)
    for bound, exceeds in zip((min, max), sides):
        if bound is not None:
            limit = as_type(bound, x.dtype)
            is_taken = exceeds(x, limit)
            if isinstance(bound, Array) or bound != bound:
                is_taken |= sp.isnan(limit)
            x = sp.where(is_taken, limit, x)
    return x


@op("clamp clip")
def clamp(x: Array, min: Number | None = None, max: Number | None = None) -> Array:
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds:
        raise ValueError("give min or max")
    x = cast(x, result_type(x, *bounds))
    if _CLAMP_KEEPS_TIES or not isinstance(bounds[0], Array):
        return _bounded(x, min, max, _CLAMP_KEEPS_TIES)
    x = x if min is None else sp.maximum(x, as_type(min, x.dtype))
    return x if max is None else sp.minimum(x, as_type(max, x.dtype))


define("clamp_min", lambda x, min: clamp(x, min))
define("clamp_max", lambda x, max: clamp(x, None, max))


@op("torch.where")
def where(condition: Array, input: Number, other: Number) -> Array:
    if condition.dtype != sp.bool:
        raise TypeError("the condition must be bool")
    return sp.where(condition, *promoted(input, other))


define("Tensor.where", lambda x, condition, other: where(condition, x, other))


@op("masked_fill")
def masked_fill(x: Array, mask: Array, value: Number) -> Array:
    return where(mask, as_type(value, x.dtype), x)


@op("lerp")
def lerp(x: Array, end: Array, weight: Number) -> Array:
    def formula(a: Array, b: Array, w: Array) -> Array:
        return sp.where(sp.abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))

    return evaluate(formula, x, end, weight)


@op("addcmul")
def addcmul(x: Array, tensor1: Array, tensor2: Array, *, value: float = 1) -> Array:
    return evaluate(lambda a, b, c: a + _scaled(b, value) * c, x, tensor1, tensor2)


@op("addcdiv")
def addcdiv(x: Array, tensor1: Array, tensor2: Array, *, value: float = 1) -> Array:
    return evaluate(lambda a, b, c: a + _scaled(b, value) / c, x, tensor1, tensor2, floats=True)


@op("logit special.logit")
def logit(x: Array, eps: float | None = None) -> Array:
    def formula(p: Array) -> Array:
        p = p if eps is None else _bounded(p, eps, 1 - eps, keeps_ties=True)
        return sp.log(p / (1 - p))

    return evaluate(formula, x, floats=True)


@op("nan_to_num")
def nan_to_num(
    x: Array, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    return sp.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


@op("isclose", Kind.CONSTANT)
def isclose(
    x: Array, other: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return sp.isclose(x, other, rtol, atol, equal_nan)


@op("heaviside", Kind.CONSTANT)
def heaviside(x: Array, values: Array) -> Array:
    return sp.stop_gradient(sp.where(x == 0, values, (x > 0).astype(x.dtype)))


def _activation(formula: Callable[..., Array], x: Array, *args: Any, **named: Any) -> Array:
    return cast(formula(widened(x), *args, **named), x.dtype)


def _hardtanh(x: Array, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    if min_val > max_val:
        raise ValueError("min_val is greater than max_val")
    return sp.where(x <= min_val, min_val, sp.where(x >= max_val, max_val, x))


def _hardsigmoid(x: Array) -> Array:
    return _hardtanh(x + 3, 0.0, 6.0) / 6


def _softshrink(x: Array, lambd: float = 0.5) -> Array:
    if lambd < 0:
        raise ValueError("lambd is negative")
    return sp.where(sp.abs(x) <= lambd, 0, x - sp.sign(x) * lambd)


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "F.gelu": F.gelu,
    "F.silu": F.silu,
    "F.mish": F.mish,
    "F.elu": F.elu,
    "F.leaky_relu": F.leaky_relu,
    "F.softplus": F.softplus,
    "F.logsigmoid": F.logsigmoid,
    "selu F.selu": lambda x: _SELU_SCALE * F.elu(x, _SELU_ALPHA),
    "celu F.celu": lambda x, alpha=1.0: sp.where(
        x > 0, x, alpha * sp.expm1(sp.where(x > 0, 0, x) * (1 / alpha))
    ),
    "F.hardtanh": _hardtanh,
    "F.relu6": lambda x: _hardtanh(x, 0.0, 6.0),
    "F.hardsigmoid": _hardsigmoid,
    "F.hardswish": lambda x: x * _hardsigmoid(x),
    "hardshrink F.hardshrink": lambda x, lambd=0.5: sp.where(sp.abs(x) <= lambd, 0, x),
    "F.softshrink": _softshrink,
    "threshold F.threshold": lambda x, threshold, value: sp.where(x <= threshold, value, x),
}
for names, function in _ACTIVATIONS.items():
    define(names, functools.partial(_activation, function))


@op("prelu F.prelu", autocast=Autocast.LOWER)
def prelu(x: Array, weight: Array) -> Array:
    slopes = weight.reshape([-1] + [1] * (x.ndim - 2) if x.ndim > 1 else [])
    return sp.where(x > 0, x, x * slopes)
