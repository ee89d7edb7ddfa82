"""One trace of a function, compiled by Steppe and good for many shapes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.jax import _rules  # noqa: F401  It registers them.
from steppe.jax._devices import Device
from steppe.jax._donation import Donations
from steppe.jax._interpreter import Interpreter
from steppe.jax._program import Program, Value, is_key, read
from steppe.jax._rewrites import rewrite
from steppe.jax._trace import Trace, match
from steppe.jax._types import dtype_of, key_from_words, key_to_words
from steppe.jax._weights import Weights, weights_of

# Steppe's own guards, such as that an array is not empty, may part a trace's sizes in a few ways.
_USUAL_COMPILES = 3


class Plan:
    def __init__(
        self, trace: Trace, device: Device, weights: Weights, donations: Donations
    ) -> None:
        jaxpr = trace.jaxpr
        if jaxpr.effects:
            names = ", ".join(sorted({type(effect).__name__ for effect in jaxpr.effects}))
            raise Unsupported(f"the function has an effect: {names}", trace.effect_line())
        self._pattern, self._symbols, self._tree = trace.pattern, trace.symbols, trace.tree
        self._device, self._donations = device, donations
        whole = read(jaxpr, rewrite)
        places = {value: place for place, value in enumerate(whole.inputs)}
        heirs = donations.heirs(whole)
        self._slots = {
            donor: donations.slot(donor, whole.inputs[donor].shape) for donor in heirs.values()
        }
        # An argument that is only handed back, or not used, never enters the engine.
        computed = {place: x for place, x in enumerate(whole.outputs) if x not in places}
        outputs = list(computed.values())
        nodes = Program(whole.inputs, outputs).nodes()
        used = {value for node in nodes for value in node.operands}
        inputs = [x for x in whole.inputs if x in used or places[x] in self._slots]
        self._program = Program(inputs, outputs)
        for value in inputs:
            dtype_of(value.dtype)

        self._held: dict[Value, Array] = {}
        givers: dict[int, Callable[[Any, Any], Any]] = dict(self._slots)
        for value, shape in weights_of(nodes, outputs).items() if device.name == "cpu" else ():
            if value.constant is not None:
                self._held[value] = weights.constant(value.constant, shape)
            else:
                givers.setdefault(places[value], weights.argument(places[value], shape))
        self._arguments = [
            (places[x], x.dtype, givers.get(places[x], device.to_engine)) for x in inputs
        ]
        self._heirs = [self._slots[heirs[place]] if place in heirs else None for place in computed]
        self._wrappers = [device.wrapper(jaxpr.out_avals[place]) for place in computed]
        self._handed_back = [
            (place, places[x], aval)
            for place, (x, aval) in enumerate(zip(whole.outputs, jaxpr.out_avals))
            if x in places
        ]
        # Behind a weak reference, which `jit` does not search: none of this changes between calls.
        interpret = weakref.WeakMethod(self._interpret)
        self.compiled = sp.jit(lambda sizes, *arrays: interpret()(sizes, arrays))  # type: ignore[misc]
        self._stats, self._has_compiled = self.compiled.stats, False

    def sizes_for(self, avals: Sequence[Any]) -> tuple[int, ...] | None:
        """The values of the symbols, if the plan serves arguments of these types."""
        values = match(self._pattern, avals)
        serves = values is not None and self._symbols.accepts(values)
        return tuple(values.values()) if values is not None and serves else None

    def take_new_compiles(self) -> tuple[int, float]:
        """The compiles since the last time of asking, and their milliseconds."""
        if not self._has_compiled:
            return 0, 0
        self._has_compiled = False
        before, self._stats = self._stats, self.compiled.stats
        return self._stats.compiles - before.compiles, self._stats.compile_ms - before.compile_ms

    def why_it_keeps_compiling(self) -> str | None:
        return self._stats.reasons[-1] if self._stats.compiles > _USUAL_COMPILES else None

    def engine_arguments(self, leaves: Sequence[Any]) -> list[Any]:
        return [give(leaves[place], dtype) for place, dtype, give in self._arguments]

    def __call__(self, sizes: tuple[int, ...], leaves: Sequence[Any]) -> Any:
        arguments, hand_back = self.engine_arguments(leaves), self._device.hand_back
        kept = [(place, hand_back(leaves[i], aval)) for place, i, aval in self._handed_back]
        if self._slots:
            with self._donations.giving_up([(leaves[i], slot) for i, slot in self._slots.items()]):
                returned = iter(self.compiled(sizes, *arguments))
            computed = [slot.variable.value if slot else next(returned) for slot in self._heirs]
        else:
            computed = self.compiled(sizes, *arguments)
        results = [wrap(array) for wrap, array in zip(self._wrappers, computed)]
        for place, x in kept:
            results.insert(place, x)
        return self._tree.unflatten(results)

    def _interpret(self, given: Sequence[int], arrays: Sequence[Array]) -> list[Array]:
        self._has_compiled = True
        # An axis is known not to be negative, which an int argument is not.
        sizes = dict(zip(self._symbols.examples, given))
        for (place, _, _), array in zip(self._arguments[::-1], arrays[::-1]):
            named = zip(self._pattern[place], array.shape)
            sizes.update((entry, size) for entry, size in named if isinstance(entry, str))
        interpreter = Interpreter(sizes, self._held, self._device)

        def enter(value: Value, array: Array) -> Array:
            shape = interpreter.resolve(value.shape) + (2,) * is_key(value.dtype)
            # Comparing ties each of Steppe's symbols to a constant or to one of JAX's symbols.
            if not isinstance(array, sp.Variable) and array.shape != shape:
                raise ValueError(f"[steppe.jax.jit] expected the shape {shape}: {array.shape}")
            array = array.reshape(shape)
            return key_from_words(array) if is_key(value.dtype) else array

        outputs = interpreter.run(self._program, list(map(enter, self._program.inputs, arrays)))
        returned = []
        for value, array, slot in zip(self._program.outputs, outputs, self._heirs):
            if slot:
                slot.variable.assign(array)
            else:
                array = key_to_words(array) if is_key(value.dtype) else array
                returned.append(array.to(self._device.name))
        if self._slots:
            self._donations.count_commit()
        return returned
