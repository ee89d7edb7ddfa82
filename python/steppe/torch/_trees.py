"""Arguments and results, apart from their tensors.

`steppe.tree` will not do: a model's results hold tensors in objects of any class, such as caches
and distributions, and its arguments' numbers have to be told from equal ones of another type.
"""

import enum
from collections import OrderedDict, UserDict
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from steppe._frontend import Unsupported
from steppe.torch._sizes import Ratio

# None for a leaf, or else a function that rebuilds the node, a constant for it, and the children.
Outline = tuple[Callable[[Any, list[Any]], Any], Any, tuple[Any, ...]] | None

MAX_DEPTH = 64
_EXACT = {type(None), bool, int, str, bytes, range, type(...)}
_EXACT |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8


def constant_key(value: Any) -> Hashable | None:
    """Equal only for immutable values that nothing can tell apart. None for anything else."""
    kind: Any = type(value)
    if kind in _EXACT or isinstance(value, enum.Enum):
        return kind, value
    if kind in (float, complex) or isinstance(value, np.generic):
        # The text tells 0.0 from -0.0. A NaN equals only the very same object.
        return kind, repr(value), value
    return None


def _constant(key: Any, _: list[Any]) -> Any:
    return key[-1]


def _sequence(kind: Any, items: list[Any]) -> Any:
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def _slice(_: None, items: list[Any]) -> slice:
    return slice(*items)


def _dict(form: tuple[Any, ...], items: list[Any]) -> Any:
    return dict(zip(form[0], items))


def _object(form: tuple[Any, ...], items: list[Any]) -> Any:
    (base, keys, names), kind = form, items.pop()
    built = base.__new__(kind)
    for key, item in zip(keys, items):
        base.__setitem__(built, key, item)
    vars(built).update(zip(names, items[len(keys) :]))
    return built


def _native_base(kind: type) -> type | None:
    """The built-in class under one whose instances hold nothing else but their `__dict__`."""
    for base in kind.__mro__:
        if base in (object, dict, OrderedDict):
            return base if kind.__dictoffset__ else None
        is_pythons = base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        if not is_pythons or vars(base).get("__slots__"):
            break
    return None


def is_data(value: Any) -> bool:
    """Whether an object that is an argument is only a container."""
    return isinstance(value, dict | UserDict) or hasattr(type(value), "__dataclass_fields__")


def flatten(value: Any, leaves: list[Any], opens: Callable[[Any], bool], depth: int = 0) -> Outline:
    """Adds to `leaves` the tensors, and the objects that `opens` rejects or that cannot open."""
    kind = type(value)
    if kind is Ratio:
        return _constant, constant_key(value.pin()), ()
    if isinstance(value, torch.Tensor | torch.SymInt):
        leaves.append(value)
        return None
    if (key := constant_key(value)) is not None:
        return _constant, key, ()
    if depth > MAX_DEPTH:
        raise Unsupported(f"an argument or result is cyclic, or nested over {MAX_DEPTH} deep")

    def children(items: Any) -> tuple[Outline, ...]:
        return tuple([flatten(item, leaves, opens, depth + 1) for item in items])

    is_record = isinstance(value, tuple) and (hasattr(kind, "_make") or hasattr(kind, "n_fields"))
    if kind in (tuple, list, torch.Size) or is_record:
        return _sequence, kind, children(value)
    if kind is dict:
        # The keys 1, 1.0 and True are equal.
        return _dict, (tuple(value), tuple(map(type, value))), children(value.values())
    if kind is slice:
        return _slice, None, children((value.start, value.stop, value.step))
    is_code = isinstance(value, type | FunctionType | MethodType | ModuleType | torch.nn.Module)
    base = None if is_code or not opens(value) else _native_base(kind)
    if base is None:
        leaves.append(value)
        return None
    entries = {} if base is object else dict(base.items(value))  # type: ignore[attr-defined]
    form = base, tuple(entries), tuple(vars(value))
    # The class is a leaf, so that what its methods read is watched.
    return _object, form, children([*entries.values(), *vars(value).values(), kind])


def rebuild(outline: Outline, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    build, form, children = outline
    return build(form, [rebuild(child, leaves) for child in children])
