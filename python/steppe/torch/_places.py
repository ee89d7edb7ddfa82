"""Places in Python's memory: what they held, whether they still do, and how to put it back."""

import functools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain, islice
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

MISSING = object()


class Change(NamedTuple):
    holder: object
    name: object
    """Of the attribute or the item, or None if the holder has changed as a whole."""
    undo: Callable[[], object]

    def __str__(self) -> str:
        return f"a {type(self.holder).__name__}" if self.name is None else repr(self.name)


def _assign(holder: Any, name: Any, value: object) -> None:
    """An item of a dict, or an attribute of anything else."""
    if isinstance(holder, dict):
        if value is MISSING:
            holder.pop(name, None)
        else:
            holder[name] = value
    elif value is MISSING:
        delattr(holder, name)
    else:
        (setattr if isinstance(holder, type) else object.__setattr__)(holder, name, value)


def _refill(holder: Any, items: Any) -> None:
    holder.clear()
    (holder.update if isinstance(holder, dict | set) else holder.extend)(items)


class Places:
    """Add them, then `remember`. All but the contents of arrays is compared by identity."""

    def __init__(self) -> None:
        self.dicts: list[dict[Any, Any]] = []
        self.collections: list[Any] = []
        self.typed: list[object] = []
        """Objects whose class may be replaced."""
        self._getters: list[Callable[[], object]] = []
        self._targets: list[tuple[Any, str] | None] = []
        self._namespaces: list[tuple[Any, Mapping[str, Any], frozenset[str]]] = []
        self._arrays: list[tuple[Any, bytes]] = []

    def add(self, getter: Callable[[], object], target: tuple[Any, str] | None) -> None:
        """Without the holder and the name to assign to, a change is noticed but never undone."""
        self._getters.append(getter)
        self._targets.append(target)

    def add_namespace(self, holder: Any, own: Mapping[str, Any]) -> None:
        """Only for the names that it gains."""
        self._namespaces.append((holder, own, frozenset(own)))

    def add_array(self, array: Any) -> bytes:
        self._arrays.append((array, array.tobytes()))
        return self._arrays[-1][1]

    def remember(self) -> None:
        self._sized = [*self.collections, *self.dicts, *(own for _, own, _ in self._namespaces)]
        self._lengths, self._values = list(map(len, self._sized)), list(self._look())

    def hold(self) -> bool:
        return (
            list(map(len, self._sized)) == self._lengths
            and all(map(operator.is_, self._look(), self._values))
            and all(array.tobytes() == contents for array, contents in self._arrays)
        )

    def changes(self, names: Collection[str]) -> Iterator[Change]:
        """Of the names that a namespace has gained, only these count."""
        values, lengths = iter(self._values), iter(self._lengths)
        for getter, target, value in zip(self._getters, self._targets, values):
            if target is not None and getter() is not value:
                yield Change(*target, functools.partial(_assign, *target, value))
        for holder, count in zip(self.collections, lengths):
            items = list(islice(values, count))
            if len(holder) != count or not all(map(operator.is_, holder, items)):
                yield Change(holder, None, functools.partial(_refill, holder, items))
        keys = [list(islice(values, count)) for _, count in zip(self.dicts, lengths)]
        for holder, old in zip(self.dicts, (dict(zip(own, values)) for own in keys)):
            for name in {**old, **holder}:
                if holder.get(name, MISSING) is not old.get(name, MISSING):
                    yield Change(holder, name, functools.partial(_refill, holder, old))
        for holder, own, known in self._namespaces:
            for name in own.keys() - known:
                # A package gains a submodule once, when that is first imported.
                if name in names and not isinstance(own[name], ModuleType):
                    yield Change(holder, name, functools.partial(_assign, holder, name, MISSING))
        for array, contents in self._arrays:
            if array.tobytes() != contents:
                before = np.frombuffer(contents, array.dtype).reshape(array.shape)
                yield Change(array, None, functools.partial(np.copyto, array, before))

    def _look(self) -> Iterator[object]:
        return chain(
            map(operator.call, self._getters),
            chain.from_iterable(self.collections),
            chain.from_iterable(self.dicts),
            chain.from_iterable(map(dict.values, self.dicts)),
            map(type, self.typed),
        )
