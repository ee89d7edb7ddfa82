"""Writes steppe/_core.pyi and steppe/_elementwise.py. Run it after changing a binding.

Functions carry their signatures, in their docstrings or in nanobind's `__nb_signature__`. Type
slots cannot, so theirs are listed here.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steppe import _core

HERE = Path(__file__).parent

NOTICE = """\
# Written by python/write_stubs.py; do not edit.
# ruff: noqa
# fmt: off
"""

HEADER = f"""{NOTICE}
import collections.abc
import os
import typing

import numpy
import numpy.typing

class _HasArray(typing.Protocol):
    def __array__(self) -> typing.Any: ...

class _HasDLPack(typing.Protocol):
    def __dlpack_device__(self) -> typing.Any: ...

ArrayLike: typing.TypeAlias = (
    Array | float | Size | _HasArray | _HasDLPack | collections.abc.Sequence[ArrayLike]
)
ShapeLike: typing.TypeAlias = typing.SupportsIndex | collections.abc.Sequence[typing.SupportsIndex]
AxesLike: typing.TypeAlias = int | collections.abc.Sequence[int]
PathLike: typing.TypeAlias = str | os.PathLike[str]
DTypeLike: typing.TypeAlias = DType | str | type | numpy.dtype[typing.Any]
"""

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
ORDER = "lt le gt ge".split()
NUMBER_SLOTS = [
    "def __bool__(self) -> bool: ...",
    "def __int__(self) -> int: ...",
    "def __index__(self) -> int: ...",
    "def __float__(self) -> float: ...",
]
UNARY = "neg pos abs invert".split()


def binary(names: list[str], operand: str, result: str, *, reflected: bool = False) -> list[str]:
    sides = ["", "r"] if reflected else [""]
    return [
        f"def __{side}{name}__(self, other: {operand}, /) -> {result}: ..."
        for name in names
        for side in sides
    ]


SLOTS = {
    "Array": [
        *binary(ARITHMETIC, "ArrayLike", "Array", reflected=True),
        *binary(["divmod"], "ArrayLike", "tuple[Array, Array]", reflected=True),
        *binary(ORDER, "ArrayLike", "Array"),
        *(f"{line}  # type: ignore[override]" for line in binary(["eq", "ne"], "object", "Array")),
        *(f"def __{name}__(self) -> Array: ..." for name in UNARY),
        *NUMBER_SLOTS,
        "def __getitem__(self, index: object, /) -> Array: ...",
        "def __len__(self) -> int: ...",
        "def __iter__(self) -> collections.abc.Iterator[Array]: ...",
        "def __contains__(self, value: object, /) -> bool: ...",
    ],
    "Variable": ["def __hash__(self) -> int: ..."],
    "Size": [
        *binary(
            [n for n in ARITHMETIC if n != "matmul"], "typing.Any", "typing.Any", reflected=True
        ),
        *binary(ORDER, "float | Size", "bool"),
        *(f"def __{name}__(self) -> int: ..." for name in UNARY),
        *NUMBER_SLOTS,
    ],
    "At": ["def __getitem__(self, index: object, /) -> Places: ..."],
}


def indent(text: str) -> str:
    return textwrap.indent(text, "    ")


def docstring(doc: str | None) -> str:
    text = inspect.cleandoc(doc or "").replace("\\", "\\\\")
    return f'"""{text}"""' if text else ""


def function(signature: str, doc: str | None, *decorators: str) -> str:
    body = f"\n{indent(docstring(doc))}" if doc else " ..."
    return "".join(f"@{name}\n" for name in decorators) + f"{signature}:{body}"


def nanobind_function(value: Any, name: str, *decorators: str) -> Iterator[str]:
    overloads = value.__nb_signature__
    if len(overloads) > 1:
        decorators = ("typing.overload", *decorators)
    for signature, doc, *_ in overloads:
        signature = re.sub(r"\\=?\d+", "...", signature)
        signature = re.sub(r"\bCallable\b(?!\[)", "Callable[..., typing.Any]", signature)
        yield function(re.sub(r"^def \w*", f"def {name}", signature), doc, *decorators)


def members(scope: Any, *, static: bool = False) -> Iterator[str]:
    """The declarations in a module or class. `static` marks plain functions as static methods."""
    marks = ["staticmethod"] if static else []
    for name, value in vars(scope).items():
        kind = type(value).__name__
        first_line, _, doc = (getattr(value, "__doc__", None) or "").partition("\n\n")
        if kind in ("builtin_function_or_method", "method_descriptor"):
            if first_line.startswith(f"{name}(") and " -> " in first_line:
                yield function(
                    f"def {first_line}", doc, *(marks if inspect.isbuiltin(value) else [])
                )
        elif kind == "getset_descriptor":
            if first_line.startswith(f"{name}("):
                yield function(f"def {first_line}", doc, "property")
            elif first_line.startswith(f"{name}: "):
                yield f"{first_line}\n{docstring(doc)}"
        elif kind in ("nb_func", "nb_method"):
            yield from nanobind_function(value, name, *(marks if kind == "nb_func" else []))
        elif isinstance(value, property):
            yield from nanobind_function(value.fget, name, "property")
            if value.fset is not None:
                yield from nanobind_function(value.fset, name, f"{name}.setter")
        elif inspect.isclass(value) and not name.startswith("__"):
            yield declare_class(
                name, value, [b.__name__ for b in value.__bases__ if b is not object]
            )
        elif inspect.ismodule(value):
            # One file describes the whole extension, so a submodule appears as a class.
            yield declare_class(name, value, [])
        elif not name.startswith("__"):
            yield f"{name}: {kind}"


def declare_class(name: str, value: Any, bases: list[str]) -> str:
    body = [docstring(value.__doc__), *members(value, static=True), *SLOTS.get(name, [])]
    head = f"class {name}({', '.join(bases)}):" if bases else f"class {name}:"
    return head + "\n" + indent("\n".join(filter(None, body)) or "...")


def stub() -> str:
    text = "\n\n".join([HEADER.rstrip(), *members(_core)]) + "\n"
    return re.sub(r"\bsteppe\.(_core\.)?(?=[A-Z_]|\w+\.[A-Z])", "", text)


def elementwise_exports() -> str:
    """Python has each function that C++ declares, but a `stop_gradient` of its own, for trees."""
    header = (HERE.parent / "include/steppe/ops/elementwise.h").read_text()
    names = sorted(set(re.findall(r"^Array (\w+)\(", header, re.MULTILINE)) - {"stop_gradient"})
    imports, quoted = (
        indent(textwrap.fill(", ".join(words), 96)) for words in (names, map(repr, names))
    )
    return f"{NOTICE}\nfrom steppe._core import (\n{imports}\n)\n\n__all__ = [\n{quoted}\n]\n"


FILES = {HERE / "steppe/_core.pyi": stub, HERE / "steppe/_elementwise.py": elementwise_exports}

if __name__ == "__main__":
    for file, generate in FILES.items():
        file.write_text(generate())
