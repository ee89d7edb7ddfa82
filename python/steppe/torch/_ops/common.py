"""PyTorch's conventions for types and dimensions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.torch._memory import THEIR_TYPES, our_type
from steppe.torch._sizes import Ratio
from steppe.torch._tracer import current

Dims = int | Sequence[int] | None
Number = Array | float
"""A tensor or a Python number."""

HALF = (sp.float16, sp.bfloat16)


class Selected(NamedTuple):
    values: Array
    indices: Array


def default_float() -> sp.DType:
    return our_type(torch.get_default_dtype())


def _category(dtype: sp.DType) -> int:
    return 2 if dtype.is_floating else int(dtype != sp.bool)


def result_type(*operands: object) -> sp.DType:
    """Tensors with axes decide; then those without, and then numbers, if of a higher category."""
    tiers: list[sp.DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Array):
            tier, dtype = int(operand.ndim == 0), operand.dtype
        elif isinstance(operand, float):
            tier, dtype = 2, default_float()
        elif isinstance(operand, int | sp.Size):
            tier, dtype = 2, sp.bool if isinstance(operand, bool) else sp.int64
        else:
            raise TypeError(f"expected a tensor or a real number, not {type(operand).__name__}")
        old = tiers[tier]
        tiers[tier] = dtype if old is None or old == dtype else promote_types(old, dtype)
    return max((dtype for dtype in tiers if dtype is not None), key=_category)


@functools.cache
def promote_types(a: sp.DType, b: sp.DType) -> sp.DType:
    if _category(a) != _category(b):
        return max(a, b, key=_category)
    return sp.promote_types(a, b)


def cast(x: Array, dtype: Any) -> Array:
    """`x` itself if it has that type already, or if `dtype` is None."""
    if dtype is None:
        return x
    dtype = dtype if isinstance(dtype, sp.DType) else our_type(dtype)
    if x.dtype.is_floating and dtype == sp.uint8:
        # PyTorch wraps where Steppe saturates.
        x = x.astype(sp.int64)
    return x if x.dtype == dtype else x.astype(dtype)


def as_type(x: Number, dtype: sp.DType) -> Array:
    if type(x) is Ratio:
        return x.array(dtype)
    return cast(x, dtype) if isinstance(x, Array) else sp.full((), x, dtype)


def promoted(*operands: Number) -> list[Array]:
    dtype = result_type(*operands)
    return [as_type(operand, dtype) for operand in operands]


def working_type(dtype: sp.DType) -> sp.DType:
    return sp.float32 if dtype in HALF else dtype


def widened(x: Array) -> Array:
    """A floating tensor in the type in which PyTorch computes with it."""
    if not x.dtype.is_floating:
        raise TypeError(f"expected a floating tensor, not {THEIR_TYPES[x.dtype]}")
    return cast(x, working_type(x.dtype))


def evaluate(formula: Callable[..., Array], *operands: Number, floats: bool = False) -> Array:
    """Promotes the operands, to a floating type if `floats`, and rounds only the result."""
    dtype = result_type(*operands)
    dtype = default_float() if floats and not dtype.is_floating else dtype
    working = working_type(dtype)
    return cast(formula(*(as_type(operand, working) for operand in operands)), dtype)


def same_type(*operands: Array | None) -> None:
    types = {operand.dtype for operand in operands if operand is not None}
    if len(types) > 1:
        raise TypeError(f"the operands' types differ: {', '.join(sorted(t.name for t in types))}")


def require(condition: Array) -> None:
    """Has the call run in PyTorch instead unless the condition is true everywhere."""
    tracer = current()
    tracer.checks.setdefault(tracer.operation, []).append(condition.all())


def is_autocast() -> bool:
    return bool(torch.is_autocast_enabled(current().device.type))


def unexpanded(x: Array) -> Array:
    """An array that broadcasts to `x`, so that a costly function of it is not repeated."""
    return current().expansions.get(id(x), (x, x))[1]


def axis_of(dim: int, rank: int) -> int:
    """From 0. A tensor with no axes answers to 0 and -1."""
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"dimension {dim} is not from {-rank} to {rank - 1}")
    return int(dim) % rank


def axes_of(dim: Dims, rank: int) -> tuple[int, ...]:
    """None and an empty list both mean all."""
    dims = dim if isinstance(dim, Sequence) else [] if dim is None else [dim]
    axes = tuple(axis_of(one, rank) for one in dims)
    return axes if axes and rank else tuple(range(rank))


def at_axis(axis: int, index: object) -> tuple[object, ...]:
    return (slice(None),) * axis + (index,)


def listed(items: Sequence[Any], keyword: Sequence[Any] | None = None) -> list[Any]:
    """What was given as `f(1, 2)`, as `f((1, 2))` or by keyword."""
    if keyword is not None:
        return list(keyword)
    is_nested = len(items) == 1 and isinstance(items[0], Sequence)
    return list(items[0] if is_nested else items)


def check_storage(
    layout: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: Any = None,
    non_blocking: bool = False,
) -> None:
    """Checks the options that say how a new tensor is stored."""
    if layout not in (None, torch.strided) or requires_grad or pin_memory:
        raise Unsupported("a new tensor is sparse, pinned or asks for a gradient")
