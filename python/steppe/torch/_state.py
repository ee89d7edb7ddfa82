"""The Python state that a function can read: its modules, closures, globals and their tensors.

One walk gives a signature, which picks the plan and in which tensors are only positions, and a
list of places, which is checked by identity on every call. Only when that check fails is the
walk done again, so `train()` and `eval()` each find their plan, and a rebound tensor needs none.
"""

import argparse
import contextvars
import functools
import io
import logging
import random
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch

from steppe._frontend import Unsupported
from steppe.torch import _private
from steppe.torch._names import imported, is_library, is_users, names_in, names_in_libraries
from steppe.torch._places import MISSING, Places
from steppe.torch._report import Declined, JitStats
from steppe.torch._sizes import length
from steppe.torch._trees import constant_key

# A value takes about 2 µs to list and 30 ns to check.
MAX_VALUES = 200_000
# Comparing this much on each call takes about 2 µs.
MAX_BYTES = 64 << 10

_OPAQUE = (logging.Logger, io.IOBase, threading.Thread, JitStats, torch.utils.data.DataLoader)
_CACHE = type(functools.cache(int))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__name__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_ALL_AT_ONCE = frozenset({"vars", "__dict__"})
_ANY_NAME = _ALL_AT_ONCE | {"getattr", "attrgetter", "asdict", "astuple"}
_ADVANCING = frozenset({"next", "__next__", "send"})
_CALLED_UNNAMED = frozenset({"forward", "__wrapped__"})
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_INERT = frozenset({"__repr__", "__str__", "__getstate__", "__setstate__", "__del__"})
# What every module has and no call reads, and the hooks, which are checked but not followed.
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {
    "training",
    "_parameters",
    "_buffers",
    "_modules",
}


class Wrapper:
    """A compiled function, which a trace sees through."""

    __wrapped__: Callable[..., Any]


class _Identity:
    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value


class Signature:
    """Equal for states in which the function does the same. Quick to compare a second time."""

    __slots__ = ("_hash", "_items")

    def __init__(self, items: tuple[Hashable, ...]) -> None:
        self._items, self._hash = items, hash(items)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if type(other) is not Signature:
            return False
        if self._items is not other._items and self._items == other._items:
            other._items = self._items
        return self._items is other._items


@functools.lru_cache(maxsize=4096)
def _slots_of(kind: type) -> list[str]:
    bases = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [n for own in bases for n, found in own.items() if type(found) is MemberDescriptorType]


def _is_iterator(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, Iterator) and not issubclass(kind, io.IOBase)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_too_large(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes > MAX_BYTES and value.flags.writeable


class State:
    """What is reachable from `roots` now, less the module attributes that `scratch` names.

    Unless `is_thorough`, it also leaves out those that no code in sight names, such as a history
    of losses. A trace must then be stopped if it reads one.
    """

    def __init__(
        self, roots: Sequence[object], scratch: Callable[[Any], Sequence[str]], is_thorough: bool
    ) -> None:
        self._scratch, self._is_thorough = scratch, is_thorough
        self.roots = roots
        self.tensors: list[Any] = []
        self.modules: list[Any] = []
        self.generators: list[Any] = []
        self.caches: list[Any] = []
        """Functions under `functools.lru_cache`, in which a trace may leave its stand-ins."""
        self.calling_len: list[dict[str, Any]] = []
        """The globals of the user's functions that call the built-in `len`."""
        self.objects: list[Any] = []
        self.positions: dict[int, int] = {}
        """For the id of each of the objects, where it is among them."""
        self.unnamed: dict[int, set[str]] = {}
        """By the id of a module, its attributes that are left out, if any."""
        self._items: list[Hashable] = []
        self._places = Places()
        self._named: list[object] = list(roots)
        """The values of the variables and attributes that the user's code names."""
        self._names = set(_CALLED_UNNAMED)
        self._constructed: set[type] = set()
        # The objects of which only named attributes count, and the names listed so far.
        self._open: list[tuple[Any, set[str]]] = []

        self._add_all(roots)
        expanded, learnt = 0, 0
        while expanded < len(self.objects) or learnt < len(self._names) + len(self._constructed):
            while expanded < len(self.objects):
                self._expand(self.objects[expanded])
                expanded += 1
            learnt = len(self._names) + len(self._constructed)
            for holder, listed in self._open:
                self._add_named(holder, listed)
            self._add_named_of_modules()
        # That an attribute exists may matter, so a new one needs a new trace.
        self._items += [frozenset(self.unnamed.get(id(module), ())) for module in self.modules]
        self.signature = Signature(tuple(self._items))
        self._places.remember()

    def holds(self) -> bool:
        """Whether every place still has the very object that it had."""
        return self._places.hold()

    def obstacle(self) -> str | None:
        """Names something that the code uses, whose changes could be neither seen nor undone."""
        named = self._named + [
            vars(module)[name]
            for module in self.modules
            for name in self._names & vars(module).keys()
        ]
        if any(map(_is_too_large, named)):
            return "a NumPy array that is too large to watch; make it a tensor, or read-only"
        reachable = named if _ADVANCING.isdisjoint(self._names) else self.objects
        iterator = next(filter(_is_iterator, reachable), None)
        return None if iterator is None else f"an iterator ({type(iterator).__name__})"

    def check_attributes(self, tensors: Iterable[Any]) -> None:
        """Those set on a tensor are not watched, and a stand-in or a result would lack them."""
        for name in self._names.intersection(chain.from_iterable(map(vars, tensors))):
            raise Declined(f"the function uses the attribute {name!r} of a tensor")

    def change(self) -> str | None:
        """Names one thing that the function can read and that has changed."""
        owners = {id(vars(module)): module for module in self.modules}
        for change in self._places.changes(self._names):
            module = owners.get(id(change.holder))
            if change.name not in self.unnamed.get(id(module), ()):
                return str(change)
        return None

    def restore(self) -> str | None:
        """Undoes all changes, and names one of them."""
        if self.holds():
            return None
        unimportant = {id(vars(module)): self._scratch(module) for module in self.modules}
        changes = list(self._places.changes(self._names))
        for change in changes:
            change.undo()
        named = (c for c in changes if c.name not in unimportant.get(id(c.holder), ()))
        return next(map(str, named), None)

    def _add_all(self, values: Iterable[object], may_call: bool = True) -> None:
        for value in values:
            if may_call and issubclass(type(value), type):
                self._constructed.update(value.__mro__)  # type: ignore[attr-defined]
            while isinstance(value, Wrapper):
                value = value.__wrapped__
            key = constant_key(value)
            if key is None:
                key = self.positions.setdefault(id(value), len(self.objects))
                if key == len(self.objects):
                    self.objects.append(value)
            self._items.append(key)
            if len(self._items) > MAX_VALUES:
                raise Unsupported(f"the function can reach more than {MAX_VALUES} values")

    def _add_place(self, getter: Callable[[], object], target: tuple[Any, str] | None) -> None:
        self._places.add(getter, target)
        self._named.append(getter())
        self._add_all(self._named[-1:])

    def _add_entry(self, holder: Any, own: Mapping[str, Any], name: str) -> None:
        self._items.append(name)
        self._add_place(functools.partial(own.get, name, MISSING), (holder, name))

    def _open_namespace(self, holder: Any) -> None:
        """Of a class, a function or a Python module, of which there are too many to list for each
        the names that it lacks.
        """
        self._open.append((holder, set()))
        self._places.add_namespace(holder, vars(holder))

    def _add_dict(self, entries: dict[Any, Any]) -> None:
        self._places.dicts.append(entries)
        self._items.append(len(entries))
        self._add_all(chain(entries, dict.values(entries)))

    def _expand(self, value: Any) -> None:
        kind: Any = type(value)
        self._items.append(kind)
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
        elif isinstance(value, torch.nn.Module):
            self._expand_module(value)
        elif kind is FunctionType:
            self._expand_function(value)
        elif isinstance(value, type | ModuleType):
            self._items.append(_Identity(value))
            if isinstance(value, type) and is_users(value):
                self._add_all(value.__bases__, may_call=False)
            if is_users(value) if isinstance(value, type) else not is_library(vars(value)):
                self._open_namespace(value)
        elif kind in _PARTS:
            self._add_all(getattr(value, name) for name in _PARTS[kind])
        elif kind is _CACHE:
            self.caches.append(value)
            self._add_all([value.__wrapped__])
        elif kind is weakref.ref:
            self._add_all([value()])
        elif kind is np.ndarray and value.nbytes <= MAX_BYTES and not value.dtype.hasobject:
            self._items += [value.dtype, value.shape, self._places.add_array(value)]
        elif kind is contextvars.ContextVar:
            self._add_place(functools.partial(value.get, MISSING), None)
        elif isinstance(value, threading.local):
            self._add_all([kind], may_call=False)
            self._add_place(functools.partial(vars, value), None)
        elif isinstance(value, _GENERATORS):
            self.generators.append(value)
        elif isinstance(value, _OPAQUE):
            self._items.append(_Identity(value))
        else:
            self._expand_object(value)

    def _expand_module(self, module: Any) -> None:
        self.modules.append(module)
        own, scratch = vars(module), self._scratch(module)
        self._places.dicts += [own, *(own[name] for name in _private.HOOKS)]
        self._places.typed.append(module)
        self._items.append(_private.has_hooks(module))
        self._add_all([type(module)], may_call=False)
        known = names_in_libraries(module.__class__)
        for name, value in own.items():
            is_ours = name == "forward" and isinstance(value, Wrapper)
            if is_ours and getattr(value.__wrapped__, "__self__", None) is module:
                continue
            if name in _BOOKKEEPING or name in scratch or type(value) is JitStats:
                continue
            if self._is_thorough or name in known:
                self._add_all((name, value))
            else:
                self.unnamed.setdefault(id(module), set()).add(name)

    def _add_named_of_modules(self) -> None:
        for key, rest in list(self.unnamed.items()):
            position = self.positions[key]
            wanted = rest & self._names if _ALL_AT_ONCE.isdisjoint(self._names) else set(rest)
            for name in sorted(wanted):
                self._add_all((position, name, vars(self.objects[position])[name]))
            rest -= wanted
            if not rest:
                del self.unnamed[key]

    def _expand_function(self, function: FunctionType) -> None:
        self._items.append(_Identity(function.__code__))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if name != "__class__":
                self._add_place(functools.partial(_contents, cell), (cell, "cell_contents"))
        namespace = function.__globals__
        if is_library(namespace):
            return
        names = names_in(function.__code__)
        self._names |= names.all
        self._add_all([function.__defaults__, function.__kwdefaults__])
        self._open_namespace(function)
        for name in names.globals:
            if name == "len" and namespace.get(name, length) is length:
                self.calling_len.append(namespace)
            else:
                self._add_entry(namespace, namespace, name)
        for name in imported(names, namespace.get("__package__")):
            self._add_place(functools.partial(sys.modules.get, name), None)

    def _expand_object(self, value: Any) -> None:
        kind: Any = type(value)
        is_container = isinstance(value, dict | list | set | deque | tuple | frozenset)
        if isinstance(value, dict):
            self._add_dict(value)
        elif is_container:
            if not isinstance(value, tuple | frozenset):
                self._places.collections.append(value)
            self._items.append(len(value))
            self._add_all(value)
        for name in _slots_of(kind):
            getter = functools.partial(getattr, value, name, MISSING)
            self._add_place(getter, (value, name))
        if is_users(kind):
            self._add_all([kind], may_call=False)
        if not kind.__dictoffset__:
            if not is_container and not _slots_of(kind):
                self._items.append(_Identity(value))
        elif kind in (argparse.Namespace, SimpleNamespace) or all(map(is_users, kind.__mro__[:-1])):
            self._open.append((value, set()))
        else:
            # A library's code is not read, so what it names is not known.
            self._add_dict(vars(value))

    def _add_named(self, holder: Any, listed: set[str]) -> None:
        own = vars(holder)
        if isinstance(holder, type):
            hooks = (n for n in own if n.startswith("__") and type(own[n]) is FunctionType)
            wanted = self._names.intersection(own).union(hooks) - _INERT
            if holder not in self._constructed:
                wanted -= _CONSTRUCTORS
        elif isinstance(holder, ModuleType | FunctionType) or _ANY_NAME.isdisjoint(self._names):
            # Absent ones too, since the function may set them.
            wanted = self._names
        else:
            wanted = self._names.union(own)
        if isinstance(holder, ModuleType | FunctionType):
            wanted = wanted.intersection(own)
        for name in sorted(wanted - listed):
            listed.add(name)
            self._add_entry(holder if isinstance(holder, type) else own, own, name)
