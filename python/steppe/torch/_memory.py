"""Tensors as arrays, and arrays as tensors.

Both ways go through DLPack, which makes the stream of the side that takes a GPU's memory wait for
the side that gives it. Every call ends by giving PyTorch its results, so later writes to what the
call read come after it too.
"""

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import steppe as sp
from steppe._frontend import Unsupported
from steppe.torch import _private

CPU = torch.device("cpu")

_NAMES = ("bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64")
_OUR_TYPES: dict[Any, sp.DType] = {getattr(torch, name): getattr(sp, name) for name in _NAMES}
THEIR_TYPES: dict[sp.DType, Any] = {ours: theirs for theirs, ours in _OUR_TYPES.items()}
_PYTHON_TYPES: dict[Any, sp.DType] = {bool: sp.bool, int: sp.int64, float: sp.float64}


def our_type(dtype: Any) -> sp.DType:
    found = _OUR_TYPES.get(dtype) or _PYTHON_TYPES.get(dtype)
    if found is None:
        raise Unsupported(f"Steppe has no type {dtype}")
    return found


def device_of(tensor: Any) -> Any:
    return CPU if tensor.is_cpu else tensor.device


def follow_stream(gpu: Any) -> None:
    """Has Steppe's stream wait for PyTorch's, which may be writing to memory that they share.

    An empty tensor does that like any other, and needs no wait before it is let go.
    """
    if torch.cuda.is_current_stream_capturing():
        raise Unsupported("PyTorch is capturing a CUDA graph")
    sp.from_dlpack(torch.empty(0, device=gpu))


def share(tensor: Any) -> sp.Array:
    """An array over the tensor's own memory."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise Unsupported(f"{type(tensor).__name__} is a subclass of Tensor")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise Unsupported(f"a tensor is on {tensor.device}, and not on the CPU or a CUDA GPU")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Unsupported("a tensor is sparse or nested")
    our_type(tensor.dtype)
    return sp.from_dlpack(tensor.detach().resolve_neg())


def view(array: sp.Array) -> Any:
    """A tensor over the array's own memory."""
    return torch.from_dlpack(array)


def copy(array: sp.Array, device: Any) -> Any:
    """A contiguous tensor that its holder may write to."""
    tensor = view(array)
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device).copy_(tensor)


def _span(tensor: Any) -> tuple[int, int]:
    first = tensor.data_ptr()
    if tensor.numel() == 0:
        return first, first
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return first, first + (last + 1) * tensor.element_size()


def overlapping(tensors: Sequence[Any]) -> set[int]:
    """The positions of the tensors that may share memory with another of them."""
    found: set[int] = set()
    reach, holder = 0, 0
    for (begin, end), index in sorted((_span(tensor), i) for i, tensor in enumerate(tensors)):
        if begin < min(reach, end):
            found |= {holder, index}
        if end > reach:
            reach, holder = end, index
    return found


def touching(arrays: Iterable[sp.Array], tensors: Iterable[Any]) -> list[bool]:
    """For each array, whether it may share memory with one of the tensors."""
    taken = [_span(tensor) for tensor in tensors]
    spans = (_span(view(array)) for array in arrays)
    return [any(max(begin, b) < min(end, e) for b, e in taken) for begin, end in spans]


class Held:
    """The array for a tensor that is used on every call, made again only if the tensor moves."""

    __slots__ = ("__weakref__", "_array", "_copy", "_place", "_stamp", "tensor")

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self._place: object = None
        self._stamp: object = None
        self._copy: sp.Variable | None = None

    def shared(self) -> sp.Array:
        tensor = self.tensor
        try:
            place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        except (RuntimeError, ValueError):  # It has no plain memory, as `share` will say.
            place = None
        if place is None or place != self._place:
            self._array, self._place = share(tensor), place
        return self._array

    def frozen(self) -> sp.Variable:
        """A copy that Steppe may keep packed. It follows the writes that PyTorch counts."""
        array = self.shared()
        stamp = self._place, _private.version_of(self.tensor)
        if self._copy is None or stamp != self._stamp:
            old = self._copy
            if old is not None and (old.shape, old.dtype) == (array.shape, array.dtype):
                old.assign(array)
            else:
                old = sp.Variable(array)
            self._copy, self._stamp = old, stamp
            _frozen().add(self)
        return self._copy

    def expire(self) -> None:
        self._stamp = None


@functools.cache
def _frozen() -> weakref.WeakSet[Held]:
    """Those with a copy. PyTorch does not count a fused optimizer's writes, so steps are heard."""
    copied = weakref.WeakSet[Held]()

    def expire(optimizer: Any, *_: Any) -> None:
        groups = optimizer.param_groups
        stepped = {id(p) for group in groups for p in group["params"] if p.requires_grad}
        for held in list(copied):
            if id(held.tensor) in stepped:
                held.expire()

    register_optimizer_step_post_hook(expire)
    return copied
