"""What goes into a call, and the form of what comes out."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

import steppe as sp
from steppe.torch import _memory, _trees
from steppe.torch._state import State


class Call:
    """One call. `tensors` are those of the state and then, each once, those of the arguments."""

    def __init__(self, state: State, outline: _trees.Outline, leaves: list[Any]) -> None:
        self.state, self.outline, self.leaves = state, outline, leaves
        self.tensors = state.tensors.copy()
        known = {id(tensor): i for i, tensor in enumerate(self.tensors)}
        self.places: list[int | None] = []
        """Where each leaf is among the tensors."""
        for leaf in leaves:
            is_tensor = isinstance(leaf, torch.Tensor)
            place = known.setdefault(id(leaf), len(self.tensors)) if is_tensor else None
            if place == len(self.tensors):
                self.tensors.append(leaf)
            self.places.append(place)
        self.requires_grad = tuple([tensor.requires_grad for tensor in self.tensors])
        self.devices = tuple(map(_memory.device_of, self.tensors))
        self.gpu = next((device for device in self.devices if device is not _memory.CPU), None)
        """Where the whole plan runs, if any tensor is not on the CPU."""
        self.was_traced = False

    def key(self, arrays: Sequence[sp.Array]) -> Hashable:
        """Equal for calls that one program can serve, given the arrays of their tensors."""
        first = len(self.state.tensors)
        pairs = zip(self.tensors[first:], arrays[first:])
        kinds = tuple([(type(tensor), array.dtype, array.ndim) for tensor, array in pairs])
        arguments = self.outline, tuple(self.places), kinds
        return self.state.signature, arguments, self.requires_grad, self.devices

    def has_fixed_shape(self, position: int) -> bool:
        """Parameters and the state do, except for the tensors of an argument such as a batch."""
        tensor = self.tensors[position]
        if type(tensor) is torch.nn.Parameter:
            return True
        holders = (x for x in self.leaves if not isinstance(x, torch.Tensor | torch.nn.Module))
        fields = (field for x in holders for field in getattr(x, "__dict__", {}).values())
        return position < len(self.state.tensors) and not any(field is tensor for field in fields)


class Outcome:
    """What a trace found, besides the arrays that it computes."""

    def __init__(self) -> None:
        self.outline: _trees.Outline = None
        self.leaves: list[tuple[str, int]] = []
        """For each leaf of the result, the list that it comes from and its position there."""
        self.writes: list[tuple[int, int]] = []
        """The position of each input that is written, and of the output with its new value."""
        self.copied: list[int] = []
        """The positions of the inputs that PyTorch would copy, and a plan may only refer to."""
        self.checked: list[str] = []
        """The operations whose arguments the plan checks."""
        self.needs: list[int] = []
        """For each output, a bit for each input that its gradient reaches."""
        self.devices: list[Any] = []
        self.feeding: list[int] = []
        """Among the outputs that have gradients, those that the function went on to use."""
        self.primals: list[int] = []
        self.classes: list[type] = []
        self.is_random = False
        self.suits_early_gradients = False
        self.has_early_gradients = False
        """Whether the forward plan gives the gradients too, and the backward only scales them."""
