"""The Python state that a function can read: its modules, closures, globals and their tensors.

One walk gives a signature, which picks the plan and in which tensors are only positions, and a
list of places, which is checked by identity on every call. Only when that check fails is the
walk done again, so `train()` and `eval()` each find their plan, and a rebound tensor needs none.
"""

import argparse
import dis
import functools
import io
import logging
import operator
import random
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch

from steppe._frontend import Unsupported, is_library
from steppe.torch import _private
from steppe.torch._report import JitStats
from steppe.torch._sizes import length
from steppe.torch._trees import constant_key

# A value takes about 2 µs to list and 30 ns to check.
MAX_VALUES = 200_000
# Comparing this much on each call takes about 2 µs.
MAX_BYTES = 64 << 10

_MISSING = object()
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
_ANY_NAME = frozenset({"getattr", "attrgetter", "vars", "__dict__", "asdict", "astuple"})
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

    function: Callable[..., Any]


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
def _names_in(code: CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that the code and the code nested in it use, and all their names."""
    found = {step.argval for step in dis.get_instructions(code) if "_GLOBAL" in step.opname}
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _names_in(constant)
            found.update(inner[0])
            names.update(inner[1])
        elif isinstance(constant, str):
            names.add(constant)
    return tuple(sorted(found)), frozenset(names)


@functools.lru_cache(maxsize=4096)
def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or not is_library(vars(module))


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
        return _MISSING


def _set_attribute(holder: Any, name: str, value: object) -> None:
    if value is _MISSING:
        delattr(holder, name)
    else:
        (setattr if isinstance(holder, type) else object.__setattr__)(holder, name, value)


def _set_item(holder: Any, name: str, value: object) -> None:
    if value is _MISSING:
        del holder[name]
    else:
        holder[name] = value


class State:
    """What is reachable from `roots` now, less the module attributes that `scratch` names."""

    def __init__(self, roots: Sequence[object], scratch: Callable[[Any], Sequence[str]]) -> None:
        self._scratch = scratch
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
        self._items: list[Hashable] = []
        self._dicts: list[dict[Any, Any]] = []
        self._collections: list[Any] = []
        self._getters: list[Callable[[], object]] = []
        self._setters: list[Callable[[object], None]] = []
        self._arrays: list[tuple[Any, bytes]] = []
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
        self.signature = Signature(tuple(self._items))
        self._lengths, self._values = self._look()

    def holds(self) -> bool:
        """Whether every place still has the very object that it had."""
        lengths, values = self._look()
        return (
            lengths == self._lengths
            and all(map(operator.is_, values, self._values))
            and all(array.tobytes() == contents for array, contents in self._arrays)
        )

    def iterator(self) -> object | None:
        """One that the user's code may advance, which could be neither noticed nor undone."""
        found = [value for value in self.objects if _is_iterator(value)]
        if not found or not _ADVANCING.isdisjoint(self._names):
            return next(iter(found), None)
        attributes = (vars(m)[n] for m in self.modules for n in self._names.intersection(vars(m)))
        named = chain(self.roots, attributes, map(operator.call, self._getters))
        return next(filter(_is_iterator, named), None)

    def restore(self) -> str | None:
        """Undoes all changes, and names one of them."""
        if self.holds():
            return None
        changed = None
        unimportant = {id(vars(module)): self._scratch(module) for module in self.modules}
        values, lengths = iter(self._values), iter(self._lengths)
        for getter, setter, value in zip(self._getters, self._setters, values):
            if getter() is not value:
                changed = f"'{setter.args[1]}'"  # type: ignore[attr-defined]
                setter(value)
        keys = []
        for holder, count in zip([*self._dicts, *self._collections], lengths):
            items = [next(values) for _ in range(count)]
            if isinstance(holder, dict):
                keys.append(items)
            elif len(holder) != count or not all(map(operator.is_, holder, items)):
                changed = f"a {type(holder).__name__}"
                holder.clear()
                (holder.update if isinstance(holder, set) else holder.extend)(items)
        for holder, names in zip(self._dicts, keys):
            old = dict(zip(names, values))
            differing = [n for n in {**old, **holder} if holder.get(n, old) is not old.get(n, old)]
            for name in differing:
                changed = changed if name in unimportant.get(id(holder), ()) else repr(name)
            if differing:
                holder.clear()
                holder.update(old)
        for array, contents in self._arrays:
            if array.tobytes() != contents:
                changed = "a NumPy array"
                array[...] = np.frombuffer(contents, array.dtype).reshape(array.shape)
        return changed

    def _look(self) -> tuple[list[int], list[object]]:
        holders = [*self._dicts, *self._collections]
        values = list(map(operator.call, self._getters))
        values += chain.from_iterable(holders)
        values += chain.from_iterable(map(dict.values, self._dicts))
        return list(map(len, holders)), values

    def _add_all(self, values: Iterable[object], may_call: bool = True) -> None:
        for value in values:
            if may_call and issubclass(type(value), type):
                self._constructed.update(value.__mro__)  # type: ignore[attr-defined]
            while isinstance(value, Wrapper):
                value = value.function
            key = constant_key(value)
            if key is None:
                key = self.positions.setdefault(id(value), len(self.objects))
                if key == len(self.objects):
                    self.objects.append(value)
            self._items.append(key)
            if len(self._items) > MAX_VALUES:
                raise Unsupported(f"the function can reach more than {MAX_VALUES} values")

    def _add_place(self, getter: Callable[[], object], setter: Callable[[object], None]) -> None:
        self._getters.append(getter)
        self._setters.append(setter)
        self._add_all([getter()])

    def _add_entry(self, holder: Any, own: Mapping[str, Any], name: str) -> None:
        write = _set_attribute if isinstance(holder, type) else _set_item
        self._items.append(name)
        self._add_place(
            functools.partial(own.get, name, _MISSING), functools.partial(write, holder, name)
        )

    def _add_dict(self, entries: dict[Any, Any]) -> None:
        self._dicts.append(entries)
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
            if isinstance(value, type) and _is_users(value):
                self._add_all(value.__bases__, may_call=False)
            if _is_users(value) if isinstance(value, type) else not is_library(vars(value)):
                self._open.append((value, set()))
        elif kind in _PARTS:
            self._add_all(getattr(value, name) for name in _PARTS[kind])
        elif kind is _CACHE:
            self.caches.append(value)
            self._add_all([value.__wrapped__])
        elif kind is weakref.ref:
            self._add_all([value()])
        elif kind is np.ndarray and value.nbytes <= MAX_BYTES and not value.dtype.hasobject:
            self._arrays.append((value, value.tobytes()))
            self._items += [value.dtype, value.shape, self._arrays[-1][1]]
        elif isinstance(value, _GENERATORS):
            self.generators.append(value)
        elif isinstance(value, _OPAQUE):
            self._items.append(_Identity(value))
        else:
            self._expand_object(value)

    def _expand_module(self, module: Any) -> None:
        self.modules.append(module)
        own, scratch = vars(module), self._scratch(module)
        self._dicts += [own, *(own[name] for name in _private.HOOKS)]
        self._items.append(_private.has_hooks(module))
        self._add_all([type(module)], may_call=False)
        for name, value in own.items():
            is_ours = name == "forward" and isinstance(value, Wrapper)
            if is_ours and getattr(value.function, "__self__", None) is module:
                continue
            if name not in _BOOKKEEPING and name not in scratch:
                self._add_all((name, value))

    def _expand_function(self, function: FunctionType) -> None:
        self._items.append(_Identity(function.__code__))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if name == "__class__":
                continue
            setter = functools.partial(_set_attribute, cell, "cell_contents")
            self._add_place(functools.partial(_contents, cell), setter)
        namespace = function.__globals__
        if is_library(namespace):
            return
        used, names = _names_in(function.__code__)
        self._names |= names
        self._add_all([function.__defaults__, function.__kwdefaults__])
        self._open.append((function, set()))
        for name in used:
            if name == "len" and namespace.get(name, length) is length:
                self.calling_len.append(namespace)
            else:
                self._add_entry(namespace, namespace, name)

    def _expand_object(self, value: Any) -> None:
        kind: Any = type(value)
        is_container = isinstance(value, dict | list | set | deque | tuple | frozenset)
        if isinstance(value, dict):
            self._add_dict(value)
        elif is_container:
            if not isinstance(value, tuple | frozenset):
                self._collections.append(value)
            self._items.append(len(value))
            self._add_all(value)
        for name in _slots_of(kind):
            getter = functools.partial(getattr, value, name, _MISSING)
            self._add_place(getter, functools.partial(_set_attribute, value, name))
        if _is_users(kind):
            self._add_all([kind], may_call=False)
        if not kind.__dictoffset__:
            if not is_container and not _slots_of(kind):
                self._items.append(_Identity(value))
        elif kind in (argparse.Namespace, SimpleNamespace) or all(
            map(_is_users, kind.__mro__[:-1])
        ):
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
