"""Linear, embedding, normalising, convolutional and attention layers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.nn import functional as F
from steppe.torch._ops.common import axis_of, cast, listed, same_type, widened
from steppe.torch._ops.reductions import vector_norm
from steppe.torch._table import Autocast, Kind, define, op
from steppe.torch._tracer import Operands, Tracer, current


@op("F.linear", autocast=Autocast.LOWER)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    same_type(x, weight, bias)
    if weight.ndim == 2 and (bias is None or bias.ndim == 1):
        return F.linear(x, weight, bias)
    return x @ weight.T if bias is None else x @ weight.T + bias


@op("F.bilinear", autocast=Autocast.UNKNOWN)
def bilinear(x: Array, input2: Array, weight: Array, bias: Array | None = None) -> Array:
    same_type(x, input2, weight, bias)
    result = sp.einsum("...i,oij,...j->...o", x, weight, input2)
    return result if bias is None else result + bias


@op("F.embedding")
def embedding(
    x: Array,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise Unsupported("an embedding has max_norm, scale_grad_by_freq or sparse")
    if x.dtype not in (sp.int32, sp.int64):
        raise TypeError("the ids must be int64 or int32")
    return F.embedding(x, weight, padding_idx)


def _wide(x: Array | None) -> Array | None:
    return None if x is None else widened(x)


@op("layer_norm F.layer_norm")
def layer_norm(
    x: Array,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    same_type(widened(x), _wide(weight), _wide(bias))
    return cast(
        F.layer_norm(widened(x), normalized_shape, _wide(weight), _wide(bias), eps), x.dtype
    )


@op("rms_norm F.rms_norm", autocast=Autocast.UNKNOWN)
def rms_norm(
    x: Array, normalized_shape: Sequence[int], weight: Array | None = None, eps: float | None = None
) -> Array:
    same_type(x, weight)
    return cast(F.rms_norm(widened(x), normalized_shape, _wide(weight), eps), x.dtype)


def _per_channel(x: Array, weight: Array | None, bias: Array | None) -> Array:
    shape = [x.shape[1], *[1] * (x.ndim - 2)]
    same_type(x, _wide(weight), _wide(bias))
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@op("F.group_norm")
def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    size = x.shape[1] // num_groups * math.prod(x.shape[2:])
    if size == 1:
        raise ValueError("each group has only one value")
    groups = F.layer_norm(widened(x).reshape(x.shape[0], num_groups, size), size, eps=eps)
    return cast(_per_channel(groups.reshape(x.shape), weight, bias), x.dtype)


@op("F.instance_norm")
def instance_norm(
    x: Array,
    running_mean: None = None,
    running_var: None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    if running_mean is not None or running_var is not None or not use_input_stats:
        raise Unsupported("an instance norm has running statistics")
    return group_norm(x, x.shape[1], weight, bias, eps)


@op("F.batch_norm", Kind.RAW)
def batch_norm(
    tracer: Tracer,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    operands = Operands(tracer)
    given = operands.convert([input, running_mean, running_var, weight, bias])
    x, mean, variance, scale, shift = map(_wide, given)
    assert x is not None
    same_type(x, mean, variance, scale, shift)
    if not training:
        result = F.batch_norm(x, mean, variance, scale, shift, eps=eps)
        return tracer.wrap(cast(result, given[0].dtype), operands.needs, operands.device)
    axes = (0, *range(2, x.ndim))
    if math.prod(x.shape[axis] for axis in axes) <= 1:
        raise ValueError("training needs more than one value for each channel")
    result = F.batch_norm(x, None, None, scale, shift, training=True, eps=eps)
    if mean is not None and variance is not None:
        batch = sp.stop_gradient(x)
        tracer.write(running_mean, mean + momentum * (batch.mean(axes) - mean), 0)
        tracer.write(running_var, variance + momentum * (batch.var(axes, ddof=1) - variance), 0)
    return tracer.wrap(cast(result, given[0].dtype), operands.needs, operands.device)


def _convolve(
    function: Callable[..., Array],
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *args: Any,
    **named: Any,
) -> Array:
    same_type(x, weight, bias)
    return function(x, weight, bias, *args, **named)


def _pool(function: Callable[..., Any], x: Array, *args: Any, **named: Any) -> Any:
    # An empty stride means the kernel's size.
    args = tuple(None if isinstance(item, list | tuple) and not item else item for item in args)
    return function(x, *args, **named)


for rank in ("1d", "2d"):
    for name in (f"conv{rank}", f"conv_transpose{rank}"):
        define(name, functools.partial(_convolve, getattr(F, name)), autocast=Autocast.LOWER)
    for name in (f"max_pool{rank}", f"avg_pool{rank}", f"adaptive_avg_pool{rank}"):
        define(f"F.{name}", functools.partial(_pool, getattr(F, name)))
    define(
        f"F.max_pool{rank}_with_indices", functools.partial(_pool, getattr(F, f"max_pool{rank}"))
    )


@op("F.interpolate")
def interpolate(
    x: Array,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    axes = range(2, x.ndim)
    linear_mode = {3: "linear", 4: "bilinear", 5: "trilinear"}[x.ndim]
    is_plain = not (antialias or recompute_scale_factor) and (size is None) != (
        scale_factor is None
    )
    if not is_plain or ((mode, align_corners) != ("nearest", None) and mode != linear_mode):
        raise Unsupported("interpolate is traced only in the nearest and linear modes")
    given = listed([scale_factor if size is None else size])
    result = widened(x)
    for axis, wanted in zip(axes, given * len(axes) if len(given) == 1 else given, strict=True):
        old = x.shape[axis]
        if size is None:
            new = old * int(wanted) if wanted == int(wanted) else math.floor(int(old) * wanted)
            ratio = sp.full((), 1 / wanted, result.dtype)
        else:
            new, ratio = wanted, sp.full((), old, result.dtype) / wanted
        result = _resampled(result, axis, new, ratio, mode == "nearest", bool(align_corners))
    return cast(result, x.dtype)


def _resampled(x: Array, axis: int, size: int, ratio: Array, nearest: bool, aligned: bool) -> Array:
    last, steps = x.shape[axis] - 1, sp.arange(size).astype(x.dtype)
    if size == last + 1:
        return x
    if nearest:
        below = steps.astype(sp.float32) * ratio.astype(sp.float32)
        return x.take(sp.minimum(below.astype(sp.int64), last), axis)
    if aligned:
        positions = steps * (sp.full((), last, x.dtype) / max(size - 1, 1))
    else:
        positions = sp.maximum((steps + 0.5) * ratio - 0.5, 0)
    lower = sp.minimum(positions.astype(sp.int64), last)
    weight = (positions - lower).reshape(size, *[1] * (x.ndim - axis - 1))
    return x.take(lower, axis) * (1 - weight) + x.take(sp.minimum(lower + 1, last), axis) * weight


@op("F.scaled_dot_product_attention", autocast=Autocast.LOWER)
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    same_type(query, key, value)
    current().is_random |= dropout_p > 0
    options = dropout_p, is_causal, scale, enable_gqa
    return F.scaled_dot_product_attention(query, key, value, attn_mask, *options)


@op("torch._weight_norm", autocast=Autocast.UNKNOWN)
def weight_norm(v: Array, g: Array, dim: int = 0) -> Array:
    same_type(v, g)
    others = tuple(axis for axis in range(v.ndim) if axis != dim)
    norm = sp.sqrt(sp.square(widened(v)).sum(others, keepdims=True))
    return cast(v * (g / norm), v.dtype)


@op("F.glu")
def glu(x: Array, dim: int = -1) -> Array:
    values, gates = sp.split(widened(x), 2, axis_of(dim, x.ndim))
    return cast(values * sp.sigmoid(gates), x.dtype)


@op("cosine_similarity")
def cosine_similarity(x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    same_type(x1, x2)
    shape = sp.broadcast_shapes(x1.shape, x2.shape)

    def unit(x: Array) -> Array:
        x = sp.broadcast_to(widened(x), shape)
        norm = vector_norm(x, 2, dim, keepdim=True)
        # PyTorch's floor changes the norm's value and not its gradient.
        return x / (norm + sp.stop_gradient(sp.maximum(norm, eps) - norm))

    return cast((unit(x1) * unit(x2)).sum(dim), x1.dtype)


@op("pairwise_distance")
def pairwise_distance(
    x1: Array, x2: Array, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Array:
    same_type(x1, x2)
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)
