"""Runs a program as Steppe's operations, with one rule for each of JAX's primitives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.jax._devices import Device
from steppe.jax._program import Node, Program, Value, is_key
from steppe.jax._rows import align_rows
from steppe.jax._sizes import evaluate, is_symbolic
from steppe.jax._types import dtype_of, key_from_words

Rule = Callable[..., Array | Sequence[Array]]
"""Takes an `Op`, then the operands."""
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Op:
    """A node as its rule sees it. Indexing gives a parameter, with Steppe's sizes for JAX's."""

    def __init__(self, node: Node, interpreter: Interpreter) -> None:
        self.node, self.name, self.interpreter = node, node.name, interpreter
        self.shape: tuple[int, ...] = interpreter.resolve(node.results[0].shape)
        self.dtype = dtype_of(node.results[0].dtype)

    def __getitem__(self, name: str) -> Any:
        return self.interpreter.resolve(self.node.params[name])

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise Unsupported(f"'{self.name}' is not supported {otherwise}")


class Interpreter:
    def __init__(
        self, sizes: Mapping[str, int], held: Mapping[Value, Array], device: Device
    ) -> None:
        """`held` has the constants that are in Steppe's memory already."""
        self._sizes, self._held, self._device = sizes, held, device

    def resolve(self, param: Any) -> Any:
        if type(param) in (tuple, list):
            return tuple(map(self.resolve, param))
        is_size = is_symbolic(param) or isinstance(param, np.integer)
        return evaluate(param, self._sizes) if is_size else param

    def run(self, program: Program, inputs: Sequence[Array]) -> list[Array]:
        arrays = dict(zip(program.inputs, inputs, strict=True))

        def find(values: Sequence[Value]) -> list[Array]:
            for value in values:
                if value not in arrays:
                    arrays[value] = self._constant(value)
            return [arrays[value] for value in values]

        for node in align_rows(program):
            try:
                if node.name not in RULES:
                    raise Unsupported(f"Steppe has no rule for the primitive '{node.name}'")
                arrays.update(zip(node.results, self._apply(node, find(node.operands))))
            except Unsupported as error:
                error.line = error.line or node.line()
                raise
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                raise Unsupported(f"'{node.name}' was refused: {error}", node.line()) from error
        return find(program.outputs)

    def _apply(self, node: Node, operands: Sequence[Array]) -> Sequence[Array]:
        results = RULES[node.name](Op(node, self), *operands)
        results = [results] if isinstance(results, Array) else results
        for array, value in zip(results, node.results, strict=True):
            if array.dtype != dtype_of(value.dtype) or array.shape != self.resolve(value.shape):
                raise TypeError(f"it gives {array!r} for {value.dtype} of shape {value.shape}")
        return results

    def _constant(self, value: Value) -> Array:
        shape, dtype = self.resolve(value.shape), dtype_of(value.dtype)
        if value.fill is not None:
            return sp.full(shape, value.fill.item(), dtype)
        if value in self._held:
            return self._held[value].reshape(shape)
        array = sp.asarray(self._device.to_engine(value.constant, value.dtype))
        return key_from_words(array) if is_key(value.dtype) else array
