"""A measured line, its target, and how lines are printed."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    relation: Literal["<", "<=", ">="]
    bound: float


@dataclass(frozen=True)
class Line:
    name: str
    figure: float | None = None
    """None if nothing was measured, in which case `detail` says why."""
    unit: str = ""
    target: Target | None = None
    detail: str = ""
    failed: bool = False

    @property
    def verdict(self) -> Literal["pass", "MISS", "skip", ""]:
        if self.failed:
            return "MISS"
        if self.figure is None:
            return "skip"
        if self.target is None:
            return ""
        holds = _RELATIONS[self.target.relation](self.figure, self.target.bound)
        return "pass" if holds else "MISS"

    def cells(self) -> list[str]:
        figure = "" if self.figure is None else quantity(self.figure, self.unit)
        target = ""
        if self.target is not None:
            target = f"{self.target.relation} {quantity(self.target.bound, self.unit)}"
        return [self.name, figure, target, self.verdict, self.detail]


Case = Callable[[], Iterable[Line]]


def quantity(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return digits + unit if unit == "x" else f"{digits} {unit}".rstrip()


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return quantity(seconds / size, unit)
    return quantity(seconds * 1e9, "ns")


class Text:
    @staticmethod
    def heading(section: str) -> str:
        return f"\n{section}"

    @staticmethod
    def row(line: Line) -> str:
        name, figure, target, verdict, detail = line.cells()
        return f"  {name:<58}{figure:>12}  {target:<17}{verdict:<6}{detail}".rstrip()


class Markdown:
    @staticmethod
    def heading(section: str) -> str:
        columns = "| Measurement | Figure | Target | Result | Detail |\n|---|--:|---|---|---|"
        return f"\n### `{section}`\n\n{columns}"

    @staticmethod
    def row(line: Line) -> str:
        # A program's text would otherwise be read as emphasis.
        return "| " + " | ".join(cell.replace("*", r"\*") for cell in line.cells()) + " |"
