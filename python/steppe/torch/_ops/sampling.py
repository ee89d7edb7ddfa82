"""Random draws and dropout."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import steppe as sp
from steppe import Array, prob
from steppe._frontend import Unsupported
from steppe.nn import functional as F
from steppe.torch._memory import THEIR_TYPES
from steppe.torch._ops.common import Number, cast, default_float, listed, promoted, require
from steppe.torch._ops.creation import chosen_type
from steppe.torch._table import Kind, define
from steppe.torch._tracer import current


def _draw(rule: Callable[..., Array], *args: Any, generator: Any = None, **named: Any) -> Array:
    if generator is not None:
        raise Unsupported("a draw has a generator of its own")
    current().is_random = True
    return rule(*args, **named)


def _random(names: str, rule: Callable[..., Array]) -> None:
    define(names, functools.partial(_draw, rule), Kind.CONSTANT)


def _define_standard(name: str, draw: Callable[..., Array]) -> None:
    def plain(*sizes: Any, size: Any = None, dtype: Any = None, **options: Any) -> Array:
        return draw(size=listed(sizes, size), dtype=chosen_type(dtype, default_float(), options))

    def like(x: Array, *, dtype: Any = None, **options: Any) -> Array:
        return draw(size=x.shape, dtype=chosen_type(dtype, x.dtype, options))

    _random(f"torch.{name}", plain)
    _random(f"torch.{name}_like", like)


def _randint(*args: Any, size: Any = None, dtype: Any = None, **options: Any) -> Array:
    bounds, size = (args[:-1], args[-1]) if size is None else (args, size)
    bounds += tuple(options.pop(name) for name in ("low", "high") if name in options)
    low, high = (0, *bounds)[-2:]
    return cast(sp.random.randint(low, high, size, sp.int64), chosen_type(dtype, sp.int64, options))


def _randperm(n: int, *, dtype: Any = None, **options: Any) -> Array:
    return cast(sp.random.permutation(sp.arange(n)), chosen_type(dtype, sp.int64, options))


def _normal(
    mean: Number, std: Number = 1.0, size: Sequence[int] | None = None, **options: Any
) -> Array:
    loc, scale = sp.stop_gradient(promoted(mean * 1.0, std))
    require(scale >= 0)
    dtype = chosen_type(options.pop("dtype", None), loc.dtype, options)
    shape = sp.broadcast_shapes(loc.shape, scale.shape) if size is None else size
    return cast(sp.random.normal(size=shape, dtype=dtype) * scale + loc, dtype)


def _bernoulli(x: Array, p: Number | None = None) -> Array:
    chance = sp.stop_gradient(sp.asarray(x if p is None else p))
    require((chance >= 0) & (chance <= 1))
    return sp.random.bernoulli(chance, x.shape).astype(x.dtype)


def _multinomial(x: Array, num_samples: int, replacement: bool = False) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError("expected a vector or a matrix")
    require((x >= 0) & sp.isfinite(x))
    require((x > 0).sum(-1) >= (1 if replacement else num_samples))
    logits = sp.log(sp.stop_gradient(x))
    if replacement:
        return sp.random.categorical(logits, size=(num_samples, *x.shape[:-1])).T.astype(sp.int64)
    return sp.top_k(logits + sp.random.gumbel(size=x.shape), num_samples)[1]


def _uniform(x: Array, low: float = 0.0, to: float = 1.0) -> Array:
    return sp.random.uniform(low, to, x.shape, x.dtype)


def _gamma(concentration: Array) -> Array:
    draw = prob.Gamma(concentration, 1.0).rsample()
    return sp.maximum(draw, torch.finfo(THEIR_TYPES[draw.dtype]).tiny)


def _poisson(rate: Array) -> Array:
    require(rate >= 0)
    return prob.Poisson(sp.stop_gradient(rate)).sample().astype(rate.dtype)


define("torch._standard_gamma", functools.partial(_draw, _gamma))
_random("torch.poisson", _poisson)
_define_standard("rand", sp.random.uniform)
_define_standard("randn", sp.random.normal)
_random("torch.randint", _randint)
_random("torch.randperm", _randperm)
_random("torch.normal", _normal)
_random("bernoulli", _bernoulli)
_random("Tensor.bernoulli_", lambda x, p=0.5: _bernoulli(x, p))
_random("multinomial", _multinomial)
_random("Tensor.uniform_", _uniform)
_random(
    "Tensor.normal_", lambda x, mean=0.0, std=1.0: sp.random.normal(mean, std, x.shape, x.dtype)
)
_random(
    "Tensor.exponential_", lambda x, lambd=1.0: sp.random.exponential(1 / lambd, x.shape, x.dtype)
)


def dropout(x: Array, p: float = 0.5, training: bool = True, *, rank: int | None = None) -> Array:
    """With `rank`, drops whole channels of a batch of that rank."""
    if not 0 <= p <= 1 or rank not in (None, x.ndim):
        raise ValueError("the probability is not from 0 to 1, or the input is not a batch")
    if not training or p == 0:
        return x
    current().is_random = True
    if rank is None:
        return F.dropout(x, p)
    return x * F.dropout(sp.ones((*x.shape[:2], *[1] * (rank - 2)), x.dtype), p)


define("F.dropout", dropout, Kind.CONVERT)
define("torch.dropout", lambda x, p, train: dropout(x, p, train), Kind.CONVERT)
for axes in (1, 2, 3):
    define(f"F.dropout{axes}d", functools.partial(dropout, rank=axes + 2), Kind.CONVERT)
