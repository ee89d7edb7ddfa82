"""Pyro's contraction of log-probabilities as one rule, and as a backend of `opt_einsum`.

Pyro's own has a custom autograd function, and takes some thirty calls: as long to trace as all the
rest of a Markov chain.
"""

import functools
import operator
import string
from typing import Any

import torch
from pyro.ops.einsum.torch_log import transpose
from pyro.ops.einsum.util import Tensordot

import steppe as sp
from steppe import Array
from steppe.torch._memory import THEIR_TYPES
from steppe.torch._ops.common import same_type
from steppe.torch._table import TABLE, Autocast, Entry, Kind

__all__ = ["einsum", "tensordot", "transpose"]


def _aligned(x: Array, axes: str, output: str) -> Array:
    """With the output's axes, of which `x` may lack some."""
    x = sp.transpose(x, [axes.index(axis) for axis in output if axis in axes])
    return x[tuple(slice(None) if axis in axes else None for axis in output)]


def _contract(equation: str, *operands: Array) -> Array:
    same_type(*operands)
    letters = dict(zip(sorted(set(equation) - set(",->")), string.ascii_letters))
    equation = equation.translate(str.maketrans(letters))
    inputs, output = equation.split("->")
    terms = list(zip(operands, inputs.split(","), strict=True))
    if set(inputs) <= {*output, ","}:
        return functools.reduce(operator.add, [_aligned(*term, output) for term in terms])
    limits, shifts, factors = torch.finfo(THEIR_TYPES[operands[0].dtype]), [], []
    for x, axes in terms:
        summed = tuple(i for i, axis in enumerate(axes) if axis not in output)
        shift = sp.maximum(sp.stop_gradient(x).max(summed, keepdims=True), limits.min)
        factors.append(sp.exp(x - shift))
        kept = "".join(axis for axis in axes if axis in output)
        shifts.append(_aligned(shift.squeeze(summed), kept, output))
    total = sp.einsum(equation, *factors)
    # As in Pyro, the logarithm's derivative stays finite.
    fixed = sp.stop_gradient(total)
    logarithm = sp.log(fixed) + (total - fixed) / sp.maximum(fixed, limits.eps)
    return functools.reduce(operator.add, [*shifts, logarithm])


def einsum(equation: str, *operands: Any) -> Any:
    return torch.overrides.handle_torch_function(einsum, operands, equation, *operands)


TABLE[einsum] = Entry("einsum", _contract, Kind.NEW, Autocast.UNKNOWN, in_place=False)
tensordot = Tensordot(einsum)
