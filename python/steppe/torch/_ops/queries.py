"""What a trace knows of a tensor without its values."""

from typing import Any

import torch

from steppe import Array
from steppe.torch._memory import CPU, THEIR_TYPES
from steppe.torch._ops.common import axis_of, require, result_type
from steppe.torch._sizes import shape_of, wrap
from steppe.torch._table import Kind, define, op
from steppe.torch._tracer import Tracer

_ANSWERS = {
    "Tensor.shape": lambda x: shape_of(x.shape),
    "Tensor.ndim Tensor.dim Tensor.ndimension": lambda x: x.ndim,
    "numel Tensor.nelement": lambda x: wrap(x.size),
    "Tensor.__len__": len,
    "Tensor.dtype": lambda x: THEIR_TYPES[x.dtype],
    "Tensor.element_size Tensor.itemsize": lambda x: x.dtype.itemsize,
    "is_floating_point": lambda x: x.dtype.is_floating,
    "is_signed": lambda x: THEIR_TYPES[x.dtype].is_signed,
    "Tensor.layout": lambda x: torch.strided,
    "Tensor.is_mps Tensor.is_xpu Tensor.is_xla Tensor.is_meta Tensor.is_sparse "
    "Tensor.is_nested Tensor.is_quantized Tensor.is_mkldnn is_complex": lambda x: False,
    # Whatever a contiguous tensor allows works on any array.
    "Tensor.is_contiguous": lambda x: True,
    "torch.sym_float": float,
    "torch.sym_max": lambda a, b: wrap(max(a, b)),
    "torch.sym_min": lambda a, b: wrap(min(a, b)),
    "torch.result_type": lambda *operands: THEIR_TYPES[result_type(*operands)],
}
for names, answer in _ANSWERS.items():
    define(names, answer, Kind.QUERY)  # type: ignore[arg-type]


define("Tensor.device", lambda tracer, x: tracer.value_of(x).device, Kind.RAW)
define("Tensor.is_cpu", lambda tracer, x: tracer.value_of(x).device is CPU, Kind.RAW)
define("Tensor.is_cuda", lambda tracer, x: tracer.value_of(x).device is not CPU, Kind.RAW)


@op("Tensor.get_device", Kind.RAW)
def get_device(tracer: Tracer, tensor: Any) -> int:
    device = tracer.value_of(tensor).device
    return -1 if device is CPU else int(device.index)


@op("Tensor.size", Kind.QUERY)
def size(x: Array, dim: int | None = None) -> Any:
    return shape_of(x.shape) if dim is None else wrap(x.shape[axis_of(dim, x.ndim)])


@op("Tensor.requires_grad", Kind.RAW)
def requires_grad(tracer: Tracer, tensor: Any) -> bool:
    value = tracer.value_of(tensor)
    value.read()
    return value.needs != 0


# How `pyro.module` asks whether two tensors are one.
define("Tensor._cdata", lambda _, tensor: id(tensor), Kind.RAW)


@op("_is_all_true", Kind.QUERY)
def assume(condition: Array) -> bool:
    """How `torch.distributions` validates. The answer is checked when the plan runs."""
    require(condition)
    return True


@op("torch._assert", Kind.QUERY)
def assert_(condition: Array | bool, message: str) -> None:
    if isinstance(condition, Array):
        require(condition)
    elif not condition:
        raise AssertionError(message)
