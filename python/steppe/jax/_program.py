"""A jaxpr with its calls inlined, its scalar constants folded and its dead code dropped."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax._src.random.core import _gamma_impl
from jax.extend.core import ClosedJaxpr, Literal

from steppe._frontend import Line, users_line
from steppe.jax._sizes import Dim


@dataclass(eq=False)
class Value:
    shape: tuple[Dim, ...]
    dtype: Any
    node: Node | None = None
    fill: Any = None
    """The NumPy scalar that every element equals, if that is known."""
    constant: Any = None
    """Or else, for an array that the function closes over, that array."""
    exact: Value | None = None
    """The float64 that it is rounded from, if it is one of Python's floats."""
    rectified: Value | None = None
    """Its maximum with 0, if the program has taken that."""

    def made_by(self, name: str) -> Node | None:
        return self.node if self.node and self.node.name == name else None

    def is_filled_with(self, number: object) -> bool:
        return self.fill is not None and bool(self.fill == number)


@dataclass(eq=False)
class Node:
    name: str
    operands: list[Value]
    params: dict[str, Any]
    tracebacks: tuple[Any, ...]
    """JAX's, of the equation and then of each call around it."""
    results: list[Value] = field(default_factory=list)
    serial: int = field(default_factory=itertools.count().__next__)

    def result(self, shape: Sequence[Dim], dtype: Any) -> Value:
        """Adds a result."""
        self.results.append(Value(tuple(shape), dtype, self))
        return self.results[-1]

    def derive(self, name: str, *operands: Value, **params: Any) -> Node:
        """Another node for the same line of source."""
        return Node(name, list(operands), params, self.tracebacks)

    def line(self) -> Line | None:
        frames = (frame for traceback in self.tracebacks if traceback for frame in traceback.frames)
        return users_line(Line(frame.file_name, frame.line_num) for frame in frames)


@dataclass(eq=False)
class Program:
    inputs: list[Value]
    outputs: list[Value]

    def nodes(self) -> list[Node]:
        """Those that the outputs need, in the order of the source, which regions depend on."""
        needed: set[Node] = set()
        pending = list(self.outputs)
        while pending:
            if (node := pending.pop().node) and node not in needed:
                needed.add(node)
                pending += node.operands
        return sorted(needed, key=lambda node: node.serial)


Rewrite = Callable[[Node], Sequence[Value] | None]
"""Gives values that are better than the node's results, if it can."""

_CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
_BODIES = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"]}


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def _constant(array: Any, aval: Any) -> Value:
    if aval.shape == () and not is_key(aval.dtype):
        value = Value((), aval.dtype, fill=np.asarray(array, aval.dtype)[()])
        if aval.weak_type and aval.dtype.kind == "f":
            value.exact = Value((), np.dtype(np.float64), fill=np.float64(float(array)))
        return value
    # A NumPy array may change later, and `jax.jit` would not see that.
    frozen = array if isinstance(array, jax.Array) else np.array(array, aval.dtype)
    return Value(aval.shape, aval.dtype, constant=frozen)


def read(closed: Any, rewrite: Rewrite, tracebacks: tuple[Any, ...] = ()) -> Program:
    inputs = [Value(aval.shape, aval.dtype) for aval in closed.in_avals]
    return Program(inputs, _inline(closed, inputs, rewrite, tracebacks))


def _inline(
    jaxpr: Any, operands: Sequence[Value], rewrite: Rewrite, outer: tuple[Any, ...]
) -> list[Value]:
    values: dict[Any, Value] = {}
    if isinstance(jaxpr, ClosedJaxpr):
        jaxpr, constants = jaxpr.jaxpr, jaxpr.consts
        values = {var: _constant(x, var.aval) for var, x in zip(jaxpr.constvars, constants)}
    values.update(zip(jaxpr.invars, operands, strict=True))

    def find(atoms: Sequence[Any]) -> list[Value]:
        return [_constant(a.val, a.aval) if isinstance(a, Literal) else values[a] for a in atoms]

    for equation in jaxpr.eqns:
        tracebacks = (equation.source_info.traceback, *outer)
        node = Node(equation.primitive.name, find(equation.invars), {**equation.params}, tracebacks)
        for var in equation.outvars:
            node.result(var.aval.shape, var.aval.dtype)
        values.update(zip(equation.outvars, _results(node, rewrite), strict=True))
    return find(jaxpr.outvars)


def _results(node: Node, rewrite: Rewrite) -> Sequence[Value]:
    params, tracebacks = node.params, node.tracebacks
    if node.name in _CALLS:
        return _inline(params[_CALLS[node.name]], node.operands, rewrite, tracebacks)
    if node.name == "random_gamma":
        # JAX's own sampler, which is a loop of other primitives, gives the same draws.
        sampler = functools.partial(_gamma_impl, log_space=params["log_space"], use_vmap=True)
        types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in node.operands)
        return _inline(jax.make_jaxpr(sampler)(*types), node.operands, rewrite, tracebacks)
    if node.name == "cond":
        index, branches = node.operands[0].fill, params["branches"]
        if index is not None and 0 <= index < len(branches):
            return _inline(branches[index], node.operands[1:], rewrite, tracebacks)
        params["branches"] = [read(branch, rewrite, tracebacks) for branch in branches]
    for name in _BODIES.get(node.name, []):
        params[name] = read(params[name], rewrite, tracebacks)
    return rewrite(node) or node.results
