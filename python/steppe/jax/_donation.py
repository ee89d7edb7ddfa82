"""Lets a result take the memory of a donated argument.

The argument becomes the value of a variable, which the plan assigns. The engine overwrites that
only if nobody else holds it, so a NumPy view or a computation that JAX has queued stays right.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from jax._src.array import ArrayImpl
from jax._src.lib import _jax

import steppe as sp
from steppe.jax._devices import LARGE, Device, source_of
from steppe.jax._program import Program, Value, is_key
from steppe.jax._sizes import is_symbolic


class Slot:
    """Gives the variable for one donated argument."""

    variable: sp.Variable

    def __init__(self, device: Device) -> None:
        self._device = device

    def __call__(self, x: Any, dtype: Any) -> sp.Variable:
        # One of our own results is taken as it is, and anything else is copied.
        value = source_of(x)
        value = self._device.to_engine(x, dtype) if value is None else value
        if hasattr(self, "variable"):
            self.variable.assign(value)
        else:
            self.variable = sp.Variable(value)
        return self.variable


class Donations:
    """The donated arguments of one function, whose variables its plans share."""

    def __init__(self, places: Collection[int], device: Device) -> None:
        self._places, self._device = places, device
        self._slots: weakref.WeakValueDictionary[tuple[int, tuple[int, ...]], Slot]
        self._slots = weakref.WeakValueDictionary()
        self._commits = sp.Variable(sp.zeros((), sp.int64))

    def heirs(self, program: Program) -> dict[int, int]:
        """For the place of a result, that of its donor: in order by type, as JAX pairs them."""
        donors: dict[Any, list[int]] = {}
        for place, value in enumerate(program.inputs):
            if place in self._places and _is_worth_reusing(value):
                donors.setdefault((value.shape, value.dtype), []).append(place)
        returned = set(program.outputs)
        for places in donors.values():
            places[:] = [place for place in places if program.inputs[place] not in returned]
        arguments = set(program.inputs)
        return {
            place: waiting.pop(0)
            for place, value in enumerate(program.outputs)
            if value not in arguments and (waiting := donors.get((value.shape, value.dtype)))
        }

    def slot(self, place: int, shape: tuple[int, ...]) -> Slot:
        return self._slots.setdefault((place, shape), Slot(self._device))

    def count_commit(self) -> None:
        """For a plan to do along with its assignments."""
        self._commits.assign(self._commits + 1)

    @contextlib.contextmanager
    def giving_up(self, donors: Sequence[tuple[Any, Slot]]) -> Iterator[None]:
        """Deletes the arrays around a run, and brings them back if that changed nothing."""
        commits = int(self._commits)
        arrays = [(x, x.aval, slot) for x, slot in donors if type(x) is ArrayImpl]
        try:
            for x, _, _ in arrays:
                x.delete()
            # JAX would otherwise hold on to what it has borrowed for a while.
            _jax.collect_garbage()
            yield
        except BaseException:
            for x, aval, slot in arrays if int(self._commits) == commits else ():
                x._replace_with(
                    self._device.to_jax(slot.variable.value, aval.dtype, aval.weak_type)
                )
            raise


def _is_worth_reusing(value: Value) -> bool:
    """A variable also has one shape for good."""
    is_fixed = not any(map(is_symbolic, value.shape))
    return is_fixed and math.prod(value.shape) >= LARGE and not is_key(value.dtype)
