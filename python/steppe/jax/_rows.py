"""Chooses shapes for elementwise operations and reductions in which they fuse and tile.

The engine cuts tiles along the first axis, knows attention by its last two, and ends a fused group
at a reshape. JAX has axes of 1 anywhere, for a batch of one or a `vmap` over one group, and drops
the axis of a row's statistic only to put it back later. So here axes of 1 are left out, but a
statistic keeps its own. The reshapes between such operations cancel.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from steppe.jax._program import Node, Program, Value
from steppe.jax._sizes import Dim, is_one

ELEMENTWISE: set[str] = set()
"""The primitives, which their rules add."""

_DRAWS = {"random_bits", "random_unit"}
_REDUCTIONS = {"reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum"}

Axes = list[int | None]
"""For each axis to work with, one of JAX's, or None for a new one."""


def align_rows(program: Program) -> list[Node]:
    """The program's nodes, with some of them done in another shape between two reshapes."""
    nodes = program.nodes()
    # Attention with one head on one text is tiled as a stack, and must stay one.
    least_rank = 3 if any(map(_is_stack_of_one, nodes)) else 2
    statistics: set[Value] = set()
    aligned = []
    for node in nodes:
        arrays = [x for x in node.operands if x.shape]
        if node.name in _REDUCTIONS and arrays:
            domain = arrays[0].shape
            if tuple(node.params["axes"]) == (len(domain) - 1,):
                statistics.add(node.results[0])
            aligned += _with_axes(node, domain, _axes_of(domain, least_rank))
        elif node.name in ELEMENTWISE or (node.name in _DRAWS and not arrays):
            domain = node.results[0].shape
            axes = _axes_of(domain, least_rank)
            varying = [x for x in arrays if x.fill is None]
            if varying and statistics.issuperset(varying):
                statistics.add(node.results[0])
                axes = [*_axes_of((*domain, 1), least_rank)[:-1], None]
            aligned += _with_axes(node, domain, axes)
        elif node.name == "transpose" and _moves_only_ones(node):
            aligned.append(dataclasses.replace(node, name="view"))
        elif node.name == "broadcast_in_dim":
            aligned += _broadcast(node, _axes_of(node.results[0].shape, least_rank))
        else:
            aligned.append(node)
    return _join_reshapes(aligned)


def _join_reshapes(nodes: Sequence[Node]) -> list[Node]:
    """The engine would take a mask through the first of two, and store it for the second."""
    origins: dict[Value, Value] = {}
    joined = []
    for node in nodes:
        if node.name == "view":
            origin = origins[node.results[0]] = origins.get(node.operands[0], node.operands[0])
            node = dataclasses.replace(node, operands=[origin])
        joined.append(node)
    return joined


def _is_stack_of_one(node: Node) -> bool:
    batch = node.params["dimension_numbers"][1][0] if node.name == "dot_general" else ()
    return bool(batch) and all(is_one(node.operands[0].shape[axis]) for axis in batch)


def _moves_only_ones(node: Node) -> bool:
    moved = [i for i in node.params["permutation"] if not is_one(node.operands[0].shape[i])]
    return moved == sorted(moved)


def _axes_of(shape: Sequence[Dim], least_rank: int) -> Axes:
    if len(shape) <= least_rank:
        return list(range(len(shape)))
    last = len(shape) - 1
    axes: Axes = [axis for axis, size in enumerate(shape) if axis == last or not is_one(size)]
    return [*[None] * (least_rank - len(axes)), *axes]


def _broadcast(node: Node, axes: Axes) -> list[Node]:
    """As a reshape that adds axes of 1, and a broadcast that stretches them."""
    (x,), (result,) = node.operands, node.results
    places = list(node.params["broadcast_dimensions"])
    if not places or places != sorted(places):
        return [node]
    sizes, reshape = dict(zip(places, x.shape)), node.derive("view", x)
    ranked = reshape.result([sizes.get(axis, 1) for axis in range(len(result.shape))], x.dtype)
    if ranked.shape == result.shape:
        return [dataclasses.replace(node, name="view")]
    stretch = dataclasses.replace(node, name="stretch", operands=[ranked])
    return [reshape, *_with_axes(stretch, result.shape, axes)]


def _with_axes(node: Node, domain: Sequence[Dim], axes: Axes) -> list[Node]:
    if axes == list(range(len(domain))):
        return [node]

    def arranged(shape: Sequence[Dim]) -> list[Dim]:
        return [1 if axis is None else shape[axis] for axis in axes]

    shape, inner = arranged(domain), Node(node.name, [], {**node.params}, node.tracebacks)
    if node.name in _REDUCTIONS:
        summed = [place for place, axis in enumerate(axes) if axis in node.params["axes"]]
        inner.params["axes"] = summed
        shape = [size for place, size in enumerate(shape) if place not in summed]
    elif node.name in _DRAWS:
        inner.params["shape"] = shape
    reshapes = []
    for x in node.operands:
        if len(x.shape) == len(domain):
            reshapes.append(node.derive("view", x))
            x = reshapes[-1].result(arranged(x.shape), x.dtype)
        inner.operands.append(x)
    back = node.derive("view", inner.result(shape, node.results[0].dtype))
    return [*reshapes, inner, dataclasses.replace(back, results=node.results)]
