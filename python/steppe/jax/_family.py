"""The plans for arguments that differ only in their sizes, and which of their axes vary."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from steppe._frontend import Counts, Finding, Unsupported, finding_of, note_retrace
from steppe.jax._devices import Device
from steppe.jax._donation import Donations
from steppe.jax._plan import Plan
from steppe.jax._trace import SMALLEST_SYMBOLIC, Pattern, Trace
from steppe.jax._weights import Weights

Axis = tuple[int, int]
"""The place of an array among the arguments, and one of its axes."""

_MOST_PLANS = 64
# A failure may be a matter of one size, such as a batch of 1, so the next few are tried too.
_MOST_FAILURES = 3


class Family:
    def __init__(
        self, declared: Collection[Axis], donated: Collection[int], device: Device, counts: Counts
    ) -> None:
        self._counts, self._device = counts, device
        # A GPU's results are copies in JAX's memory, which the engine cannot take over.
        self._donations = Donations(donated if device.name == "cpu" else (), device)
        self._plans: list[Plan] = []
        self._weights = Weights()
        self._varying = set(declared)
        self._sizes: dict[Axis, int] = {}
        """As last traced."""
        self._groups: dict[Axis, int] = {}
        """Axes are in one group while they have been equal in every trace."""
        self._per_shape: list[Finding] = []
        """Why symbols have failed, since they last worked."""
        self._fallbacks: list[Finding] = []
        """Why there is no plan yet."""

    def plan_for(
        self, function: Callable[..., Any], leaves: Sequence[Any], avals: Sequence[Any]
    ) -> tuple[Plan, tuple[int, ...]] | Finding:
        """A plan and the values of its symbols, or else why JAX has to run the call."""
        for plan in reversed(self._plans):
            if (sizes := plan.sizes_for(avals)) is not None:
                return plan, sizes
        if len(self._fallbacks) >= _MOST_FAILURES:
            return self._fallbacks[-1]
        start = time.perf_counter()
        try:
            plan = self._make_plan(function, leaves, avals)
        except Unsupported as error:
            finding = self._counts.note(finding_of("fallback", error))
            if not self._plans and all(aval.size for aval in avals):
                self._fallbacks.append(finding)
            return finding
        self._fallbacks.clear()
        # The first plan would have been needed anyway.
        if self._per_shape and self._plans:
            note_retrace(self._per_shape[-1], time.perf_counter() - start)
        self._plans = [*self._plans[1 - _MOST_PLANS :], plan]
        return plan, plan.sizes_for(avals) or ()

    def _make_plan(
        self, function: Callable[..., Any], leaves: Sequence[Any], avals: Sequence[Any]
    ) -> Plan:
        sizes = {(i, axis): n for i, aval in enumerate(avals) for axis, n in enumerate(aval.shape)}
        varying = self._varying | {axis for axis, n in self._sizes.items() if n != sizes[axis]}
        ids: dict[tuple[int, int], int] = {}
        groups = {
            axis: ids.setdefault((self._groups.get(axis, 0), n), len(ids))
            for axis, n in sizes.items()
        }
        names = {
            axis: f"size{groups[axis]}_"
            for axis in varying
            if sizes[axis] >= SMALLEST_SYMBOLIC and len(self._per_shape) < _MOST_FAILURES
        }

        plan, finding = None, None
        try:
            while names and not plan:
                trace = self._trace(function, _pattern(avals, names), avals)
                pinned = trace.symbols.pinned
                names = {axis: name for axis, name in names.items() if name not in pinned}
                plan = None if pinned else self._compile(trace, leaves, avals)
        except Exception as error:
            finding = _why_symbols_failed(error)
        if plan:
            self._per_shape.clear()
        # If the fault is in the arguments or the function, this raises it, and nothing is learnt.
        plan = plan or self._compile(
            self._trace(function, _pattern(avals, {}), avals), leaves, avals
        )
        if finding:
            self._per_shape.append(self._counts.note(finding))
        self._sizes, self._varying, self._groups = sizes, varying, groups
        return plan

    def _trace(self, function: Callable[..., Any], pattern: Pattern, avals: Sequence[Any]) -> Trace:
        start = time.perf_counter()
        try:
            return Trace(function, pattern, avals)
        finally:
            self._counts.trace_ms += 1e3 * (time.perf_counter() - start)

    def _compile(self, trace: Trace, leaves: Sequence[Any], avals: Sequence[Any]) -> Plan:
        start = time.perf_counter()
        try:
            plan = Plan(trace, self._device, self._weights, self._donations)
            plan.compiled.memory(plan.sizes_for(avals), *plan.engine_arguments(leaves))
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise Unsupported(f"Steppe could not compile it: {error}") from error
        finally:
            self._counts.compile_ms += 1e3 * (time.perf_counter() - start)
        self._counts.compiles += plan.take_new_compiles()[0]
        return plan


def _why_symbols_failed(error: Exception) -> Finding:
    finding = finding_of("per_shape", error)
    if isinstance(error, Unsupported):
        return finding
    theirs = re.sub(r"size\d+_|_DimExpr", "n", finding.reason)
    return dataclasses.replace(finding, reason=f"this fails with a symbol n for a size ({theirs})")


def _pattern(avals: Sequence[Any], names: dict[Axis, str]) -> Pattern:
    return tuple(
        tuple(names.get((place, axis), size) for axis, size in enumerate(aval.shape))
        for place, aval in enumerate(avals)
    )
