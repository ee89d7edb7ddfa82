"""Convolution and pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import steppe as sp
from steppe import Array
from steppe.jax._interpreter import Op, rule
from steppe.jax._rules.reductions import lowest, reversed_order
from steppe.jax._rules.shapes import along, padded

# Each tap of a pooling window is an operation of its own.
_MOST_TAPS = 256


@rule("conv_general_dilated")
def _convolve(op: Op, x: Array, filters: Array) -> Array:
    op.require(x.ndim in (3, 4), f"along {x.ndim - 2} axes")
    op.require(op.dtype.is_floating, "for integers")
    numbers, groups = op["dimension_numbers"], op["feature_group_count"]
    dtype = sp.promote_types(x.dtype, op.dtype)
    x = sp.transpose(x, numbers.lhs_spec).astype(dtype)
    filters = sp.transpose(filters, numbers.rhs_spec).astype(dtype)
    if (count := op["batch_group_count"]) > 1:
        batch, channels, *space = x.shape
        x = x.reshape(count, batch // count, channels, *space).swapaxes(0, 1)
        x, groups = x.reshape(batch // count, count * channels, *space), count

    # The convolution does the padding that both ends have in common, if that is a constant.
    shared = [
        0 if any(isinstance(end, sp.Size) for end in ends) else max(min(ends), 0)
        for ends in op["padding"]
    ]
    rest = [
        (before - both, after - both, spacing - 1)
        for (before, after), both, spacing in zip(op["padding"], shared, op["lhs_dilation"])
    ]
    x = padded(x, 0, [(0, 0, 0), (0, 0, 0), *rest])
    convolve = sp.nn.functional.conv1d if x.ndim == 3 else sp.nn.functional.conv2d
    y = convolve(x, filters, None, op["window_strides"], shared, op["rhs_dilation"], groups)
    order = [numbers.out_spec.index(axis) for axis in range(y.ndim)]
    return sp.transpose(y, order).reshape(op.shape).astype(op.dtype)


def _tap(offset: int, count: int, stride: int) -> slice:
    return slice(offset, offset + count * stride - stride + 1, stride)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(op: Op, x: Array) -> Array:
    combine: Callable[[Array, Array], Array]
    if op.name == "reduce_window_sum":
        x = x.astype(sp.promote_types(x.dtype, sp.float32)) if op.dtype.is_floating else x
        combine, identity = sp.add, sp.zeros((), x.dtype)
    elif op.name == "reduce_window_max":
        combine, identity = sp.maximum, lowest(x.dtype)
    else:
        combine, identity = sp.minimum, reversed_order(lowest(x.dtype))
    if 0 in op.shape:
        return sp.zeros(op.shape, op.dtype)
    ends = zip(op["padding"], op["base_dilation"])
    x = padded(x, identity, [(before, after, spacing - 1) for (before, after), spacing in ends])
    sweeps = zip(op.shape, op["window_dimensions"], op["window_strides"], op["window_dilation"])
    for axis, (count, size, stride, dilation) in enumerate(sweeps):
        op.require(size <= _MOST_TAPS, f"with a window over {_MOST_TAPS} long")
        taps = (x[along(axis, _tap(i * dilation, count, stride))] for i in range(size))
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        x = functools.reduce(combine, [tap.reshape(shape) for tap in taps])
    return x.astype(op.dtype)


@rule("select_and_scatter_add")
def _unpool(op: Op, cotangent: Array, x: Array) -> Array:
    """The gradient of max or min pooling, which goes to the first extreme of each window."""
    sizes: Sequence[int] = op["window_dimensions"]
    op.require(math.prod(sizes) <= _MOST_TAPS, f"with a window of over {_MOST_TAPS} elements")
    op.require(op["select_prim"].name in ("ge", "le"), "with this comparison")
    x = x if op["select_prim"].name == "ge" else reversed_order(x)
    x = padded(x, lowest(x.dtype), [(before, after, 0) for before, after in op["padding"]])
    taps = [
        tuple(map(_tap, offsets, cotangent.shape, op["window_strides"]))
        for offsets in itertools.product(*map(range, sizes))
    ]
    best, winner = x[taps[0]].reshape(cotangent.shape), sp.zeros((), sp.int32)
    for number, tap in enumerate(taps[1:], 1):
        rival = x[tap].reshape(cotangent.shape)
        stays = best >= rival
        best, winner = sp.where(stays, best, rival), sp.where(stays, winner, number)
    total = sp.zeros(x.shape, op.dtype)
    for number, tap in enumerate(taps):
        total = total.at[tap].add(sp.where(winner == number, cotangent, 0))
    cropped = padded(total, 0, [(-before, -after, 0) for before, after in op["padding"]])
    return cropped.reshape(op.shape)
