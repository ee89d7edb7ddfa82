"""Gathers, scatters and dynamic slices.

Each reads or writes windows of an array. Where Steppe would raise for a window out of range, JAX
moves it into range, fills it with a value or drops it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import steppe as sp
from steppe import Array
from steppe.jax._interpreter import Op, rule
from steppe.jax._rules.reductions import lowest, reversed_order
from steppe.jax._rules.shapes import along, positions


class _Windows:
    """A batch of windows as a NumPy index.

    An axis of the windows goes by a label: the number of the array's axis, or for the batch's own
    axes, a negative number. `labels` lists them in the order in which `index` gives them.
    """

    def __init__(
        self,
        shape: Sequence[int],
        sizes: Sequence[int],
        starts: Mapping[int, Array | int],
        batch: Sequence[int] = (),
        paired: Mapping[int, int] | None = None,
    ) -> None:
        """`paired` maps axes of the array to the axes of the batch that they follow."""
        self.batch_labels = list(range(-len(batch), 0))
        self.sizes = dict(zip([*self.batch_labels, *range(len(shape))], [*batch, *sizes]))
        self.in_range = sp.full((1,) * len(batch), True)
        index: list[Any] = [slice(size) for size in sizes]
        arrays = {axis: positions(batch, own, sp.int32) for axis, own in (paired or {}).items()}
        for axis, start in starts.items():
            last = shape[axis] - sizes[axis]
            if isinstance(start, int):
                self.in_range &= 0 <= start <= last
                start = min(max(start, 0), last)
                index[axis] = slice(start, start + sizes[axis])
                continue
            start = start.astype(sp.int32 if start.dtype == sp.int32 else sp.int64)
            clipped = sp.clip(start, 0, last)
            self.in_range &= clipped == start
            if not _is(last, 0):
                arrays[axis] = clipped

        self.indexed = sorted(arrays)
        wide = [axis for axis in self.indexed if not _is(sizes[axis], 1)]
        self.picked = [*self.batch_labels, *wide] if arrays else []
        picked_shape = [self.sizes[label] for label in self.picked]
        for axis, start in arrays.items():
            start = start.reshape(*start.shape, *[1] * len(wide))
            if axis in wide:
                start = start + positions(picked_shape, self.picked.index(axis), start.dtype)
            index[axis] = sp.broadcast_to(start, picked_shape)
        self.index = tuple(index)

        others = [axis for axis in range(len(shape)) if axis not in arrays]
        adjacent = arrays and self.indexed[-1] - self.indexed[0] == len(arrays) - 1
        first = self.indexed[0] if adjacent else 0
        self.labels = [*others[:first], *self.picked, *others[first:]]

    def order(self, window_places: Sequence[int], dropped: Sequence[int]) -> list[int]:
        """The labels in JAX's order, given the places of the window's axes that it keeps."""
        window = (label for label in self.sizes if label >= 0 and label not in dropped)
        batch = iter(self.batch_labels)
        count = len(window_places) + len(self.batch_labels)
        return [next(window if place in window_places else batch) for place in range(count)]

    def arranged(self, x: Array, old: Sequence[int], new: Sequence[int]) -> Array:
        """`x` with other labels. Those that are dropped or added have size 1."""
        kept = [label for label in old if label in new]
        x = x.reshape([size for label, size in zip(old, x.shape) if label in new])
        x = sp.transpose(x, [kept.index(label) for label in new if label in kept])
        sizes = iter(x.shape)
        return x.reshape([next(sizes) if label in kept else 1 for label in new])

    def read(self, x: Array, order: Sequence[int]) -> Array:
        part = x[self.index].reshape([self.sizes[label] for label in self.labels])
        return sp.broadcast_to(
            self.arranged(part, self.labels, order), [self.sizes[i] for i in order]
        )


def _is(size: int, number: int) -> bool:
    """Whether a size is that number in every call."""
    return isinstance(size, int) and size == number


def _starts(op: Op, first: int, starts: Sequence[Array]) -> dict[int, Array | int]:
    fills = (value.fill for value in op.node.operands[first:])
    return {i: x if fill is None else int(fill) for i, (x, fill) in enumerate(zip(starts, fills))}


@rule("dynamic_slice")
def _dynamic_slice(op: Op, x: Array, *starts: Array) -> Array:
    return _Windows(x.shape, op.shape, _starts(op, 1, starts)).read(x, range(x.ndim))


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Op, x: Array, update: Array, *starts: Array) -> Array:
    windows = _Windows(x.shape, update.shape, _starts(op, 2, starts))
    return x.at[windows.index].set(windows.arranged(update, range(x.ndim), windows.labels))


def _windows_at(
    op: Op, x: Array, sizes: Sequence[int], indices: Array, axes: Sequence[int], own: Sequence[int]
) -> _Windows:
    """The last axis of `indices` has a start for each of `axes`; `own` are its paired axes."""
    op.require(op["mode"].name in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"), "in this mode")
    starts: dict[int, Array | int] = {axis: indices[..., i] for i, axis in enumerate(axes)}
    if indices.ndim == 1 and (fill := op.node.operands[1].fill) is not None:
        starts = dict.fromkeys(axes, int(fill))
    paired = dict(zip(op["dimension_numbers"].operand_batching_dims, own))
    return _Windows(x.shape, sizes, starts, indices.shape[:-1], paired)


@rule("gather")
def _gather(op: Op, x: Array, indices: Array) -> Array:
    numbers = op["dimension_numbers"]
    axes, own = numbers.start_index_map, numbers.start_indices_batching_dims
    windows = _windows_at(op, x, op["slice_sizes"], indices, axes, own)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    order = windows.order(numbers.offset_dims, dropped)
    result = windows.read(x, order)
    if op["mode"].name != "FILL_OR_DROP":
        return result
    in_range = windows.arranged(windows.in_range, windows.batch_labels, order)
    fill = np.asarray(op["fill_value"], op.node.results[0].dtype).item()
    return sp.where(in_range, result, sp.full((), fill, op.dtype))


@rule("scatter", "scatter-add", "scatter-sub", "scatter-max", "scatter-min")
def _scatter(op: Op, x: Array, indices: Array, updates: Array) -> Array:
    op.require(op.name != "scatter" or op["update_jaxpr"] is None, "with a function")
    if x.size == 0:
        return x
    numbers = op["dimension_numbers"]
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    kept = (updates.shape[place] for place in numbers.update_window_dims)
    sizes = [1 if axis in dropped else next(kept) for axis in range(x.ndim)]
    axes, own = numbers.scatter_dims_to_operand_dims, numbers.scatter_indices_batching_dims
    windows = _windows_at(op, x, sizes, indices, axes, own)
    order = windows.order(numbers.update_window_dims, dropped)
    if not windows.indexed and windows.batch_labels:
        # Every window is in the same place. A new axis gives the batch something to index.
        return _write_stacked(op, x, windows, windows.arranged(updates, order, [*windows.sizes]))
    updates = windows.arranged(updates, order, windows.labels)
    in_range = windows.arranged(windows.in_range, windows.batch_labels, windows.labels)
    if op["mode"].name == "CLIP":
        return _write(op, x, windows.index, updates, sp.asarray(True))
    if op.name != "scatter":
        return _write(op, x, windows.index, updates, in_range)
    if not windows.batch_labels:
        return x.at[windows.index].set(sp.where(in_range, updates, x[windows.index]))
    # What is out of range goes to a spare row, since it might otherwise undo another update.
    axis, index = windows.indexed[0], list(windows.index)
    in_range = windows.arranged(windows.in_range, windows.batch_labels, windows.picked)
    index[axis] = sp.where(in_range, index[axis], x.shape[axis])
    spare = sp.pad(x, [(0, int(i == axis)) for i in range(x.ndim)])
    return spare.at[tuple(index)].set(updates)[along(axis, slice(-1))].reshape(op.shape)


def _write_stacked(op: Op, x: Array, windows: _Windows, updates: Array) -> Array:
    batch = [windows.sizes[label] for label in windows.batch_labels]
    in_range = windows.in_range | (op["mode"].name == "CLIP")
    rows = sp.broadcast_to(sp.where(in_range, 0, 1), batch)
    return _write(op, sp.stack([x, x]), (rows, *windows.index), updates, sp.asarray(True))[0]


def _write(op: Op, x: Array, index: tuple[Any, ...], updates: Array, in_range: Array) -> Array:
    """Updates that are not in range become ones that change nothing."""
    if op.name == "scatter":
        return x.at[index].set(updates)
    if op.name == "scatter-max":
        return x.at[index].max(sp.where(in_range, updates, lowest(op.dtype)))
    if op.name == "scatter-min":
        updates = sp.where(in_range, reversed_order(updates), lowest(op.dtype))
        return reversed_order(reversed_order(x).at[index].max(updates))
    updates = -updates if op.name == "scatter-sub" else updates
    return x.at[index].add(sp.where(in_range, updates, sp.zeros((), op.dtype)))
