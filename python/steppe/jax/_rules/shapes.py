"""Views, joining, cutting and padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import steppe as sp
from steppe import Array
from steppe.jax._interpreter import Op, rule
from steppe.jax._sizes import larger


def along(axis: int, index: object) -> tuple[object, ...]:
    return (*[slice(None)] * axis, index)


def positions(shape: Sequence[int], axis: int, dtype: sp.DType) -> Array:
    """The positions along one axis, to broadcast against `shape`."""
    sizes = [size if i == axis else 1 for i, size in enumerate(shape)]
    return sp.arange(shape[axis], dtype=dtype).reshape(sizes)


def padded(x: Array, value: Array | float, widths: Sequence[tuple[int, int, int]]) -> Array:
    """Each width is the elements before, after and between. The first two may be negative."""
    for axis, (before, after, between) in enumerate(widths):
        size = x.shape[axis]
        if between and size:
            size += (size - 1) * between
            spread = sp.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value, x.dtype)
            x = spread.at[along(axis, slice(None, None, between + 1))].set(x)
        # The sign of a width that varies is not asked, since each layer would double the plans.
        varies = isinstance(before, sp.Size) or isinstance(after, sp.Size)
        if varies or before > 0 or after > 0:
            added = [(0, 0)] * x.ndim
            added[axis] = larger(before, 0), larger(after, 0)
            x = sp.pad(x, added, constant_values=value)
        if varies or before < 0 or after < 0:
            start, shape = larger(-before, 0), list(x.shape)
            shape[axis] = size + before + after
            x = x[along(axis, slice(start, start + shape[axis]))].reshape(shape)
    return x


@rule("pad")
def _pad(op: Op, x: Array, value: Array) -> Array:
    return padded(x, value, op["padding_config"]).reshape(op.shape)


@rule("dim_as_value")
def _size(op: Op) -> Array:
    fits = op.dtype == sp.int64 or -(2**31) <= op["dim"] < 2**31
    op.require(fits, "for an expression in sizes that is past the range of int32")
    return sp.asarray(op["dim"], op.dtype)


@rule("size_as_float")
def _size_as_float(op: Op) -> Array:
    return sp.asarray(op["dim"], sp.int64).astype(op.dtype)


@rule("iota")
def _iota(op: Op) -> Array:
    return sp.broadcast_to(
        positions(op.shape, op["dimension"], sp.int64).astype(op.dtype), op.shape
    )


@rule("empty")
def _empty(op: Op) -> Array:
    return sp.zeros(op.shape, op.dtype)


@rule("broadcast_in_dim")
def _broadcast(op: Op, x: Array) -> Array:
    places = op["broadcast_dimensions"]
    x = sp.transpose(x, sorted(range(x.ndim), key=places.__getitem__))
    sizes = dict(zip(sorted(places), x.shape))
    return sp.broadcast_to(x.reshape([sizes.get(i, 1) for i in range(len(op.shape))]), op.shape)


@rule("stretch")
def _stretch(op: Op, x: Array) -> Array:
    return sp.broadcast_to(x, op.shape)


@rule("reshape")
def _reshape(op: Op, x: Array) -> Array:
    return (x if op["dimensions"] is None else sp.transpose(x, op["dimensions"])).reshape(op.shape)


@rule("squeeze", "view")
def _view(op: Op, x: Array) -> Array:
    return x.reshape(op.shape)


@rule("transpose")
def _transpose(op: Op, x: Array) -> Array:
    return sp.transpose(x, op["permutation"])


@rule("rev")
def _reverse(op: Op, x: Array) -> Array:
    return sp.flip(x, op["dimensions"])


@rule("slice")
def _slice(op: Op, x: Array) -> Array:
    steps = op["strides"] or [1] * x.ndim
    return x[tuple(map(slice, op["start_indices"], op["limit_indices"], steps))].reshape(op.shape)


@rule("split")
def _split(op: Op, x: Array) -> list[Array]:
    axis, sizes = op["axis"], op["sizes"]
    return [
        x[along(axis, slice(end - size, end))].reshape(*x.shape[:axis], size, *x.shape[axis + 1 :])
        for size, end in zip(sizes, itertools.accumulate(sizes))
    ]


@rule("unstack")
def _unstack(op: Op, x: Array) -> list[Array]:
    return [x[along(op["axis"], i)] for i in range(len(op.node.results))]


@rule("concatenate")
def _concatenate(op: Op, *parts: Array) -> Array:
    return sp.concatenate(parts, op["dimension"])


@rule("stack")
def _stack(op: Op, *parts: Array) -> Array:
    return sp.stack(parts, op["axis"])


@rule("tile")
def _tile(op: Op, x: Array) -> Array:
    return sp.tile(x, op["reps"])
