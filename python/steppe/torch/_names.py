"""The names that a piece of code mentions, which bound what it can read."""

import contextlib
import dis
import functools
import importlib.util
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from steppe._frontend import is_library as is_installed


class Names(NamedTuple):
    """Of a code object and those nested in it."""

    globals: tuple[str, ...]
    imports: tuple[str, ...]
    """A relative one has its dots."""
    all: frozenset[str]
    """With the attributes, and the strings that `getattr` may be given."""


def _with_nested(code: CodeType) -> list[CodeType]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(inner for constant in nested for inner in _with_nested(constant))]


def _mentioned(code: CodeType) -> set[str]:
    items = (item for part in _with_nested(code) for item in (*part.co_names, *part.co_consts))
    return {item for item in items if isinstance(item, str)}


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    used, imports, mentioned = set[str](), set[str](), _mentioned(code)
    for part in _with_nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        used.update(step.argval for step in steps if "_GLOBAL" in step.opname)
        for level, step in zip(steps, steps[2:]):
            if step.opname == "IMPORT_NAME":
                imports.add("." * level.argval + step.argval)
    if "globals" in used:
        used |= mentioned
    return Names(tuple(sorted(used)), tuple(sorted(imports)), frozenset(mentioned))


def imported(names: Names, package: str | None) -> Iterator[str]:
    """The full names of the modules that its `import` statements may bind."""
    for name in names.imports:
        with contextlib.suppress(ImportError):
            full = importlib.util.resolve_name(name, package)
            yield from (full, full.partition(".")[0])


def is_library(namespace: dict[str, Any]) -> bool:
    """PyTorch and Pyro are, even if they run from a checkout."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return package in ("torch", "pyro") or is_installed(namespace)


@functools.lru_cache(maxsize=4096)
def is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or not is_library(vars(module))


@functools.lru_cache(maxsize=4096)
def _names_in_class(kind: type) -> frozenset[str]:
    found = set[str]()
    for member in vars(kind).values():
        function: Any = member.fget if isinstance(member, property) else member
        while type(function) is FunctionType:
            found |= _mentioned(function.__code__)
            function = vars(function).get("__wrapped__")
    return frozenset(found)


@functools.lru_cache(maxsize=4096)
def names_in_libraries(kind: type) -> frozenset[str]:
    """Those in the methods that a class has from installed packages."""
    return frozenset().union(
        *(_names_in_class(base) for base in kind.__mro__ if not is_users(base))
    )
