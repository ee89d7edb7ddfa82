"""Views, and joining, repeating and padding."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.torch._ops.common import (
    Dims,
    as_type,
    at_axis,
    axes_of,
    axis_of,
    cast,
    is_autocast,
    listed,
    promote_types,
)
from steppe.torch._table import Kind, define, op
from steppe.torch._tracer import Tracer, current
from steppe.torch._values import View


def _reshaped(shape: Sequence[int], is_certain: bool = True) -> View:
    if any(isinstance(size, Array | torch.dtype) for size in shape):
        raise TypeError("the shape must be made of ints")
    return View(lambda x: x.reshape(shape), lambda x, new: new.reshape(x.shape), is_certain)


def _permuted(order: Sequence[int]) -> View:
    back = sorted(range(len(order)), key=order.__getitem__)
    return View(lambda x: sp.transpose(x, order), lambda _, new: sp.transpose(new, back))


def indexed(index: object) -> View:
    return View(lambda x: x[index], lambda x, new: x.at[index].set(new))


def _refuse_repeated(*_: Array) -> Array:
    raise Unsupported("an expanded tensor is written in place")


# Autograd does not see a write through `detach`, so the gradient goes on to the old value.
_overwrite = sp.custom_vjp(lambda old, new: new)
_overwrite.defvjp(lambda old, new: (new, None), lambda _, cotangent: (cotangent, None))


def _view(names: str, rule: Callable[..., Any]) -> None:
    define(names, rule, Kind.VIEW)


_view("Tensor.view", lambda x, *sizes, size=None: _reshaped(listed(sizes, size)))
_view("reshape", lambda x, *sizes, shape=None: _reshaped(listed(sizes, shape), False))
_view("Tensor.view_as", lambda x, other: _reshaped(other.shape))
_view("Tensor.reshape_as", lambda x, other: _reshaped(other.shape, False))
_view("ravel", lambda x: _reshaped([x.size], False))
_view("Tensor.contiguous", lambda x, memory_format=None: View(lambda y: y, is_certain=False))
_view("Tensor.data", lambda x: View(lambda y: y, lambda _, y: y, passes_gradient=False))
_view("detach", lambda x: View(lambda y: y, _overwrite, passes_gradient=False, keeps_gradient=True))
_view("unsqueeze", lambda x, dim: _reshaped(sp.expand_dims(x, dim).shape))


@op("flatten", Kind.VIEW)
def flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> View:
    first, last = axis_of(start_dim, x.ndim), axis_of(end_dim, x.ndim)
    if first > last:
        raise ValueError("start_dim comes after end_dim")
    merged = math.prod(x.shape[first : last + 1])
    return _reshaped([*x.shape[:first], merged, *x.shape[last + 1 :]], first == last)


@op("unflatten", Kind.VIEW)
def unflatten(x: Array, dim: int, sizes: Sequence[int]) -> View:
    axis = axis_of(dim, x.ndim)
    parts = sp.zeros(x.shape[axis]).reshape(sizes).shape
    return _reshaped([*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


@op("squeeze", Kind.VIEW)
def squeeze(x: Array, *dims: Any, dim: Dims = None) -> View:
    given = listed(dims) if dims else dim
    axes = () if given in ([], ()) else axes_of(given, x.ndim)
    return _reshaped([n for axis, n in enumerate(x.shape) if axis not in axes or n != 1])


def _at_least(rank: int, x: Array) -> View:
    shapes: dict[tuple[int, int], list[int]] = {(3, 1): [1, *x.shape, 1], (3, 2): [*x.shape, 1]}
    return _reshaped(shapes.get((rank, x.ndim), [*[1] * (rank - x.ndim), *x.shape]))


for least in (1, 2, 3):
    _view(f"atleast_{least}d", functools.partial(_at_least, least))


@op("Tensor.expand broadcast_to", Kind.VIEW)
def expand(x: Array, *sizes: Any, size: Sequence[int] | None = None) -> View:
    wanted = listed(sizes, size)
    old = [*[-1] * (len(wanted) - x.ndim), *x.shape]
    shape = [was if type(n) is int and n == -1 else n for n, was in zip(wanted, old, strict=True)]
    expansions = current().expansions

    def take(y: Array) -> Array:
        expanded = sp.broadcast_to(y, shape)
        expansions[id(expanded)] = expanded, y
        return expanded

    return View(take, _refuse_repeated)


_view("Tensor.expand_as", lambda x, other: expand(x, other.shape))


@op("torch.broadcast_tensors", Kind.RAW)
def broadcast_tensors(tracer: Tracer, *tensors: Any) -> tuple[Any, ...]:
    values = [tracer.value_of(tensor) for tensor in listed(tensors)]
    shape = sp.broadcast_shapes(*(value.array.shape for value in values))

    def is_whole(x: Array) -> bool:
        # Comparing a constant 1 with a symbol would be a guard that broadcasting does not need.
        return x.ndim == len(shape) and all(
            type(a) is type(b) and a == b for a, b in zip(x.shape, shape)
        )

    return tuple(
        tensor if is_whole(value.array) else tracer.views(value, expand(value.array, shape))
        for tensor, value in zip(listed(tensors), values)
    )


@op("permute", Kind.VIEW)
def permute(x: Array, *order: Any, dims: Sequence[int] | None = None) -> View:
    return _permuted([axis_of(dim, x.ndim) for dim in listed(order, dims)])


@op("transpose swapaxes swapdims", Kind.VIEW)
def transpose(x: Array, dim0: int, dim1: int) -> View:
    a, b = axis_of(dim0, x.ndim), axis_of(dim1, x.ndim)
    return _permuted([{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@op("t Tensor.H", Kind.VIEW)
def t(x: Array) -> View:
    if x.ndim > 2:
        raise ValueError("expected at most 2 dimensions")
    return _permuted(range(x.ndim)[::-1])


_view("Tensor.T", lambda x: _permuted(range(x.ndim)[::-1]))
_view("Tensor.mT Tensor.mH adjoint", lambda x: transpose(x, -2, -1))


@op("movedim moveaxis", Kind.VIEW)
def movedim(x: Array, source: Any, destination: Any) -> View:
    return View(
        lambda y: sp.moveaxis(y, source, destination),
        lambda _, new: sp.moveaxis(new, destination, source),
    )


@op("diagonal", Kind.VIEW)
def diagonal(x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> View:
    return View(lambda y: sp.diagonal(y, offset, dim1, dim2))


_view("linalg.diagonal", lambda x, *, offset=0, dim1=-2, dim2=-1: diagonal(x, offset, dim1, dim2))


@op("select", Kind.VIEW)
def select(x: Array, dim: int, index: int) -> View:
    return indexed(at_axis(axis_of(dim, x.ndim), index))


@op("narrow", Kind.VIEW)
def narrow(x: Array, dim: int, start: int, length: int) -> View:
    axis = axis_of(dim, x.ndim)
    start = start + x.shape[axis] if start < 0 else start
    if start < 0 or length < 0 or start + length > x.shape[axis]:
        raise IndexError("the range does not fit in the dimension")
    return indexed(at_axis(axis, slice(start, start + length)))


@op("Tensor.unfold", Kind.VIEW)
def unfold(x: Array, dimension: int, size: int, step: int) -> View:
    axis = axis_of(dimension, x.ndim)
    if size > x.shape[axis] or step <= 0:
        raise ValueError("the window does not fit, or the step is not positive")
    starts = sp.arange((x.shape[axis] - size) // step + 1) * step
    windows = starts[:, None] + sp.arange(size)
    return View(lambda y: sp.moveaxis(y.take(windows, axis), axis + 1, -1), _refuse_repeated)


def _pieces(axis: int, cuts: Sequence[int | None]) -> tuple[View, ...]:
    return tuple(indexed(at_axis(axis, slice(a, b))) for a, b in itertools.pairwise(cuts))


@op("split split_with_sizes", Kind.VIEW)
def split(x: Array, split_size: Any, dim: int = 0) -> tuple[View, ...]:
    axis = axis_of(dim, x.ndim)
    total = x.shape[axis]
    if not isinstance(split_size, Sequence):
        count = max(int((total + split_size - 1) // split_size), 1)
        return _pieces(axis, [*(i * split_size for i in range(count)), None])
    if sum(split_size) != total or any(size < 0 for size in split_size):
        raise ValueError("the sizes do not add up to that of the dimension")
    return _pieces(axis, [0, *itertools.accumulate(split_size)])


@op("chunk", Kind.VIEW)
def chunk(x: Array, chunks: int, dim: int = 0) -> tuple[View, ...]:
    return split(x, (x.shape[dim] + chunks - 1) // chunks, dim)


@op("tensor_split", Kind.VIEW)
def tensor_split(x: Array, indices_or_sections: Any, dim: int = 0) -> tuple[View, ...]:
    axis = axis_of(dim, x.ndim)
    if isinstance(indices_or_sections, Sequence):
        return _pieces(axis, [0, *indices_or_sections, None])
    each, extra = divmod(x.shape[axis], indices_or_sections)
    return _pieces(axis, [i * each + min(i, extra) for i in range(indices_or_sections + 1)])


@op("unbind", Kind.VIEW)
def unbind(x: Array, dim: int = 0) -> tuple[View, ...]:
    return tuple(select(x, dim, i) for i in range(x.shape[dim]))


def _common(tensors: Sequence[Array]) -> list[Array]:
    dtype = functools.reduce(promote_types, [x.dtype for x in tensors])
    return [cast(x, dtype) for x in tensors]


@op("cat concat concatenate")
def cat(tensors: Sequence[Array], dim: int = 0) -> Array:
    parts = _common(tensors)
    if any(x.ndim != 1 for x in parts):
        # PyTorch lets an empty vector join tensors of any shape.
        parts = [x for x in parts if x.ndim != 1 or x.shape[0] != 0]
    return sp.concatenate(parts, dim)


def _stacking(rank: int, dim: int, tensors: Sequence[Array]) -> Array:
    parts = [_at_least(rank, x).take(x) for x in tensors]
    return cat(parts, min(dim, parts[0].ndim - 1))


define("stack", lambda tensors, dim=0: sp.stack(_common(tensors), dim))
define("hstack", functools.partial(_stacking, 1, 1))
define("vstack row_stack", functools.partial(_stacking, 2, 0))
define("dstack", functools.partial(_stacking, 3, 2))
define("column_stack", lambda xs: cat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in xs], 1))
define("tile", lambda x, *counts, dims=None: sp.tile(x, listed(counts, dims)))
define("fliplr", lambda x: sp.flip(x, 1))
define("flipud", lambda x: sp.flip(x, 0))
define("flip", lambda x, *axes, dims=None: sp.flip(x, listed(axes, dims)))
define("tril", lambda x, diagonal=0: sp.tril(x, diagonal))
define("triu", lambda x, diagonal=0: sp.triu(x, diagonal))
define("diag", lambda x, diagonal=0: sp.diag(x, diagonal))
define("diagflat", lambda x, offset=0: sp.diag(x.ravel(), offset))


@op("Tensor.repeat")
def repeat(x: Array, *counts: Any, repeats: Sequence[int] | None = None) -> Array:
    if len(listed(counts, repeats)) < x.ndim:
        raise ValueError("there are fewer counts than dimensions")
    return sp.tile(x, listed(counts, repeats))


@op("repeat_interleave")
def repeat_interleave(
    x: Array, repeats: int, dim: int | None = None, *, output_size: int | None = None
) -> Array:
    if isinstance(repeats, Array):
        raise Unsupported("the shape of repeat_interleave depends on a tensor's values")
    return sp.repeat(x, repeats, dim)


@op("roll")
def roll(x: Array, shifts: Any, dims: Any = ()) -> Array:
    for shift, dim in zip(listed([shifts]), listed([dims]) or [None], strict=True):
        x = sp.roll(x, shift, dim)
    return x


@op("diag_embed")
def diag_embed(x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    square = sp.where(sp.eye(x.shape[-1], dtype=sp.bool), x[..., None], sp.zeros((), x.dtype))
    ahead, behind = max(-offset, 0), max(offset, 0)
    padded = sp.pad(square, [(0, 0)] * (x.ndim - 1) + [(ahead, behind), (behind, ahead)])
    return sp.moveaxis(padded, (-2, -1), (dim1, dim2))


def _padded_positions(size: int, before: int, after: int, mode: str) -> Array:
    positions = sp.arange(size + before + after) - before
    if mode == "replicate":
        return sp.clip(positions, 0, size - 1)
    if mode == "circular" and 0 <= min(before, after) <= max(before, after) <= size:
        return positions % size
    if mode == "reflect" and max(before, after) < size:
        return (size - 1) - sp.abs((size - 1) - sp.abs(positions))
    raise ValueError(f"the padding does not suit mode {mode!r}")


@op("constant_pad_nd")
def constant_pad(x: Array, pad: Sequence[int], value: float | None = 0) -> Array:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    if len(pairs) > x.ndim:
        raise ValueError("there are more pairs of widths than dimensions")
    fill = as_type(value or 0, x.dtype)
    for axis, (before, after) in zip(range(x.ndim - 1, -1, -1), pairs):
        if before < 0 or after < 0:
            x = narrow(
                x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0)
            ).take(x)
        widths = [(max(before, 0), max(after, 0)) if a == axis else (0, 0) for a in range(x.ndim)]
        x = sp.pad(x, widths, constant_values=fill)
    return x


@op("F.pad")
def pad(x: Array, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Array:
    if mode == "constant":
        return constant_pad(x, pad, value)
    if value or x.ndim - len(pad) // 2 not in (1, 2) or is_autocast():
        raise ValueError(f"mode {mode!r} is not supported for these dimensions, or under autocast")
    for axis, before, after in zip(range(x.ndim - 1, -1, -1), pad[::2], pad[1::2]):
        x = x.take(_padded_positions(x.shape[axis], before, after, mode), axis)
    return x


@op("pixel_shuffle F.pixel_shuffle")
def pixel_shuffle(x: Array, upscale_factor: int) -> Array:
    *batch, channels, height, width = x.shape
    r = upscale_factor
    blocks = x.reshape(*batch, channels // (r * r), r, r, height, width)
    moved = sp.moveaxis(blocks, (-4, -3), (-3, -1))
    return moved.reshape(*batch, channels // (r * r), height * r, width * r)


@op("pixel_unshuffle F.pixel_unshuffle")
def pixel_unshuffle(x: Array, downscale_factor: int) -> Array:
    *batch, channels, height, width = x.shape
    r = downscale_factor
    blocks = x.reshape(*batch, channels, height // r, r, width // r, r)
    moved = sp.moveaxis(blocks, (-3, -1), (-4, -3))
    return moved.reshape(*batch, channels * r * r, height // r, width // r)
