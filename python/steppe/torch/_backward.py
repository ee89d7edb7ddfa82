"""A compiled function as one node of PyTorch's autograd graph."""

import functools
import operator
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import steppe as sp
from steppe.torch import _memory, _private
from steppe.torch._call import Call, Outcome

Cotangents = list[sp.Array | None]


def _select(pullback: sp.Pullback, cotangents: Cotangents, wanted: str) -> list[sp.Array]:
    return [grad for grad, flag in zip(pullback(cotangents)[0], wanted) if flag == "1"]


def _pull(pullback: sp.Pullback, cotangents: Cotangents, wanted: str) -> tuple[Any, Any]:
    """The gradients, and whether an unused output may have spoilt them."""
    grads = _select(pullback, cotangents, wanted)
    if all(cotangent is not None for cotangent in cotangents):
        return grads, False
    return grads, functools.reduce(operator.or_, [sp.isnan(grad.sum()) for grad in grads])


def _pull_exactly(pullback: sp.Pullback, cotangents: Cotangents, wanted: str) -> list[sp.Array]:
    """A compiled pullback takes zeros for an unused output, and zero times an infinite derivative
    is NaN, where PyTorch never visits that output. The pullback is linear, so transposing it twice
    gives the same function with only the terms of the cotangents that are there.
    """
    given = [cotangent for cotangent in cotangents if cotangent is not None]

    def linear(present: list[sp.Array]) -> list[sp.Array]:
        items = iter(present)
        return _select(pullback, [c if c is None else next(items) for c in cotangents], wanted)

    grads, transposed = sp.vjp(linear, given)
    _, restored = sp.vjp(lambda seeds: transposed(seeds)[0], [sp.zeros_like(g) for g in grads])
    result: list[sp.Array] = restored(given)[0]
    return result


class Backward:
    """The backward plans of one program: one for each set of outputs that is used."""

    def __init__(self) -> None:
        self._pull = sp.jit(_pull)
        self._pull_exactly = sp.jit(_pull_exactly)
        self.is_overdue = False
        """Whether the last loss has had no backward pass, so that early gradients may be wasted."""

    def __call__(
        self, pullback: sp.Pullback, cotangents: Cotangents, wanted: str
    ) -> list[sp.Array]:
        self.is_overdue = False
        grads, is_suspect = self._pull(pullback, cotangents, wanted)
        return self._pull_exactly(pullback, cotangents, wanted) if is_suspect else list(grads)


def _as_gradients(arrays: list[sp.Array], owners: list[Any], seeds: Sequence[Any]) -> list[Any]:
    """Autograd adds to a gradient in place, so each must have its memory to itself."""
    grads = [_memory.view(array) for array in arrays]
    shared = _memory.overlapping([*grads, *(seed for seed in seeds if seed is not None)])
    for i, device in enumerate(map(_memory.device_of, owners)):
        if i in shared or 0 in grads[i].stride() or _memory.device_of(grads[i]) != device:
            grads[i] = _memory.copy(arrays[i], device)
    return grads


@dataclass
class _Saved:
    """What one forward pass leaves for its backward pass."""

    backward: Backward
    pullback: sp.Pullback
    outcome: Outcome
    connected: list[int]
    tensors: list[Any]
    versions: list[int]
    gpu: Any
    feeding: dict[int, tuple[weakref.ref[Any], Mapping[int, object]]] = field(default_factory=dict)
    """By position, the outputs from which others may have been computed, and their hooks."""

    def check_watchers(self, seeds: Sequence[Any]) -> None:
        """A gradient that flows from one output to another stays inside the plan."""
        for position, (reference, hooks) in self.feeding.items():
            output = reference()
            is_watched = hooks or (output is not None and output.retains_grad)
            if is_watched and any(s is not None for i, s in enumerate(seeds) if i != position):
                raise RuntimeError(
                    "[steppe.torch] a result with a hook or retain_grad is also used inside the "
                    "compiled function, so it would miss a part of its gradient; compile the "
                    "parts before and after it separately"
                )

    def _is_spoilt(self) -> bool:
        now = map(_private.version_of, self.tensors)
        changed = [tensor for tensor, a, b in zip(self.tensors, self.versions, now) if a != b]
        if self.outcome.has_early_gradients:
            # They are still those of the forward pass, but PyTorch would not let that pass.
            return any(tensor.requires_grad and tensor.is_leaf for tensor in changed)
        return bool(changed) and any(_memory.touching(sp.tree.leaves(self.pullback), changed))

    def gradients(self, seeds: Sequence[Any]) -> list[Any]:
        if self._is_spoilt():
            raise RuntimeError(
                "[steppe.torch] one of the variables needed for gradient computation has been "
                "modified by an inplace operation; call backward before changing a parameter or "
                "an argument, or pass a clone"
            )
        used = (
            bits for bits, seed in zip(filter(None, self.outcome.needs), seeds) if seed is not None
        )
        reached = functools.reduce(operator.or_, used, 0)
        wanted = "".join(["01"[reached >> position & 1] for position in self.outcome.primals])
        owners = [
            self.tensors[position] for position in self.outcome.primals if reached >> position & 1
        ]
        cotangents = [seed if seed is None else _memory.share(seed) for seed in seeds]
        if self.gpu is not None:
            _memory.follow_stream(self.gpu)
            cotangents = [x if x is None else x.to("cuda") for x in cotangents]
        arrays = self.backward(self.pullback, cotangents, wanted) if reached else []
        grads = iter(_as_gradients(arrays, owners, seeds))
        return [next(grads) if reached >> position & 1 else None for position in self.connected]


class SteppeFunction(torch.autograd.Function):
    """The plan has run already; this only connects its outputs to its inputs."""

    @staticmethod
    def forward(context: Any, saved: _Saved, outputs: list[Any], *_: Any) -> tuple[Any, ...]:
        context.saved = saved
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        if context.saved is None:
            raise RuntimeError(
                "[steppe.torch] trying to backward through the graph a second time, after its "
                "saved values were freed; pass retain_graph=True to the first backward"
            )
        if torch.is_grad_enabled():
            raise RuntimeError(
                "[steppe.torch] create_graph=True is not supported through a compiled function; "
                "leave this function uncompiled"
            )
        # PyTorch's `to_dense` loses sparse values that have a stride of 0, hence the product.
        seeds = tuple((x * 1).to_dense() if x is not None and x.is_sparse else x for x in seeds)
        context.saved.check_watchers(seeds)
        grads = context.saved.gradients(seeds)
        if not _private.keeps_graph():
            context.saved = None
        return None, None, *grads


def attach(
    backward: Backward, pullback: sp.Pullback, outputs: list[Any], outcome: Outcome, call: Call
) -> list[Any]:
    """The outputs, as results of those of the call's tensors that their `needs` name."""
    backward.is_overdue = outcome.suits_early_gradients
    reached = functools.reduce(operator.or_, outcome.needs)
    connected = [position for position in outcome.primals if reached >> position & 1]
    versions = list(map(_private.version_of, call.tensors))
    saved = _Saved(backward, pullback, outcome, connected, call.tensors, versions, call.gpu)
    tracked = [output for output, bits in zip(outputs, outcome.needs) if bits]
    results = SteppeFunction.apply(saved, tracked, *(call.tensors[i] for i in connected))
    saved.feeding = {
        i: (weakref.ref(results[i]), _private.hooks_of(results[i])) for i in outcome.feeding
    }
    joined = iter(results)
    return [next(joined) if bits else output for output, bits in zip(outputs, outcome.needs)]
