"""Matrix products, factors and solves."""

from __future__ import annotations

import math
from collections.abc import Sequence

import steppe as sp
from steppe import Array
from steppe.jax._interpreter import Op, rule
from steppe.jax._sizes import Dim, is_one


def _matrices(
    x: Array,
    shape: Sequence[Dim],
    batch: Sequence[int],
    rows: Sequence[int],
    columns: Sequence[int],
) -> Array:
    """`shape` is JAX's for `x`, which tells the sizes that are constants."""
    # Moving an axis of 1 would change nothing, and yet end a tile.
    real = [axis for axis, size in enumerate(shape) if not is_one(size)]
    rows, columns = ([axis for axis in axes if axis in real] for axes in (rows, columns))
    # Axes are merged in the order in which they lie, since only that is a view.
    if rows and columns and columns[-1] < rows[-1]:
        return _matrices(x, shape, batch, columns, rows).mT
    merged = [math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns)]
    order = [real.index(axis) for axis in (*batch, *rows, *columns) if axis in real]
    moved = sp.transpose(x.reshape([x.shape[axis] for axis in real]), order)
    return moved.reshape([*(x.shape[axis] for axis in batch), *merged])


@rule("dot_general")
def _dot(op: Op, a: Array, b: Array) -> Array:
    precision = op["precision"]
    op.require(precision is None or isinstance(precision, tuple), "with an algorithm")
    summed, batch = op["dimension_numbers"]
    free = [
        [axis for axis in range(x.ndim) if axis not in (*summed[side], *batch[side])]
        for side, x in enumerate((a, b))
    ]
    dtype = sp.promote_types(sp.promote_types(a.dtype, b.dtype), op.dtype)
    shapes = [x.shape for x in op.node.operands]
    left = _matrices(a, shapes[0], batch[0], free[0], summed[0]).astype(dtype)
    right = _matrices(b, shapes[1], batch[1], summed[1], free[1]).astype(dtype)
    return (left @ right).reshape(op.shape).astype(op.dtype)


@rule("cholesky")
def _cholesky(op: Op, x: Array) -> Array:
    factor = sp.linalg.cholesky(x)
    # JAX fills the whole of a failed factor with NaN.
    return sp.where(sp.isnan(factor[..., :1, :1]), sp.nan, factor)


@rule("triangular_solve")
def _triangular_solve(op: Op, a: Array, b: Array) -> Array:
    lower = op["lower"]
    if op["unit_diagonal"]:
        a = sp.where(sp.eye(a.shape[-1], dtype=sp.bool_), 1, a)
    if op["transpose_a"] == op["left_side"]:
        a, lower = a.mT, not lower
    if op["left_side"]:
        return sp.linalg.solve_triangular(a, b, lower=lower)
    return sp.linalg.solve_triangular(a, b.mT, lower=lower).mT
