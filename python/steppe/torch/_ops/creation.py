"""New tensors, copies and changes of type."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.torch._memory import CPU, THEIR_TYPES, our_type
from steppe.torch._ops.common import (
    Number,
    as_type,
    cast,
    check_storage,
    default_float,
    listed,
    require,
    result_type,
)
from steppe.torch._state import MAX_BYTES
from steppe.torch._table import Kind, define, op
from steppe.torch._tracer import Operands, Tracer, current


def chosen_type(dtype: Any, otherwise: sp.DType, options: dict[str, Any]) -> sp.DType:
    check_storage(**options)
    return otherwise if dtype is None else our_type(dtype)


@op("torch.full", Kind.CONSTANT)
def full(size: Sequence[int], fill_value: Number, *, dtype: Any = None, **options: Any) -> Array:
    dtype = chosen_type(dtype, result_type(fill_value), options)
    return sp.broadcast_to(sp.stop_gradient(as_type(fill_value, dtype)), size)


@op("Tensor.new_full", Kind.CONSTANT)
def new_full(
    x: Array, size: Any, fill_value: Number, *, dtype: Any = None, **options: Any
) -> Array:
    dtype = chosen_type(dtype, x.dtype, options)
    return sp.broadcast_to(sp.stop_gradient(as_type(fill_value, dtype)), size)


@op("torch.full_like", Kind.CONSTANT)
def full_like(x: Array, fill_value: Number, **options: Any) -> Array:
    return new_full(x, x.shape, fill_value, **options)


def _define_filled(name: str, value: float) -> None:
    def plain(*sizes: Any, size: Any = None, **options: Any) -> Array:
        return full(listed(sizes, size), value, **options)

    def new(x: Array, *sizes: Any, size: Any = None, **options: Any) -> Array:
        return new_full(x, listed(sizes, size), value, **options)

    define(f"torch.{name}", plain, Kind.CONSTANT)
    define(f"Tensor.new_{name}", new, Kind.CONSTANT)
    define(f"torch.{name}_like", functools.partial(full_like, fill_value=value), Kind.CONSTANT)


_define_filled("zeros", 0.0)
_define_filled("ones", 1.0)
_define_filled("empty", 0.0)


@op("Tensor.new", Kind.CONSTANT)
def new(x: Array, first: int, *others: int) -> Array:
    if not isinstance(first, int | sp.Size):
        raise TypeError("only sizes are supported")
    return sp.zeros((first, *others), x.dtype)


@op("torch.scalar_tensor", Kind.CONSTANT)
def scalar_tensor(value: float, **options: Any) -> Array:
    return full((), float(value) if options.get("dtype") is None else value, **options)


@op("torch.arange", Kind.CONSTANT)
def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Any
) -> Array:
    start, end = (0, start) if end is None else (start, end)
    if any(isinstance(bound, Array) for bound in (start, end, step)):
        raise Unsupported("the size of a range depends on a tensor's value")
    natural = result_type(start, end, step)
    dtype = chosen_type(dtype, natural, options)
    if end < start if step > 0 else end > start:
        raise ValueError("the bounds disagree with the sign of the step")
    if not natural.is_floating:
        return cast(sp.arange(start, end, step, sp.int64), dtype)
    if not dtype.is_floating:
        raise TypeError("floating bounds need a floating type")
    count = math.ceil((float(end) - float(start)) / float(step))
    return cast(sp.arange(0, count, 1, sp.float64) * step + start, dtype)


@op("torch.linspace", Kind.CONSTANT)
def linspace(start: float, end: float, steps: int, *, dtype: Any = None, **options: Any) -> Array:
    dtype = chosen_type(dtype, default_float(), options)
    if not dtype.is_floating:
        raise TypeError("only floating types are supported")
    return cast(sp.linspace(float(start), float(end), steps, dtype=sp.float64), dtype)


@op("torch.logspace", Kind.CONSTANT)
def logspace(
    start: float, end: float, steps: int, base: float = 10.0, *, dtype: Any = None, **options: Any
) -> Array:
    dtype = chosen_type(dtype, default_float(), options)
    if not dtype.is_floating:
        raise TypeError("only floating types are supported")
    return cast(float(base) ** linspace(start, end, steps, dtype=torch.float64), dtype)


@op("torch.eye", Kind.CONSTANT)
def eye(n: int, m: int | None = None, *, dtype: Any = None, **options: Any) -> Array:
    return sp.eye(n, m, dtype=chosen_type(dtype, default_float(), options))


@op("F.one_hot", Kind.CONSTANT)
def one_hot(x: Array, num_classes: int = -1) -> Array:
    if num_classes < 0:
        raise Unsupported("one_hot needs num_classes, or its shape depends on values")
    require((x >= 0) & (x < num_classes))
    return sp.one_hot(x, num_classes, sp.int64)


def _numbers(data: Any) -> list[Any]:
    is_nested = isinstance(data, list | tuple | range)
    return [number for item in data for number in _numbers(item)] if is_nested else [data]


def _holds_numpy(data: Any) -> bool:
    return any(isinstance(number, np.generic | np.ndarray) for number in _numbers(data))


def _stacked(data: Any, dtype: sp.DType) -> Array:
    if isinstance(data, list | tuple | range):
        return sp.stack([_stacked(item, dtype) for item in data])
    return as_type(data, dtype).reshape(())


def _from_data(data: Any, dtype: sp.DType | None) -> Array:
    if isinstance(data, Array):
        return cast(sp.stop_gradient(data), dtype)
    if isinstance(data, np.ndarray):
        if data.nbytes > MAX_BYTES:
            raise Unsupported("a NumPy array is too large to watch; make it a buffer")
        return cast(current().constant(data), dtype)
    numbers = _numbers(data)
    dtype = dtype or (result_type(*numbers) if numbers else default_float())
    if any(isinstance(number, Array | sp.Size) for number in numbers):
        return sp.stop_gradient(_stacked(data, dtype))
    return cast(current().constant(np.array(data)), dtype)


@op("torch.tensor", Kind.RAW)
def tensor(tracer: Tracer, data: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    check_storage(**options)
    if device is None:
        device = tracer.value_of(data).device if isinstance(data, torch.Tensor) else CPU
    if isinstance(data, np.generic):
        data = np.asarray(data)
    elif isinstance(data, list | tuple) and dtype is None and _holds_numpy(data):
        raise TypeError("a list of NumPy values needs a dtype")
    tracer.note_copies(data)
    ours = None if dtype is None else our_type(dtype)
    return tracer.wrap(
        _from_data(Operands(tracer).convert(data), ours), 0, tracer.device_named(device)
    )


@op("Tensor.new_tensor", Kind.CONSTANT)
def new_tensor(x: Array, data: Any, *, dtype: Any = None, **options: Any) -> Array:
    return _from_data(data, chosen_type(dtype, x.dtype, options))


@op("torch.as_tensor", Kind.RAW)
def as_tensor(tracer: Tracer, data: Any, dtype: Any = None, device: Any = None) -> Any:
    if isinstance(data, np.ndarray):
        raise Unsupported("as_tensor shares a NumPy array's memory; use torch.tensor")
    if not isinstance(data, torch.Tensor):
        return tensor(tracer, data, dtype, device)
    return _converted(tracer, data, dtype=dtype, device=device)


def _converted(tracer: Tracer, tensor: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """The tensor itself, if it has that type and device already."""
    value = tracer.value_of(tensor)
    device = value.device if device is None else tracer.device_named(device)
    if device == value.device and (dtype is None or our_type(dtype) == value.array.dtype):
        return tensor
    operands = Operands(tracer)
    return tracer.wrap(cast(operands.convert(tensor), dtype), operands.needs, device)


@op("Tensor.to Tensor.type_as", Kind.RAW)
def to(
    tracer: Tracer,
    tensor: Any,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    copy: bool = False,
    **options: Any,
) -> Any:
    flags = [target for target in targets if type(target) is bool]
    for target in targets[: len(targets) - len(flags)]:
        if isinstance(target, torch.Tensor):
            other = tracer.value_of(target)
            dtype, device = THEIR_TYPES[other.array.dtype], other.device
        elif isinstance(target, torch.dtype | type):
            dtype = target
        else:
            device = target
    if copy or flags[1:] == [True] or options.get("memory_format") not in _AS_IT_IS:
        raise TypeError("use clone for a copy, and contiguous for another memory format")
    check_storage(**options)
    return _converted(tracer, tensor, dtype=dtype, device=device)


_AS_IT_IS = (None, torch.preserve_format)
_CASTS = {
    "float": torch.float32,
    "double": torch.float64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "long": torch.int64,
    "int": torch.int32,
    "byte": torch.uint8,
    "bool": torch.bool,
}
for method, target_type in _CASTS.items():
    define(f"Tensor.{method}", functools.partial(to, dtype=target_type), Kind.RAW)
define("Tensor.cpu", functools.partial(to, device="cpu"), Kind.RAW)
define("Tensor.cuda", functools.partial(to, device="cuda"), Kind.RAW)
define("positive __pos__ conj resolve_conj resolve_neg torch.real", lambda x: x, Kind.CONVERT)


@op("Tensor.type", Kind.RAW)
def type_(tracer: Tracer, tensor: Any, dtype: Any, non_blocking: bool = False) -> Any:
    if isinstance(dtype, torch.dtype):
        return _converted(tracer, tensor, dtype=dtype)
    if dtype.is_sparse:
        raise Unsupported("a tensor is made sparse")
    # A class such as `torch.FloatTensor` names a device too.
    return _converted(tracer, tensor, dtype=dtype.dtype, device="cuda" if dtype.is_cuda else "cpu")


define("clone", lambda x, memory_format=None: x)
define("Tensor.copy_", lambda x, src, non_blocking=False: as_type(src, x.dtype))
define("fill", lambda x, value: sp.broadcast_to(as_type(value, x.dtype), x.shape))
define("zero_", sp.zeros_like)
