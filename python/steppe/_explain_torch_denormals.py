"""What denormals cost a PyTorch operation. That depends on the processor, so it is measured."""

from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

import torch

from steppe._core import _profile
from steppe._explain_torch_work import SAMPLES, sample_of

_LEAST_SHARE = 0.01
# Two runs of one operation may differ by this share of their time.
_NOISE = 0.2
_MOST_REMEMBERED = 10_000


class Denormals:
    def __init__(self) -> None:
        # By line and operation: how often it met denormals, and the share of its time they cost.
        self._costs: dict[tuple[int, str], tuple[int, float]] = {}

    def weigh(
        self, line: int, operation: Any, args: Any, kwargs: Any, tensors: list[Any], seconds: float
    ) -> None:
        """Results count too: they are all that shows of a gradient that fades inside an LSTM."""
        if not any(map(_has_denormals, tensors)):
            return
        if len(self._costs) >= _MOST_REMEMBERED:
            self._costs.clear()
        count, lost = self._costs.get((line, str(operation)), (0, 0.0))
        # Their share may be growing, so it runs again on the 1st, 2nd, 4th ... and each 32nd time.
        if count & (count - 1) == 0 or count % 32 == 0:
            slow, quick = (_time_apart(operation, args, kwargs, flush) for flush in (False, True))
            lost = max(1 - quick / slow, 0)
        self._costs[line, str(operation)] = count + 1, lost
        name = operation.overloadpacket.__name__
        evidence = f"{name} reads or makes denormals, and ran faster with those flushed to zero."
        remedy = "Call torch.set_flush_denormal(True) before any other operation."
        if lost > _NOISE:
            _profile.note(line, "denormals", lost * seconds, evidence, remedy)


def _is_denormal(tensor: Any) -> Any:
    return (tensor != 0) & (tensor.abs() < torch.finfo(tensor.dtype).tiny)


def _has_denormals(tensor: Any) -> bool:
    if tensor.dtype not in (torch.float32, torch.float64) or tensor.numel() < SAMPLES:
        return False
    return int(_is_denormal(sample_of(tensor)).sum()) >= _LEAST_SHARE * SAMPLES


def _copy_of(value: Any, flush: bool) -> Any:
    """An argument that an operation may overwrite, with zeros for its denormals if `flush`."""
    if isinstance(value, list | tuple):
        return [_copy_of(item, flush) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach().clone()
    return copy.masked_fill_(_is_denormal(copy) & flush, 0) if copy.is_floating_point() else copy


def _seconds(operation: Any, args: Any, kwargs: Any) -> float:
    start = perf_counter()
    operation(*args, **kwargs)
    return perf_counter() - start


def _time_apart(operation: Any, args: Any, kwargs: Any, flush: bool) -> float:
    """On a new thread, whose workers inherit its mode: the script's own threads keep theirs."""
    copies = [
        (_copy_of(args, flush), {key: _copy_of(value, flush) for key, value in kwargs.items()})
        for _ in range(2 if operation._schema.is_mutable else 1)
    ]

    def measure() -> float:
        torch.set_flush_denormal(flush)
        return min(_seconds(operation, *copies[0]), _seconds(operation, *copies[-1]))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(measure).result()
