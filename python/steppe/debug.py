"""Looking at values inside `jit`, `grad` and `vmap`."""

import re
import string
from typing import Any

from steppe import _core
from steppe._arguments import Split

__all__ = ["print"]

# Marks the place of an array in formatted text. Unicode reserves it for a program's own use.
_HOLE = "\ufdd0"
_SPEC = re.compile(r"[<>^]?[-+ ]?\d{0,3}(\.\d{1,2})?[eEfFgG]?")


class _Hole:
    def __repr__(self) -> str:
        return _HOLE


class _Formatter(string.Formatter):
    """Formats what is known now, and leaves a hole for each array."""

    def __init__(self) -> None:
        self.arrays: list[object] = []
        self.specs: list[str] = []

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if any(map(_is_late, _core._flatten(value)[0])):
            return value
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> str:
        late = Split(value, _is_late)
        if not late.arrays:
            return format(value, format_spec)
        self.arrays += late.arrays
        self.specs += [format_spec] * len(late.arrays)
        if not _SPEC.fullmatch(format_spec):
            raise ValueError(
                "[debug.print] an array's format has a width, a precision and e, f or g, as in "
                f"{{:8.3f}}, not {{:{format_spec}}}"
            )
        return repr(late.join([_Hole() for _ in late.arrays]))


def _is_late(value: object) -> bool:
    return _core._is_array_leaf(value) or _core._is_traced(value)


def print(format: str, /, *args: object, **kwargs: object) -> None:
    """Prints a line once its values exist: at once in eager code, and on every call under `jit`.

    The fields are those of `str.format`. Arguments that hold no array are formatted while tracing.
    """
    if not isinstance(format, str):
        raise TypeError(
            f"[debug.print] the format must be a str, not {type(format).__name__}; "
            'write debug.print("{}", x)'
        )
    formatter = _Formatter()
    text = formatter.vformat(format, args, kwargs)
    if text.count(_HOLE) != len(formatter.arrays):
        raise ValueError("[debug.print] the text may not contain the noncharacter U+FDD0")
    first, *rest = text.replace("{", "{{").replace("}", "}}").split(_HOLE)
    fields = (f"{{:{spec}}}" if spec else "{}" for spec in formatter.specs)
    _core._print(first + "".join(map(str.__add__, fields, rest)), formatter.arrays)
