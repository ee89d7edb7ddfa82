"""Indexing, gathers and scatters."""

from collections.abc import Sequence
from typing import Any

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.torch._ops.common import (
    Number,
    as_type,
    at_axis,
    axis_of,
    require,
    same_type,
)
from steppe.torch._ops.shapes import indexed
from steppe.torch._table import Kind, define, op
from steppe.torch._tracer import Operands, Tracer, current
from steppe.torch._values import View

_MASK = "the shape of indexing with a mask depends on its values; use torch.where"


def _is_mask(item: object) -> bool:
    return isinstance(item, Array) and item.dtype in (sp.bool, sp.uint8)


def _is_whole_number(item: object) -> bool:
    return type(item) in (int, sp.Size) or (isinstance(item, Array) and item.ndim == 0)


def _items(index: Any) -> list[Any]:
    is_flat = not isinstance(index, list) or all(type(item) is int for item in index)
    if not is_flat:
        raise TypeError("a list as an index must hold only ints")
    items = []
    for item in index if isinstance(index, tuple) else [index]:
        if isinstance(item, list | tuple | range):
            item = current().constant(item) if item else sp.zeros(0, sp.int64)
        if isinstance(item, slice):
            if any(isinstance(bound, Array) for bound in (item.start, item.stop, item.step)):
                raise Unsupported("the size of a slice depends on a tensor's value")
            if item.step is not None and item.step <= 0:
                raise ValueError("the step must be positive")
        elif not (item is None or item is ... or type(item) in (int, sp.Size, Array)):
            raise TypeError(f"an index cannot be a {type(item).__name__}")
        items.append(item)
    return items


def _split(items: list[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...] | None]:
    """The part that makes a view, and the tensors that then index it, if any.

    PyTorch applies ints first, whereas to NumPy they are arrays that may move the indexed axes.
    """
    if any(map(_is_mask, items)):
        raise Unsupported(_MASK)
    is_tensor = [isinstance(item, Array) and item.ndim > 0 for item in items]
    basic = tuple(slice(None) if found else item for item, found in zip(items, is_tensor))
    if not any(is_tensor):
        return basic, None
    kept = [(item, found) for item, found in zip(items, is_tensor) if not _is_whole_number(item)]
    return basic, tuple(item if found or item is ... else slice(None) for item, found in kept)


@op("Tensor.__getitem__", Kind.RAW)
def getitem(tracer: Tracer, tensor: Any, index: Any) -> Any:
    operands = Operands(tracer)
    basic, advanced = _split(_items(operands.convert(index)))
    value = tracer.value_of(tensor)
    if advanced is None:
        return tracer.views(value, indexed(basic))
    return tracer.wrap(operands.convert(tensor)[basic][advanced], operands.needs, value.device)


def _fitted(values: Array, rank: int) -> Array:
    """Without the leading axes of size 1 that an assignment ignores."""
    return values.reshape(values.shape[values.ndim - rank :]) if values.ndim > rank else values


def _fill_masked(x: Array, items: list[Any], value: Array) -> Array:
    *before, mask = items
    if value.ndim > 0 or mask.dtype != sp.bool or not _is_mask(mask):
        raise Unsupported(_MASK)
    if before == [...]:
        first = x.ndim - mask.ndim
    elif all(isinstance(item, slice) and item == slice(None) for item in before):
        first = len(before)
    else:
        raise Unsupported(_MASK)
    if mask.shape != x.shape[first : first + mask.ndim]:
        raise IndexError("the mask's shape is not the tensor's")
    return sp.where(mask.reshape(*mask.shape, *[1] * (x.ndim - first - mask.ndim)), value, x)


@op("Tensor.__setitem__", Kind.RAW)
def setitem(tracer: Tracer, tensor: Any, index: Any, value: Any) -> None:
    operands = Operands(tracer)
    x, items = operands.convert(tensor), _items(operands.convert(index))
    new = as_type(operands.convert(value), x.dtype)
    tracer.note_copies(value)
    if items and _is_mask(items[-1]) and not any(isinstance(i, Array) for i in items[:-1]):
        return tracer.write(tensor, _fill_masked(x, items, new), operands.needs)
    basic, advanced = _split(items)
    part = x[basic]
    if advanced is not None:
        new = part.at[advanced].set(_fitted(new, part[advanced].ndim))
    return tracer.write(tensor, x.at[basic].set(_fitted(new, part.ndim)), operands.needs)


def _positions(index: Array) -> Array:
    """Steppe counts a negative position from the end, where these operations refuse it."""
    if index.dtype not in (sp.int32, sp.int64):
        raise TypeError("the index must be int64 or int32")
    require(index >= 0)
    return index


def _vector(index: Array) -> Array:
    if index.ndim > 1:
        raise IndexError("the index must be a vector")
    return index.ravel()


@op("index_select")
def index_select(x: Array, dim: int, index: Array) -> Array:
    return x.take(_vector(_positions(index)), axis_of(dim, x.ndim))


def _corner(x: Array, shape: Sequence[int], whole: int | None = None) -> Array:
    """The first elements of `x` that make up `shape`, but all along the axis `whole`."""
    if len(shape) != x.ndim or any(n > x.shape[a] for a, n in enumerate(shape) if a != whole):
        raise IndexError("the index is larger than the tensor, or of another rank")
    return x[tuple(slice(None if axis == whole else n) for axis, n in enumerate(shape))]


@op("gather")
def gather(x: Array, dim: int, index: Array) -> Array:
    axis = axis_of(dim, x.ndim)
    return sp.take_along_axis(_corner(x, index.shape, axis), _positions(index), axis)


@op("take_along_dim")
def take_along_dim(x: Array, indices: Array, dim: int | None = None) -> Array:
    if dim is None:
        return x.take(_positions(indices).ravel())
    return sp.take_along_axis(x, _positions(indices), dim)


define("take", lambda x, index: x.take(index))


def _scattered(x: Array, dim: int, index: Array) -> tuple[Array, ...]:
    axis = axis_of(dim, x.ndim)
    _corner(x, index.shape, axis)
    return tuple(
        _positions(index) if a == axis else sp.arange(n).reshape(n, *[1] * (x.ndim - a - 1))
        for a, n in enumerate(index.shape)
    )


@op("scatter")
def scatter(
    x: Array, dim: int, index: Array, src: Number | None = None, *, value: Number | None = None
) -> Array:
    if isinstance(src, Array):
        same_type(x, src)
        return x.at[_scattered(x, dim, index)].set(_corner(src, index.shape))
    fill = as_type(value if src is None else src, x.dtype)  # type: ignore[arg-type]
    return x.at[_scattered(x, dim, index)].set(fill)


@op("scatter_add")
def scatter_add(x: Array, dim: int, index: Array, src: Array) -> Array:
    same_type(x, src)
    return x.at[_scattered(x, dim, index)].add(_corner(src, index.shape))


def _slices(x: Array, dim: int, index: Array, source: Array) -> tuple[object, ...]:
    same_type(x, source)
    axis, positions = axis_of(dim, x.ndim), _vector(_positions(index))
    if source.shape != (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]):
        raise ValueError("the source's shape does not match the index and the tensor")
    return at_axis(axis, positions)


@op("index_add")
def index_add(x: Array, dim: int, index: Array, source: Array, *, alpha: float = 1) -> Array:
    scaled = source if alpha == 1 else source * as_type(alpha, x.dtype)
    return x.at[_slices(x, dim, index, source)].add(scaled)


@op("index_copy")
def index_copy(x: Array, dim: int, index: Array, source: Array) -> Array:
    return x.at[_slices(x, dim, index, source)].set(source)


@op("index_fill")
def index_fill(x: Array, dim: int, index: Array, value: Number) -> Array:
    return x.at[at_axis(axis_of(dim, x.ndim), _vector(index))].set(as_type(value, x.dtype))


@op("index_put")
def index_put(x: Array, indices: Sequence[Array], values: Array, accumulate: bool = False) -> Array:
    if any(map(_is_mask, indices)):
        raise Unsupported(_MASK)
    same_type(x, values)
    places = x.at[tuple(indices)]
    return places.add(values) if accumulate else places.set(values)


@op("select_scatter")
def select_scatter(x: Array, src: Array, dim: int, index: int) -> Array:
    return _replaced(x, indexed(at_axis(axis_of(dim, x.ndim), index)), src)


@op("slice_scatter")
def slice_scatter(
    x: Array, src: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Array:
    return _replaced(x, indexed(at_axis(axis_of(dim, x.ndim), slice(start, end, step))), src)


@op("diagonal_scatter")
def diagonal_scatter(x: Array, src: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return _replaced(x, View(lambda y: sp.diagonal(y, offset, dim1, dim2)), src)


def _replaced(x: Array, view: View, src: Array) -> Array:
    if view.take(x).shape != src.shape:
        raise ValueError("the source's shape is not that of the part that it replaces")
    return view.written(x, as_type(src, x.dtype))
