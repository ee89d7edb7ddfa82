"""Time against work, with a panel for each sweep."""

import math
from importlib import import_module
from statistics import median

from flatness.sweeps import Point

COLOURS = {"jax": "#b9b9b9", "torch": "#ee8a3c", "steppe": "#14579e"}
NAMES = {"jax": "JAX, jit", "torch": "PyTorch, eager", "steppe": "Steppe"}
COLUMNS = 5


def draw(results: dict[str, dict[str, dict[Point, list[float]]]], path: str) -> None:
    rows, columns = math.ceil(len(results) / COLUMNS), min(len(results), COLUMNS)
    figure = import_module("matplotlib.figure").Figure(
        figsize=(2.9 * columns, 2.7 * rows + 0.5), layout="constrained"
    )
    handles = {}
    for index, (sweep, times) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=sweep, xscale="log", yscale="log")
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        for library in (name for name in COLOURS if name in times):
            work = [point.work for point in times[library]]
            handles[NAMES[library]] = axes.scatter(
                work,
                list(map(median, times[library].values())),
                s=7,
                linewidths=0,
                color=COLOURS[library],
            )
        low, high = axes.get_xlim()
        margin = math.sqrt(max(20 * low / high, 1))
        axes.set_xlim(low / margin, high * margin)
    figure.supxlabel("Work, in float32 operations")
    figure.supylabel("Seconds")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, markerscale=3)
    figure.savefig(path, dpi=100)
