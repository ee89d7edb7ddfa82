"""Runs PyTorch code on stand-ins, and does each of its operations to Steppe's arrays."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

import torch

import steppe as sp
from steppe._frontend import Unsupported
from steppe.torch import _private, _sizes
from steppe.torch._memory import CPU, THEIR_TYPES, our_type
from steppe.torch._report import Mismatch
from steppe.torch._table import AUTOCAST_ON_GPU, TABLE, Autocast, Entry, Kind
from steppe.torch._values import Value, View

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
# Functions of these modules that are written in Python are traced through.
_COMPOSITE = ("torch.nn.functional", "torch.functional", "torch.nn.init")
# Their rules need no value of a number, so a ratio of sizes stays symbolic.
_TAKES_RATIOS = frozenset(
    "add radd iadd sub rsub isub mul rmul imul div rdiv idiv truediv rtruediv itruediv".split()
)
_COPIES = frozenset({"clone", "copy_", "new_tensor"})
_READS_VALUES = frozenset(
    "__bool__ __int__ __float__ __index__ __array__ __contains__ __repr__ __format__ item tolist "
    "numpy equal allclose is_nonzero".split()
)


class _Running(threading.local):
    tracer: Tracer | None = None


running = _Running()


def current() -> Tracer:
    if running.tracer is None:
        raise RuntimeError(
            "[steppe.torch] a traced tensor was used after its function returned; it was left "
            "somewhere that jit cannot see, so return it instead"
        )
    return running.tracer


class Traced(torch.Tensor):
    """A tensor that has a `Value` in place of memory."""

    __slots__ = ("_value",)
    _value: Value

    @staticmethod
    def of(value: Value) -> Traced:
        array = value.array
        tensor: Traced = _private.hollow_tensor(Traced, array.ndim, THEIR_TYPES[array.dtype])
        tensor._value = value
        return tensor

    # The commonest questions skip the mode.
    @property
    def shape(self) -> Any:
        return _sizes.shape_of(self._value.array.shape)

    @property
    def dtype(self) -> Any:
        return THEIR_TYPES[self._value.array.dtype]

    @property
    def device(self) -> Any:
        return self._value.device

    def dim(self) -> int:
        return self._value.array.ndim

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        current().refuse(f"{_name_of(function)} is called where the trace cannot follow")

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        if _private.is_in_custom_function():
            current().refuse(_CUSTOM_FUNCTION)
        current().refuse(f"native code calls {function}")


_CUSTOM_FUNCTION = "a custom autograd.Function is called"


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", str(function))
    return _name_of(function.__self__) if name in ("__get__", "__set__") else name


@functools.cache
def _body_of(function: FunctionType) -> Callable[..., Any]:
    """The function without its opening test, which would hand the call to the mode again."""
    tests = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    namespace = {**function.__globals__, **dict.fromkeys(tests, lambda *_: False)}
    if function.__module__ == "torch.nn.init":
        # That module spells the test in full.
        overrides = type("overrides", (), dict.fromkeys(tests, lambda *_: False))
        namespace["torch"] = _Shadow(overrides)
    body = FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )
    body.__kwdefaults__ = function.__kwdefaults__
    return body


class _Shadow:
    def __init__(self, overrides: object) -> None:
        self.overrides = overrides

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


class Tracer(torch.overrides.TorchFunctionMode):
    """One trace. `find` gives the value of a real tensor, which must be one of the inputs, and
    `veto` may refuse any operation.
    """

    def __init__(self, find: Callable[[Any], Value], veto: Callable[[], None], gpu: Any) -> None:
        super().__init__()
        self.gpu = gpu
        """The device that the plan runs on, or None for the CPU."""
        self.device = CPU
        """Where PyTorch would run the operation whose rule is running."""
        self.operation = ""
        self._find, self._veto = find, veto
        self._opened: set[object] = set()
        self._began_in_custom_function = _private.is_in_custom_function()
        self.failure: Exception | None = None
        """The first refusal, kept since the traced code may catch it."""
        self.is_random = self.has_loop = self.has_float16 = False
        self.expansions: dict[int, tuple[sp.Array, sp.Array]] = {}
        """By the id of an expanded array, that array and the one that it repeats."""
        self.checks: dict[str, list[sp.Array]] = {}
        """By operation, what must be true for the result to be PyTorch's, or else PyTorch runs."""
        self.copied: set[int] = set()

    def refuse(self, reason: str, kind: type[Unsupported] = Unsupported) -> NoReturn:
        error = kind(reason)
        self.failure = self.failure or error
        raise error

    def value_of(self, tensor: Any) -> Value:
        return tensor._value if type(tensor) is Traced else self._find(tensor)

    def note_copies(self, *originals: Any) -> None:
        """An array is its own copy, which is no protection if it has an input's memory."""
        origins = {self.value_of(x).origin() for x in originals if isinstance(x, torch.Tensor)}
        self.copied.update(origin for origin in origins if origin is not None)

    def device_named(self, name: Any) -> Any:
        device = torch.device(name)
        if device.type == "cpu":
            return CPU
        if self.gpu is not None and device in (self.gpu, torch.device("cuda")):
            return self.gpu
        raise Unsupported(f"a tensor is put on {device}, where no argument or parameter is")

    def constant(self, data: Any) -> sp.Array:
        return sp.asarray(data, device=None if self.gpu is None else "cuda")

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        try:
            if _private.is_in_custom_function() and not self._began_in_custom_function:
                raise Unsupported(_CUSTOM_FUNCTION)
            self._veto()
            entry = TABLE.get(function)
            if entry is None:
                return self._unlisted(function, args, kwargs or {})
            return self.apply(entry, args, kwargs or {})
        except Unsupported as error:
            self.failure = self.failure or error
            raise
        except Exception as error:
            self.refuse(
                f"{_name_of(function)} cannot be traced with these arguments: {error}", Mismatch
            )

    def apply(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            kwargs = {_NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
            if (out := kwargs.pop("out", None)) is not None:
                return self._store(self.apply(entry, args, kwargs), out, entry.name)
            if not args and ("input" in kwargs or "self" in kwargs):
                args = (kwargs.pop("input" if "input" in kwargs else "self"),)
        self.operation = entry.name
        if entry.kind is Kind.RAW:
            return entry.rule(self, *args, **kwargs)
        in_place = kwargs.pop("inplace", False) or entry.in_place
        operands = Operands(self, entry, may_cast=not in_place)
        first = [operands.convert(argument) for argument in args[:1]]
        needs_of_first = operands.needs
        rest = [operands.convert(argument) for argument in args[1:]]
        named = {name: operands.convert(value) for name, value in kwargs.items()}
        if (place := named.pop("device", None)) is not None:
            self.device = self.device_named(place)
        elif entry.kind not in (Kind.QUERY, Kind.VIEW) and entry.name != "copy_":
            self.device = operands.device
        result = entry.rule(*first, *rest, **named)
        if entry.name in _COPIES:
            self.note_copies(*args, *kwargs.values())

        if entry.kind is Kind.QUERY:
            return result
        if entry.kind is Kind.VIEW:
            return self.views(self.value_of(args[0]), result)
        if entry.kind is Kind.CONVERT and result is first[0]:
            return args[0]
        needs = {Kind.NEW: operands.needs, Kind.CONVERT: needs_of_first}.get(entry.kind, 0)
        if entry.kind is Kind.CONVERT and needs:
            self.value_of(args[0]).is_operand = True
        if in_place:
            self.write(args[0], result, needs)
            return args[0]
        if hasattr(result, "_fields"):
            result = getattr(torch.return_types, entry.name)(result)
        return self.wrap(result, needs, self.device)

    def wrap(self, result: Any, needs: int, device: Any) -> Any:
        if isinstance(result, sp.Array):
            self.has_float16 |= result.dtype == sp.float16
            return Traced.of(Value(result, device, needs if result.dtype.is_floating else 0))
        return (
            result
            if result is None
            else type(result)([self.wrap(x, needs, device) for x in result])
        )

    def write(self, tensor: Any, array: sp.Array, needs: int) -> None:
        value = self.value_of(tensor)
        old = value.read()
        if value.needs and not torch.is_grad_enabled():
            raise Unsupported("a tensor that needs a gradient is written under no_grad")
        if not torch.can_cast(THEIR_TYPES[array.dtype], THEIR_TYPES[old.dtype]):
            raise TypeError(f"{array.dtype} cannot be stored in {old.dtype}")
        array = sp.broadcast_to(array.astype(old.dtype), old.shape)
        value.write(array, needs | value.needs if old.dtype.is_floating else 0)

    def views(self, parent: Value, views: View | tuple[View, ...]) -> Any:
        if isinstance(views, tuple):
            return tuple(self.views(parent, view) for view in views)
        if not torch.is_grad_enabled():
            views = dataclasses.replace(views, passes_gradient=False)
        return Traced.of(parent.viewed(views))

    def _store(self, result: Any, out: Any, name: str) -> Any:
        is_single = isinstance(result, torch.Tensor) and isinstance(out, torch.Tensor)
        if is_single:
            new, old = self.value_of(result), self.value_of(out).read()
            is_alike = (new.array.shape, new.array.dtype) == (old.shape, old.dtype)
            if is_alike and not new.needs and new.device == self.value_of(out).device:
                self.write(out, new.array, 0)
                return out
        raise Unsupported(f"{name} is given 'out' of another shape or type, or with a gradient")

    def _unlisted(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = _name_of(function)
        if name in _READS_VALUES:
            raise Unsupported(f"Python reads a tensor's value ({name})")
        is_composite = type(function) is FunctionType and function.__module__ in _COMPOSITE
        if is_composite and function not in self._opened:
            self._opened.add(function)
            try:
                with self:
                    return _body_of(function)(*args, **kwargs)
            finally:
                self._opened.remove(function)
        if name in ("_set_grad_enabled", "device"):
            return function(*args, **kwargs)
        raise Unsupported(f"{name} is not in the table of operations")


class Operands:
    """Turns one operation's arguments into Steppe's, and notes their gradients and devices."""

    __slots__ = ("_entry", "_gpu", "_has_host_data", "_may_cast", "_tracer", "_tracks", "needs")

    def __init__(self, tracer: Tracer, entry: Entry | None = None, may_cast: bool = True) -> None:
        self._tracer, self._entry, self._may_cast = tracer, entry, may_cast
        self._tracks = torch.is_grad_enabled()
        self._gpu: Any = None
        self._has_host_data = False
        self.needs = 0

    @property
    def device(self) -> Any:
        """That of the result. A tensor with no axes may be on the CPU, as a number is."""
        if self._gpu is not None and self._has_host_data:
            raise Mismatch("an operation has tensors on the CPU and on the GPU")
        return self._gpu or CPU

    def convert(self, argument: Any) -> Any:
        kind = type(argument)
        if kind is _sizes.Symbol:
            return argument.size
        if kind is _sizes.Ratio:
            is_kept = self._entry is not None and self._entry.name.strip("_") in _TAKES_RATIOS
            return argument if is_kept else argument.pin()
        if isinstance(argument, torch.Tensor):
            return self._array(self._tracer.value_of(argument))
        if kind is list:
            return [self.convert(item) for item in argument]
        if isinstance(argument, tuple):
            return tuple(self.convert(item) for item in argument)
        if kind is slice:
            return slice(*self.convert((argument.start, argument.stop, argument.step)))
        # In PyTorch a NumPy scalar is a Python number, and so does not widen a tensor.
        return argument.item() if kind.__module__ == "numpy" and argument.ndim == 0 else argument

    def _array(self, value: Value) -> sp.Array:
        array, entry = value.read(), self._entry
        if value.device is not CPU:
            self._gpu = value.device
        elif array.ndim:
            self._has_host_data = True
        if self._tracks:
            self.needs |= value.needs
            value.is_operand |= entry is None or entry.kind is Kind.NEW
        elif value.needs:
            array = sp.stop_gradient(array)
        place = "cpu" if value.device is CPU else "cuda"
        if entry is not None and self._may_cast and torch.is_autocast_enabled(place):
            return _autocast(array, entry, place)
        return array


def _autocast(array: sp.Array, entry: Entry, place: str) -> sp.Array:
    on_gpu = AUTOCAST_ON_GPU.get(entry.name.strip("_"), Autocast.KEEP)
    policy = entry.autocast if place == "cpu" else on_gpu
    if policy is Autocast.UNKNOWN:
        raise Unsupported(f"{entry.name} is not supported under autocast")
    if policy is Autocast.KEEP or not array.dtype.is_floating or array.dtype == sp.float64:
        return array
    is_lower = policy is Autocast.LOWER
    return array.astype(our_type(torch.get_autocast_dtype(place)) if is_lower else sp.float32)
