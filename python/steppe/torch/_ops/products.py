"""Matrix products, factors and solves."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import steppe as sp
from steppe import Array
from steppe.torch._ops.common import cast, evaluate, listed, require, same_type, widened
from steppe.torch._table import Autocast, Entry, Kind, define, op
from steppe.torch._tracer import Tracer
from steppe.torch._values import View


@op("matmul __matmul__ linalg.matmul", autocast=Autocast.LOWER)
def matmul(x: Array, other: Array) -> Array:
    same_type(x, other)
    return x @ other


define("__rmatmul__", lambda x, other: matmul(other, x), autocast=Autocast.LOWER)


def _product_of(ranks: tuple[int, int], x: Array, mat2: Array) -> Array:
    if (x.ndim, mat2.ndim) != ranks or (x.ndim == 3 and x.shape[0] != mat2.shape[0]):
        raise ValueError(f"expected {ranks[0]} and {ranks[1]} dimensions, and equal batches")
    return matmul(x, mat2)


def _added(
    multiply: Callable[[Array, Array], Array],
    x: Array,
    a: Array,
    b: Array,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> Array:
    same_type(x, a)
    if not x.dtype.is_floating:
        beta, alpha = int(beta), int(alpha)
    product = multiply(a, b)
    product = product if alpha == 1 else cast(product * alpha, x.dtype)
    # A NaN in what is scaled by 0 is ignored.
    x = x if beta == 1 else sp.zeros_like(x) if beta == 0 else cast(x * beta, x.dtype)
    return product + sp.broadcast_to(x, product.shape)


@op("outer ger")
def outer(x: Array, vec2: Array) -> Array:
    if (x.ndim, vec2.ndim) != (1, 1):
        raise ValueError("expected two vectors")
    return evaluate(sp.multiply, x[:, None], vec2)


_mm, _bmm, _mv, _dot = (functools.partial(_product_of, r) for r in [(2, 2), (3, 3), (2, 1), (1, 1)])
define("mm", _mm, autocast=Autocast.LOWER)
define("bmm", _bmm, autocast=Autocast.LOWER)
define("mv", _mv)
define("dot vdot", _dot)
define("addmm", functools.partial(_added, _mm), autocast=Autocast.LOWER)
define("baddbmm", functools.partial(_added, _bmm), autocast=Autocast.LOWER)
define("addbmm", functools.partial(_added, lambda a, b: _bmm(a, b).sum(0)), autocast=Autocast.LOWER)
define("addmv", functools.partial(_added, _mv))
define("addr", functools.partial(_added, outer))


def _contract(equation: str, *arrays: Array) -> Array:
    same_type(*arrays)
    return sp.einsum(equation, *arrays)


_CONTRACTION = Entry("einsum", _contract, Kind.NEW, Autocast.UNKNOWN, in_place=False)


@op("torch.einsum", Kind.RAW)
def einsum(tracer: Tracer, equation: str, *operands: Any) -> Any:
    equation, tensors = equation.replace(" ", ""), listed(operands)
    axes, arrow, output = equation.partition("->")
    letters = axes.replace(".", "")
    is_sum = set(axes) != set(output) if arrow else len(set(letters)) < len(letters)
    if len(tensors) > 1 or is_sum:
        return tracer.apply(_CONTRACTION, (equation, *tensors), {})
    return tracer.views(tracer.value_of(tensors[0]), View(functools.partial(sp.einsum, equation)))


@op("torch.tensordot", autocast=Autocast.UNKNOWN)
def tensordot(a: Array, b: Array, dims: int | Sequence[Sequence[int]] = 2) -> Array:
    same_type(a, b)
    pairs = dims if isinstance(dims, Sequence) else (range(-dims, 0), range(dims))
    left, right = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*pairs, strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return sp.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


@op("inner", autocast=Autocast.UNKNOWN)
def inner(x: Array, other: Array) -> Array:
    return tensordot(x, other, ([-1], [-1])) if x.ndim and other.ndim else x * other


@op("linalg.vecdot", autocast=Autocast.LOWER)
def vecdot(x: Array, y: Array, *, dim: int = -1) -> Array:
    same_type(x, y)
    return cast((widened(x) * widened(y)).sum(dim), x.dtype)


@op("trace", autocast=Autocast.FLOAT)
def trace(x: Array) -> Array:
    if x.ndim != 2:
        raise ValueError("expected a matrix")
    return sp.trace(x if x.dtype.is_floating else x.astype(sp.int64))


@op("linalg.cholesky", autocast=Autocast.FLOAT)
def cholesky(x: Array, *, upper: bool = False) -> Array:
    # The value comes from one triangle, but PyTorch spreads the gradient over both.
    mean = (x + x.mT) / 2
    factor = sp.linalg.cholesky(sp.stop_gradient(x) + (mean - sp.stop_gradient(mean)), upper=upper)
    require(sp.diagonal(factor, 0, -2, -1) > 0)
    return factor


@op("linalg.solve_triangular")
def solve_triangular(
    a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    same_type(a, b)
    if b.ndim < 2:
        raise ValueError("expected matrices")
    if unitriangular:
        a = sp.where(sp.eye(a.shape[-1], dtype=sp.bool), 1, a)
    if left:
        return sp.linalg.solve_triangular(a, b, lower=not upper)
    return sp.linalg.solve_triangular(a.mT, b.mT, lower=upper).mT
