"""JAX's symbolic sizes, with an example value for each and guards on them, as Steppe's have."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax._src.export import shape_poly

from steppe._frontend import Line, Unsupported, current_line

Dim = Any
"""An int, or JAX's polynomial over symbols."""


def larger(a: int, b: int) -> int:
    """Without a comparison, which on one of Steppe's sizes would be a guard."""
    return (a + b + abs(a - b)) // 2


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": larger,
    "min": lambda a, b: -larger(-a, -b),
}


def is_symbolic(dim: object) -> bool:
    return isinstance(dim, shape_poly._DimExpr)


def is_one(dim: Dim) -> bool:
    return not is_symbolic(dim) and dim == 1


def evaluate(dim: Dim, values: Mapping[str, int]) -> int:
    """`dim` with a value, which may be a `Size`, for each symbol."""
    if not is_symbolic(dim):
        return operator.index(dim)

    def factor(part: Any) -> int:
        if part.var is not None:
            return values[part.var]
        result: int = _OPERATIONS[part.operation](*(evaluate(x, values) for x in part.operands))
        return result

    return sum(
        int(coefficient) * math.prod(factor(part) ** power for part, power in term._factors)
        for term, coefficient in dim._sorted_terms
    )


class Symbols(shape_poly.SymbolicScope):  # type: ignore[misc]
    """The symbols of one trace, and what the trace has assumed of them."""

    def __init__(self, examples: Mapping[str, int]) -> None:
        super().__init__()
        self.examples = examples
        self.is_tracing = True
        self.refusal: Unsupported | None = None
        """Why the trace is void. It is kept for the end, since the traced code might catch it."""
        self.pinned: dict[str, Line] = {}
        """Symbols found equal to a constant. The trace must be made again with that constant."""
        self._guards: dict[tuple[Any, Callable[[int, int], bool]], tuple[Dim, bool]] = {}

    def __getitem__(self, name: str) -> Dim:
        return jax.export.symbolic_shape(name, scope=self)[0]

    def accepts(self, values: Mapping[str, int]) -> bool:
        try:
            return all(
                compare(evaluate(dim, values), 0) == answer
                for (_, compare), (dim, answer) in self._guards.items()
            )
        except ZeroDivisionError:
            return False

    def decide(self, dim: Dim, compare: Callable[[int, int], bool]) -> bool:
        """`compare(dim, 0)` for the examples, which becomes a guard."""
        answer = compare(evaluate(dim, self.examples), 0)
        self._guards[dim._sorted_terms, compare] = dim, answer
        return answer

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or Unsupported(reason, current_line())

    def is_zero(self, dim: Dim) -> bool:
        answer = self.decide(dim, operator.eq)
        if answer and (linear := dim._to_single_term()) and (name := linear[2].to_var()):
            self.pinned[name] = current_line()
        return answer
