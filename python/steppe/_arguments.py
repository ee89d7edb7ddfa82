"""What the transforms share: checking the functions that they take, and taking trees apart."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

from steppe import _core, tree
from steppe._core import Array, Structure

F = TypeVar("F", bound=Callable[..., Any])


def check_functions(operation: str, **functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"[{operation}] {name} must be a function, not {type(function).__name__}"
            )


def wraps(function: Callable[..., object], operation: str) -> Callable[[F], F]:
    """Like `functools.wraps`, but checks the function, and copies no attributes of a module."""
    if not callable(function):
        raise TypeError(f"[{operation}] expected a function, not {type(function).__name__}")
    # A callable object's attributes would go stale as copies.
    updated = ("__dict__",) if isinstance(function, FunctionType) else ()
    return functools.wraps(function, updated=updated)  # type: ignore[return-value]


def pair(result: object, rule: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        is_sequence = isinstance(result, tuple | list)
        got = f"{len(result)} values" if is_sequence else type(result).__name__  # type: ignore[arg-type]
        raise TypeError(f"{rule}, not {got}")
    return result[0], result[1]


def is_array(leaf: object) -> bool:
    return isinstance(leaf, Array)


def is_operand(leaf: object) -> bool:
    return _core._is_array_leaf(leaf) or isinstance(leaf, int | float | _core.Size)


class Split:
    """The leaves of a tree that `takes` accepts, by default any library's arrays, and the rest."""

    def __init__(self, value: object, takes: Callable[[Any], bool] = _core._is_array_leaf) -> None:
        self._leaves, self.structure = _core._flatten(value)
        self.places = [i for i, leaf in enumerate(self._leaves) if takes(leaf)]
        self.arrays = [self._leaves[i] for i in self.places]

    def join(self, arrays: Sequence[object]) -> Any:
        """The tree with others in their places."""
        leaves = self._leaves.copy()
        for place, array in zip(self.places, arrays, strict=True):
            leaves[place] = array
        return _core._unflatten(self.structure, leaves)


def _is_none(value: object) -> bool:
    return value is None


def spread(prefix: object, structure: Structure, operation: str) -> list[Any]:
    """For each leaf of `structure`, the leaf of `prefix` above it. There, None is a leaf."""
    leaves, outline = _core._flatten(prefix, _is_none)
    places = _core._unflatten(structure, range(structure.num_leaves))
    spread: list[object] = [None] * structure.num_leaves
    for leaf, below in zip(leaves, _core._subtrees(outline, places, operation), strict=True):
        for place in tree.leaves(below):
            spread[place] = leaf
    return spread
