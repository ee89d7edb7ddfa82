"""`jit`: picks the program for a call, or runs it in PyTorch with its submodules compiled."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

import torch
from torch import nn

import steppe as sp
from steppe._frontend import (
    MAX_FINDINGS,
    FallbackError,
    Finding,
    Unsupported,
    compiled_part,
    falling_back,
)
from steppe.torch import _memory, _private, _trees
from steppe.torch._call import Call
from steppe.torch._effects import Unwatched
from steppe.torch._program import Program, modes_now
from steppe.torch._programs import Programs
from steppe.torch._report import Declined, JitStats, fallback_for
from steppe.torch._state import State, Wrapper
from steppe.torch._tracer import running

Model = TypeVar("Model", bound=nn.Module)

# Their `forward` does things in native code that no trace sees.
_NATIVE = (nn.parallel.DistributedDataParallel, nn.DataParallel, torch.jit.ScriptModule)


class _Enclosing(threading.local):
    compiled: Compiled | None = None
    """The function that is running in PyTorch, whose submodules are compiled for it."""


_enclosing = _Enclosing()


class Compiled(Wrapper):
    """A function that `jit` returned, or the `forward` of a module that it compiled."""

    def __init__(self, function: Callable[..., Any], strict: bool, frozen: bool) -> None:
        updated = ("__dict__",) if isinstance(function, FunctionType) else ()
        functools.update_wrapper(self, function, updated=updated)
        self.stats = JitStats()
        self._strict, self._frozen = strict, frozen
        self._state: State | None = None
        self._held: list[_memory.Held] = []
        self._packed: set[int] = set()
        self._programs = Programs()
        self._is_thorough = False
        self._unwatchable: tuple[list[Any], str] | None = None
        self._lock = threading.Lock()
        if (reason := _private.unsupported_version()) is not None:
            warnings.warn(f"[steppe.torch] {reason}, so nothing is compiled", stacklevel=3)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or running.tracer is not None:
            return self.__wrapped__(*args, **kwargs)
        self.stats.calls += 1
        return self._call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def __code__(self) -> Any:
        """`torch.export` reads it from a module's `forward`."""
        return self.__wrapped__.__code__

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.__wrapped__
        if isinstance(function, MethodType) and isinstance(function.__self__, nn.Module):
            # Asking the copy for its method would find this object again.
            function = functools.partial(function.__func__, function.__self__)
        return type(self), (function, self._strict, self._frozen), {"stats": self.stats}

    def __repr__(self) -> str:
        return f"steppe.torch.jit({self.__wrapped__!r})"

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = key = program = None
        try:
            if (obstacle := self._obstacle()) is not None:
                raise Unsupported(obstacle)
            leaves: list[Any] = []
            outline = _trees.flatten((args, kwargs), leaves, _trees.is_data)
            with self._lock:
                before = self._state
                state = self._state_for([x for x in leaves if not isinstance(x, torch.Tensor)])
                call = Call(state, outline, leaves)
                arrays = self._arrays(call)
                state.check_attributes(call.tensors)
                key = call.key(arrays), modes_now()
                program = self._programs.find(key, call, self._inspect)
            if program is None:
                changed = None if before is None else before.change()
                raise Declined(
                    f"{changed or 'a Python value among the arguments'} changes on every call; "
                    "hold it in a tensor, or keep it out of the function"
                )
            if isinstance(program, Program):
                commit = program.compute(call, arrays, self.stats)
        except Unwatched:
            self._is_thorough, self._state = True, None
            return self._call(args, kwargs)
        except Exception as error:
            fallback = fallback_for(error)
            is_certain = type(error) is Unsupported
            is_lasting = not isinstance(error, Declined)
        else:
            if isinstance(program, Program):
                return commit()
            fallback, is_certain, is_lasting = program, True, False

        if self._strict and is_certain:
            raise FallbackError(f"[steppe.torch.jit] {fallback}")
        # If the arguments are at fault, it is PyTorch that says so, and nothing is recorded.
        with self._submodules_compiled(call), falling_back(fallback, "PyTorch"):
            result = self.__wrapped__(*args, **kwargs)
        if self._strict:
            raise FallbackError(f"[steppe.torch.jit] {fallback}")
        if is_lasting and call is not None and isinstance(program, Program):
            self._programs.give_up(key, call, program, fallback)
        self._count(fallback)
        return result

    def _count(self, fallback: Finding) -> None:
        self.stats.fallbacks += 1
        self._list(fallback)

    def _list(self, finding: Finding) -> None:
        if finding not in self.stats.findings and len(self.stats.findings) < MAX_FINDINGS:
            self.stats.findings.append(finding)

    def _obstacle(self) -> str | None:
        return _private.obstacle()

    def _scratch(self, module: Any) -> tuple[str, ...]:
        """The attributes of a module that each call sets before it reads them."""
        return ()

    def _compiles_parts(self) -> bool:
        return not self._strict

    def _state_for(self, objects: list[Any]) -> State:
        roots, state = [self.__wrapped__, *objects], self._state
        if state is not None and _are_same(roots, state.roots) and state.holds():
            return state
        # Finding that out again would take longer than most calls.
        if self._unwatchable is not None and _are_same(roots, self._unwatchable[0]):
            raise Unsupported(self._unwatchable[1])
        try:
            self._state = state = State(roots, self._scratch, self._is_thorough)
        except Unsupported as error:
            self._unwatchable = roots, str(error)
            raise
        held = {id(old.tensor): old for old in self._held}
        self._held = [held.get(id(tensor)) or _memory.Held(tensor) for tensor in state.tensors]
        if self._frozen:
            # A table that is only looked up gains nothing from a copy.
            owners = (module for module in state.modules if not isinstance(module, nn.Embedding))
            weights = (p for module in owners for p in module.parameters(recurse=False))
            self._packed = {id(weight) for weight in weights if weight.dim() == 2}
        return state

    def _arrays(self, call: Call) -> list[sp.Array]:
        # Only the CPU's products gain from packing.
        tracks, packed = torch.is_grad_enabled(), self._packed if call.gpu is None else ()
        arrays = [
            held.frozen()
            if id(held.tensor) in packed and not (tracks and wanted)
            else held.shared()
            for held, wanted in zip(self._held, call.requires_grad)
        ]
        arrays += [_memory.share(tensor) for tensor in call.tensors[len(arrays) :]]
        if call.gpu is not None:
            _memory.follow_stream(call.gpu)
        return arrays

    def _owner(self) -> Any:
        """The module whose `forward` this is, if any."""
        function = self.__wrapped__
        if isinstance(function, functools.partial) and function.args:
            owner = function.args[0]
        else:
            owner = getattr(function, "__self__", None)
        return (
            owner if isinstance(owner, nn.Module) and vars(owner).get("forward") is self else None
        )

    def _inspect(self, call: Call) -> Program | Finding:
        owner, state = self._owner(), call.state
        if (obstacle := state.obstacle()) is not None:
            return fallback_for(Unsupported(f"the function uses {obstacle}"))
        for module in state.modules:
            name = type(module).__name__
            if isinstance(module, _NATIVE):
                return fallback_for(Unsupported(f"{name} cannot be traced"))
            if module is not owner and _private.has_hooks(module):
                return fallback_for(Unsupported(f"a {name} has a hook"))
        return Program()

    @contextlib.contextmanager
    def _submodules_compiled(self, call: Call | None) -> Iterator[None]:
        if call is not None and self._compiles_parts():
            owner, modules = self._owner(), call.state.modules
            if owner is None:
                inner = {id(child) for module in modules for child in module.children()}
                _compile_parts(module for module in modules if id(module) not in inner)
            else:
                _compile_parts(owner.children())
        before, _enclosing.compiled = _enclosing.compiled, self
        try:
            yield
        finally:
            _enclosing.compiled = before


class _Part(Compiled):
    """The `forward` of a submodule. It is compiled only while a function around it falls back."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        enclosing = _enclosing.compiled
        if enclosing is None or not enclosing._compiles_parts() or running.tracer is not None:
            return self.__wrapped__(*args, **kwargs)
        if enclosing._frozen != self._frozen:
            self._frozen, self._state, self._packed = enclosing._frozen, None, set()
        self.stats = enclosing.stats
        with compiled_part():
            return self._call(args, kwargs)

    def _count(self, fallback: Finding) -> None:
        # The call that this is a part of is counted already.
        self._list(fallback)


def _are_same(these: Sequence[object], those: Sequence[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _compile_parts(modules: Iterable[Any]) -> None:
    for module in modules:
        if isinstance(vars(module).get("forward"), Compiled):
            continue
        if isinstance(module, torch.jit.ScriptModule):
            continue
        if type(module).forward is nn.Module.forward or isinstance(module, _NATIVE):
            _compile_parts(module.children())
            continue
        # One of PyTorch's own layers is a single operation, which it may as well run itself.
        is_single = type(module).__module__.startswith("torch.") and not any(module.children())
        if not is_single or isinstance(module, nn.RNNBase):
            module.forward = _Part(module.forward, strict=False, frozen=False)


@overload
def jit(function: Model, /, *, strict: bool = False, frozen: bool = False) -> Model: ...
@overload
def jit(  # type: ignore[overload-cannot-match, unused-ignore]
    function: Callable[..., Any], /, *, strict: bool = False, frozen: bool = False
) -> Compiled: ...
@overload
def jit(*, strict: bool = False, frozen: bool = False) -> Callable[[Any], Any]: ...
def jit(function: Any = None, /, *, strict: bool = False, frozen: bool = False) -> Any:
    """Compiles a PyTorch function, or a module in place, once for all sizes of its arguments.

    What cannot be traced runs in PyTorch and is listed in `.stats.findings`; with `strict` it
    raises `FallbackError` instead. `frozen` promises that no weight is written through `.data`
    or NumPy, so that packed copies can be kept from one call to the next.
    """
    if function is None:
        return functools.partial(jit, strict=strict, frozen=frozen)
    if not callable(function):
        kind = type(function).__name__
        raise TypeError(f"[steppe.torch.jit] expected a function or a module, not {kind}")
    module = function if isinstance(function, nn.Module) else None
    if isinstance(module, torch.jit.ScriptModule):
        raise TypeError("[steppe.torch.jit] TorchScript cannot be traced; pass the original module")
    inner = function if module is None else module.forward
    compiled = Compiled(inner.__wrapped__ if isinstance(inner, Compiled) else inner, strict, frozen)
    if module is None:
        return compiled
    module.forward = compiled
    if isinstance(getattr(module, "stats", compiled.stats), JitStats):
        module.stats = compiled.stats
    if frozen:
        # Copying the weights now spares the first call, which will report any that it cannot use.
        with contextlib.suppress(Unsupported), torch.no_grad():
            call = Call(compiled._state_for([]), None, [])
            if call.gpu is None:
                compiled._arrays(call)
    return module
