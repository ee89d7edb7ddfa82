"""`jit`. The call path is native; this is how a compiled function looks from Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, overload

from steppe import _core, _size, _watch  # noqa: F401  A trace needs the last two loaded.
from steppe._arguments import wraps
from steppe.nn._module import Module

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class JitStats:
    """What a compiled function has done so far."""

    calls: int
    compiles: int
    compile_ms: float
    """Time spent tracing and compiling, in all."""
    nodes: int
    """Operations in the latest trace, after differentiation."""
    reasons: list[str]
    """Why each compile was needed; the latest 1,000."""


@dataclass(frozen=True)
class JitMemory:
    """The bytes that one call of a compiled function needs."""

    inputs: int
    """Its arguments, and the variables and other arrays that it reads."""
    temporaries: int
    """The most that its intermediate values take at once."""
    results: int
    """What it returns, and the new values of variables that it cannot update in place."""

    @property
    def peak(self) -> int:
        return self.inputs + self.temporaries + self.results


class _Base(_core._Jit, Generic[P, R]):
    __slots__ = ("__weakref__", "_options")
    _function: Any
    _options: tuple[bool, bool]

    def __init__(self, function: Callable[P, R], check: bool, check_finite: bool) -> None:
        object.__setattr__(self, "_options", (check, check_finite))

    if TYPE_CHECKING:

        def __new__(cls, function: Callable[P, R], check: bool, check_finite: bool) -> Any: ...
        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @property
    def stats(self) -> JitStats:
        """The counts of calls and compiles, and the reason for each compile."""
        return JitStats(*self._stats())

    def graph(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The plan for these arguments as text, compiled if need be but not run."""
        return self._graph(args, kwargs)

    def memory(self, /, *args: P.args, **kwargs: P.kwargs) -> JitMemory:
        """The memory that a call with these arguments would need, found without running it."""
        return JitMemory(*self._memory(args, kwargs))

    def __reduce__(self) -> str | tuple[object, ...]:
        return type(self), (self._function, *self._options)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"


class Compiled(_Base[P, R]):
    """A function that `jit` returned."""

    def __init__(self, function: Callable[P, R], check: bool, check_finite: bool) -> None:
        super().__init__(function, check, check_finite)
        wraps(function, "jit")(self)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        # A decorated function is found under its name, where the plain one no longer is.
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else super().__reduce__()


class _Bound(functools.partial[Any]):
    """A compiled method of one object."""

    func: Compiled[..., Any]

    def graph(self, /, *args: object, **kwargs: object) -> str:
        return _Base.graph(self.func, *self.args, *args, **kwargs)

    def memory(self, /, *args: object, **kwargs: object) -> JitMemory:
        return _Base.memory(self.func, *self.args, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            return MethodType(self.func._function, *self.args)
        return getattr(self.func, name)


class CompiledModule(_Base[..., Any]):
    """A module that `jit` returned. Calling it is compiled; all else goes to the module."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._function)

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        return vars(self._function)

    @property
    def __wrapped__(self) -> Any:
        return self._function

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        module = self._function
        found = getattr(module, name)
        if not isinstance(found, MethodType) or found.__self__ is not module:
            return found

        # `jit(net).eval()` has to stay compiled.
        @functools.wraps(found)
        def method(*args: object, **kwargs: object) -> object:
            result = found(*args, **kwargs)
            return self if result is module else result

        return method

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._function, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._function, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._function), "graph", "memory", "stats"]

    def __bool__(self) -> bool:
        return bool(self._function)

    def __len__(self) -> int:
        return len(self._function)

    def __iter__(self) -> Iterator[Any]:
        yield from self._function

    def __getitem__(self, key: object) -> Any:
        return self._function[key]

    def __setitem__(self, key: object, value: object) -> None:
        self._function[key] = value

    def __reduce_ex__(self, protocol: object) -> str | tuple[object, ...]:
        return self.__reduce__()


_NEEDLESS = dict.fromkeys(
    ["static_argnums", "static_argnames"],
    "it is not needed, since strings, bools and other objects are constants already, and a number "
    "becomes one when Python takes its value; each new value then compiles again",
)


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Compiled[P, R]: ...


@overload
def jit(  # type: ignore[overload-overlap]
    function: Module, /, *, check: bool = False, check_finite: bool = False
) -> CompiledModule: ...
@overload
def jit(
    function: Callable[P, R], /, *, check: bool = False, check_finite: bool = False
) -> Compiled[P, R]: ...
@overload
def jit(*, check: bool = False, check_finite: bool = False) -> _Decorator: ...
def jit(
    function: Any = ..., /, *, check: bool = False, check_finite: bool = False, **unknown: object
) -> Any:
    """Compiles a function or a module, once for all sizes of its arguments.

    Arrays, ints and floats are inputs, also inside tuples, lists, dicts and dataclasses. Other
    arguments, and the Python values that the function reads, are guarded: a change compiles again.

    `check` also runs each call eagerly, and raises `CheckError` if the results differ.
    `check_finite` raises `NonFiniteError` at the first line that makes a NaN or an infinity.
    A call that raises leaves every variable as it was.
    """
    for option in unknown:
        reason = _NEEDLESS.get(option, "there are only check and check_finite")
        raise TypeError(f"[jit] there is no option '{option}': {reason}")
    if function is ...:
        return functools.partial(jit, check=check, check_finite=check_finite)
    if not callable(function):
        raise TypeError(f"[jit] expected a function or a module, not {type(function).__name__}")
    if isinstance(function, CompiledModule):
        function = function._function
    kind = CompiledModule if isinstance(function, Module) else Compiled
    return kind(function, check, check_finite)
