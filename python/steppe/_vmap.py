"""`vmap` over trees."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from steppe import _core
from steppe._arguments import is_operand, spread, wraps
from steppe._core import Array, Structure


def _axes(prefix: object, structure: Structure, name: str) -> list[int | None]:
    try:
        axes = spread(prefix, structure, "vmap")
    except ValueError:
        raise ValueError(
            f"[vmap] {name} must be an int, None, or a tree of them that matches the top of "
            f"{structure}, not {prefix!r}"
        ) from None
    for axis in axes:
        if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
            raise TypeError(f"[vmap] {name} holds ints and None, not {type(axis).__name__}")
    return [None if axis is None else operator.index(axis) for axis in axes]


def vmap(
    function: Callable[..., object], in_axes: object = 0, out_axes: object = 0
) -> Callable[..., Any]:
    """Maps `function` over an axis of its arguments, as operations on whole arrays.

    `in_axes` is an axis, None for what all examples share, or a tuple with one of those or a tree
    of them for each positional argument. Keyword arguments are mapped over axis 0. `out_axes` says
    likewise where the mapped axis goes in the outputs. Random draws differ by example.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @wraps(function, "vmap")
    def mapped(*args: object, **kwargs: object) -> Any:
        leaves, structure = _core._flatten(_core._borrow_arrays((args, kwargs), "vmap"))
        axes = _axes(in_axes, _core._flatten(args)[1], "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        places = [place for place, axis in enumerate(axes) if axis is not None]
        if not places:
            raise ValueError("[vmap] at least one array must be mapped")
        for place in places:
            if not isinstance(leaves[place], Array):
                path = _core._paths(structure)[place]
                name = ("args" if path.startswith("[0]") else "kwargs") + path[3:]
                raise TypeError(
                    f"[vmap] only arrays can be mapped, but {name} is "
                    f"{type(leaves[place]).__name__}; pass it by position, with None in in_axes"
                )
        outputs = _Outputs(out_axes)

        def flat(examples: Sequence[Array]) -> list[object]:
            inner = leaves.copy()
            for place, example in zip(places, examples, strict=True):
                inner[place] = example
            positional, keywords = _core._unflatten(structure, inner)
            return outputs.split(function(*positional, **keywords))

        return outputs.join(
            _core._vmap(flat, [leaves[i] for i in places], [axes[i] for i in places])
        )

    return mapped


class _Outputs:
    """The result for one example, until the arrays for all of them take their places."""

    def __init__(self, out_axes: object) -> None:
        self._out_axes = out_axes
        self._moves: list[tuple[int, int]] = []

    def split(self, result: object) -> list[object]:
        self._leaves, self._structure = _core._flatten(result)
        axes = _axes(self._out_axes, self._structure, "out_axes")
        for place, (leaf, axis) in enumerate(zip(self._leaves, axes, strict=True)):
            if axis is None:
                if isinstance(leaf, Array) and _core._is_tracked(leaf):
                    path = _core._paths(self._structure)[place]
                    raise ValueError(
                        f"[vmap] out_axes is None for output{path}, but it differs by example"
                    )
            elif is_operand(leaf):
                self._moves.append((place, axis))
        chosen = [self._leaves[place] for place, _ in self._moves]
        return [leaf if _core._is_array_leaf(leaf) else _core.asarray(leaf) for leaf in chosen]

    def join(self, arrays: Sequence[Array]) -> Any:
        for (place, axis), array in zip(self._moves, arrays, strict=True):
            self._leaves[place] = array if axis == 0 else _core.moveaxis(array, 0, axis)
        return _core._unflatten(self._structure, self._leaves)
