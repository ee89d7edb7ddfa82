"""Fits a conditional logit: a softmax within each group of rows of a long-format CSV file.

Each row is an alternative, and one row of each group is the chosen one. A feature is a column or a
sum such as `ivt+ovt`; `air:income` is 0 but for that alternative, and `air:1` is its constant.
With no --features, it fits the published model of the ModeCanada travel survey.
"""

import argparse
import csv
import math
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from text_file import read_lines

import steppe as sp
from steppe import nn, optim

MODE_CANADA = {
    "features": "cost,freq,train:1,air:1,train:income,air:income,"
    "car:ivt+ovt,train:ivt+ovt,air:ivt+ovt",
    "where": "noalt=4",
    "drop": "bus",
}
STEPS = 5000
GROUPS_PER_BATCH = 256
MARKED = r"[-+]?\d*[.,]\d+"
LIKE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


@dataclass
class Row:
    """One line of the file. Column names and labels ignore case and surrounding spaces."""

    line: int
    header: list[str]
    cells: list[str]
    decimal_mark: str

    def text(self, column: str) -> str:
        if self.header.count(column) != 1:
            raise ValueError(f"the header must name '{column}' once: {self.header}")
        if not (cell := self.cells[self.header.index(column)]):
            raise ValueError(f"line {self.line}: '{column}' is empty")
        return cell

    def number(self, column: str) -> float:
        cell, mark = self.text(column), self.decimal_mark
        try:
            value = float(cell.replace(mark, "."))
            if math.isfinite(value) and (mark == "." or "." not in cell):
                return value
        except ValueError:
            pass
        raise ValueError(
            f"line {self.line}: '{column}' must be a number such as 1234{mark}5: '{cell}'; "
            "--decimal names the mark"
        )

    def feature(self, feature: str, alt_column: str) -> float:
        alternative, _, columns = feature.rpartition(":")
        if alternative and self.text(alt_column) != alternative:
            return 0
        return sum(1 if column == "1" else self.number(column) for column in columns.split("+"))


def split(line: str, separator: str) -> list[str]:
    """The cells of a line, or none if it leaves a quote open."""
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]
    return [] if cells[-1].endswith("\n") else [cell.strip().lower() for cell in cells]


def find_header(lines: list[str], column: str) -> tuple[int, str]:
    """The first line that names `column`, which skips any title, and what separates its cells."""
    for index, line in enumerate(lines):
        for separator in ",;\t":
            cells = split(line, separator)
            if len(cells) > 1 and column in cells:
                return index, separator
    raise ValueError(f"no header names '{column}', among commas, semicolons or tabs; see --group")


def guess_decimal_mark(header: list[str], table: list[tuple[int, list[str]]]) -> str:
    """Spreadsheets write semicolons where a comma may be the decimal mark, or group thousands."""
    mark = "."
    for at, name in enumerate(header):
        marked = [(line, row[at]) for line, row in table if re.fullmatch(MARKED, row[at])]
        if marked and all(re.fullmatch(LIKE_THOUSANDS, cell) for _, cell in marked):
            raise ValueError(
                f"line {marked[0][0]}: '{name}' may have thousands separators: '{marked[0][1]}'; "
                "remove them, or name the decimal mark with --decimal"
            )
        if any("," in cell for _, cell in marked):
            mark = ","
    return mark


def read_rows(file: Path, column: str, mark: str | None) -> list[Row]:
    lines = [line.decode(errors="backslashreplace") + "\n" for line in read_lines(file)]
    start, separator = find_header(lines, column)
    header = split(lines[start], separator)
    table = []
    for line, text in enumerate(lines[start + 1 :], start + 2):
        if not (cells := split(text, separator)):
            raise ValueError(f"line {line}: a quote must be closed on its line")
        if any(cells):
            if len(cells) != len(header):
                raise ValueError(f"line {line} has {len(cells)} cells, not {len(header)}")
            table.append((line, cells))
    mark = mark or (guess_decimal_mark(header, table) if separator == ";" else ".")
    return [Row(line, header, cells, mark) for line, cells in table]


def read_groups(args: argparse.Namespace) -> list[np.ndarray]:
    """The features of each group that passes the filters, with the chosen row first."""
    rows: dict[str, list[Row]] = defaultdict(list)
    table = read_rows(args.file, args.group, args.decimal)
    for row in table:
        rows[row.text(args.group)].append(row)
    if args.drop and table and all(row.text(args.alt) != args.drop for row in table):
        raise ValueError(f"--drop names '{args.drop}', which is in no row's '{args.alt}'")

    groups = []
    column, _, wanted = args.where.partition("=")
    for name, group in rows.items():
        group.sort(key=lambda row: -row.number(args.choice))
        if [row.number(args.choice) for row in group] != [1] + [0] * (len(group) - 1):
            raise ValueError(f"in group '{name}', '{args.choice}' must be 1 once and 0 otherwise")
        kept = [
            row
            for row in group
            if (not column or row.number(column) == float(wanted))
            and not (args.drop and row.text(args.alt) == args.drop)
        ]
        if group[0] in kept:
            groups.append(np.array([[r.feature(f, args.alt) for f in args.features] for r in kept]))
    if not groups:
        raise ValueError(f"no group is left to fit, of the {len(rows)} in the file")
    return groups


def batch_of(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, each one's group, and each group's chosen row."""
    sizes = np.array([len(group) for group in groups])
    return np.concatenate(groups), np.repeat(np.arange(len(groups)), sizes), sizes.cumsum() - sizes


def fit(groups: list[np.ndarray], features: list[str], device: str) -> None:
    # Only differences within a group matter. Scaled alike, they suit one learning rate.
    groups = [group - group[0] for group in groups]
    scale = np.sqrt(np.square(np.concatenate(groups)).mean(axis=0))
    if not scale.all():
        raise ValueError(f"feature '{features[scale.argmin()]}' does not vary within any group")
    groups = [group / scale for group in groups]
    # Dealt out like cards, since a file may be sorted and each batch should resemble the whole.
    count = math.ceil(len(groups) / GROUPS_PER_BATCH)
    batches = [batch_of(groups[first::count]) for first in range(count)]

    weights = nn.Parameter(sp.zeros(len(features), sp.float64, device=device))
    optimizer = optim.Adam([weights], lr=0.05)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=STEPS)

    def loss(x: sp.Array, group: sp.Array, chosen: sp.Array) -> sp.Array:
        score = x @ weights
        return (sp.segment_logsumexp(score, group, chosen.shape[0]) - score[chosen]).sum()

    @sp.jit
    def step(x: sp.Array, group: sp.Array, chosen: sp.Array) -> None:
        optimizer.minimize(loss, x, group, chosen)
        schedule.step()

    for i in range(STEPS):
        step(*batches[i % len(batches)])

    for feature, value in zip(features, np.asarray(weights) / scale):
        print(f"{feature:>16} {value:10.5f}")
    print(f"groups: {len(groups)}")
    print("batch sizes:", *sorted({len(x) for x, _, _ in batches}))
    print(f"compiles: {step.stats.compiles}")
    everything = (sp.asarray(array, device=device) for array in batch_of(groups))
    print(f"log-likelihood: {-float(loss(*everything)):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    for flag, default, text in [
        ("--group", "case", "the column that names each row's group"),
        ("--choice", "choice", "the column that is 1 for the chosen row and 0 for the others"),
        ("--alt", "alt", "the column that names each row's alternative"),
        ("--features", "", "a list with commas"),
        ("--where", "", "COLUMN=NUMBER: keep only these rows"),
        ("--drop", "", "an alternative to remove, with the groups that chose it"),
    ]:
        parser.add_argument(flag, default=default, type=str.lower, help=text)
    parser.add_argument("--decimal", choices=[".", ","], help="the decimal mark, if not guessed")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    if not parser.parse_args().features:
        parser.set_defaults(**MODE_CANADA)
    args = parser.parse_args()
    args.features = [feature.lstrip() for feature in args.features.split(",")]
    try:
        fit(read_groups(args), args.features, args.device)
    except sp.DeviceError as error:
        sys.exit(str(error))
    except (ValueError, csv.Error) as error:
        sys.exit(f"{args.file}: {error}")


if __name__ == "__main__":
    main()
