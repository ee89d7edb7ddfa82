"""What a function's code can read, and whose code it is."""

import dis
import functools
import os
import sys
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

# The keys of a variable that the code looks up, each with its own use, or None if it may use the
# whole value. So `d["k"]` gives {"k": None}, `log.append(x)` {}, and `d["k"].append(x)` {"k": {}}.
Use = dict[Any, "Use"] | None

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_WRITING_METHODS = {"append", "extend", "add"}


@dataclass
class Reads:
    """Of one code object and those nested in it."""

    globals: dict[str, Use] = field(default_factory=dict)
    cells: dict[str, Use] = field(default_factory=dict)
    attributes: dict[str, Use] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)


def _note(uses: dict[Any, Use], name: object, steps: list[dis.Instruction], at: int) -> None:
    """Adds what `steps[at:]` do with the value that was just loaded."""
    keys = uses.setdefault(name, {})
    first = steps[at]
    if keys is None or (first.opname in _ATTRIBUTE_LOADS and first.argval in _WRITING_METHODS):
        return
    is_lookup = [step.opname for step in steps[at : at + 2]] == ["LOAD_CONST", "BINARY_SUBSCR"]
    if is_lookup and isinstance(first.argval, str | int):
        _note(keys, first.argval, steps, at + 2)
    else:
        uses[name] = None


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    reads = Reads()
    pending = [code]
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        reads.strings.update(c for c in code.co_consts if isinstance(c, str) and c.isidentifier())
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            if step.opname in _GLOBAL_LOADS:
                _note(reads.globals, step.argval, steps, i + 1)
            elif step.opname in _CELL_LOADS:
                _note(reads.cells, step.argval, steps, i + 1)
            elif step.opname in _ATTRIBUTE_LOADS:
                _note(reads.attributes, step.argval, steps, i + 1)
            elif step.opname == "IMPORT_NAME":
                reads.imports.add(step.argval)
    return reads


def package_of(module_name: object) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


@functools.lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Whether it is installed, or Python's own."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return installed or path.startswith(os.path.dirname(os.__file__) + os.sep)


def is_library(namespace: dict[str, object]) -> bool:
    """Whether a module with these globals is Steppe's, Python's own, or installed."""
    package = package_of(namespace.get("__name__"))
    if package in ("steppe", "__main__"):
        return package == "steppe"
    path = namespace.get("__file__")
    return is_library_file(path) if isinstance(path, str) else package in sys.stdlib_module_names
