"""Reports what an unmodified PyTorch script does, through a dispatch mode and compile callbacks."""

import contextlib
import itertools
import logging
import re
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from steppe._core import _profile
from steppe._explain import BACKWARD, encodable, users_line
from steppe._explain_torch_denormals import Denormals
from steppe._explain_torch_script import Scripts
from steppe._explain_torch_work import count_work, find_waste, is_countable, is_plain, tensors_in
from steppe._frontend import discount

# How many operations are remembered, to match a derivative or a repeat with.
_MEMORY = 1 << 17
# Looking at an operation's values takes about as long as this.
_WORTH_LOOKING = 50e-6
_REHEARSALS = 9
_GAUGE_EVERY = 32
# However well the drag is known, this share of an operation's time is its own.
_LEAST_OWN = 0.05
_NO_WORK = (0, 0, 0, 0)


def _remember(table: OrderedDict[Any, Any], key: Hashable, value: object) -> None:
    table[key] = value
    if len(table) > _MEMORY:
        table.popitem(last=False)


class _Values:
    """Numbers the contents of memory, so that the same work on the same numbers is recognised."""

    def __init__(self) -> None:
        self._fresh = itertools.count()
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._results: OrderedDict[Hashable, list[int]] = OrderedDict()

    def forget(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            self._numbers.pop(tensor.untyped_storage(), None)

    def repeats(self, operation: object, arguments: object, outputs: list[Any]) -> bool:
        key = (operation, self._key(arguments))
        known = self._results.get(key)
        numbers = known or [next(self._fresh) for _ in outputs]
        _remember(self._results, key, numbers)
        for output, number in zip(outputs, numbers):
            self._numbers[output.untyped_storage()] = number
        return known is not None

    def _key(self, value: Any) -> Hashable:
        if isinstance(value, list | tuple):
            return tuple(map(self._key, value))
        if not isinstance(value, torch.Tensor):
            return repr(value)
        storage = value.untyped_storage()
        # Memory that NumPy shares cannot be resized, and may have changed unseen.
        fresh = next(self._fresh)
        number = self._numbers.setdefault(storage, fresh) if storage.resizable() else fresh
        return number, value.storage_offset(), value.shape, value.stride(), value.dtype


class _Pace:
    """Times a fixed task now and then, since a shared machine's speed drifts.

    Watching costs ten times a tiny operation, so a price in seconds would soon be off by more
    than what it is meant to uncover.
    """

    def __init__(self) -> None:
        self._operand = torch.ones(4)
        self._recent: deque[float] = deque(maxlen=9)
        self.seconds = 0.0

    def measure(self) -> None:
        x, start = self._operand, perf_counter()
        count_work("add", (), [x, x], tensors_in([torch.ops.aten.add.Tensor(x, x)]))
        self._recent.append(perf_counter() - start)
        self.seconds = median(self._recent)


class _Operations(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        # What watching adds to an operation's own time, and to the way there and back, in paces.
        self._drag = self._detour = 0.0
        self._pace = _Pace()
        self._reported = 0
        self._values = _Values()
        # By the number of an autograd node: its line, and whether its work was a repeat.
        self._nodes: OrderedDict[int, tuple[int, bool]] = OrderedDict()
        self._denormals = Denormals()
        self.scripts = Scripts()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Which spares importing it.

    def calibrate(self) -> None:
        """Finds how much longer a profile thinks that small operations take than they do."""

        def program() -> None:
            # Views, functions and reductions, whose arguments differ in how long they take to pass.
            rows = torch.arange(96.0).view(12, 8) + self._reported
            sum(((row * 0.5).exp() + row[1:2]).sum().log() for row in rows)

        def watched() -> None:
            with self:
                program()

        def rehearse() -> tuple[float, float]:
            bare, before = min(_seconds(program), _seconds(program)), self._reported
            running, outside = _profile.rehearse(watched)
            paces = (self._reported - before) * self._pace.seconds
            return (running - bare) / paces, outside / paces

        self._drag, self._detour = map(median, zip(*(rehearse() for _ in range(_REHEARSALS))))
        # No time is negative, so errors do not cancel, and some excess is left.
        self._drag += median(sum(rehearse()) for _ in range(_REHEARSALS))

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.scripts.before_operation()
        start = perf_counter()
        try:
            result = operation(*args, **kwargs)
        except RuntimeError as error:
            if "Expected a value of type 'Tensor'" not in str(error):
                raise
            result = operation(*_rewrapped(operation, args), **kwargs)
        end = perf_counter()
        if hasattr(operation, "overloadpacket"):
            # A strange tensor may refuse to be looked at, and must not stop the script.
            with contextlib.suppress(RuntimeError, TypeError, IndexError):
                self._report(operation, args, kwargs, result, start, end)
        self.scripts.after_operation()
        return result

    def _report(
        self, operation: Any, args: Any, kwargs: Any, result: Any, start: float, end: float
    ) -> None:
        if self._reported % _GAUGE_EVERY == 0:
            self._pace.measure()
        name, pace = operation.overloadpacket.__name__, self._pace.seconds
        seconds = max(end - start - self._drag * pace, (end - start) * _LEAST_OWN)
        inputs, outputs = tensors_in([args, [*kwargs.values()]]), tensors_in([result])
        node = torch._C._current_autograd_node()
        known = None if node is None else self._nodes.get(node._sequence_nr())
        line, repeat = known or (users_line(sys._getframe()), False)
        work: tuple[int, ...] = _NO_WORK
        mark = shapes = ""
        if any(not (x.is_cpu or x.is_meta) for x in inputs + outputs):
            _profile.used_device()
        elif not (is_countable(operation, name) and all(map(is_plain, inputs + outputs))):
            mark = "uncounted"
            self._values.forget(
                [x for x in inputs if is_plain(x)] if operation._schema.is_mutable else []
            )
        elif not operation.is_view:
            work = count_work(name, args, inputs, outputs)
            repeatable = bool(inputs) and not _is_unrepeatable(operation, name)
            if operation._schema.is_mutable:
                self._values.forget(outputs or inputs)
            elif repeatable and node is None:
                repeat = self._values.repeats(operation, (args, [*kwargs.items()]), outputs)
            if repeatable and outputs and seconds > _WORTH_LOOKING:
                mark, shapes = find_waste(operation, name, inputs, outputs[0])
                self._denormals.weigh(line, operation, args, kwargs, inputs + outputs, seconds)
        if node is None and any(x.requires_grad for x in inputs):
            self._note_node(line, repeat)
        if repeat:
            evidence = f"{name} ran again on the same values, as did what follows from it."
            _profile.note(line, "repeated_work", seconds, evidence, "Compute it once and keep it.")
        wide = any(x.dtype == torch.float64 and x.dim() > 0 for x in outputs)
        if wide and any(x.dtype == torch.float32 and x.dim() > 0 for x in inputs):
            mark = "widening"
        source = line if node is None else line | BACKWARD
        self._reported += 1
        overhead = perf_counter() - start - seconds + self._detour * pace
        discount(overhead)
        _profile.add_operation(source, name, seconds, overhead, work, wide, mark, shapes)

    def _note_node(self, line: int, repeat: bool) -> None:
        # Autograd has numbered this operation's node already. With none, it is an earlier one's.
        number = torch.autograd._get_sequence_nr() - 1
        if number not in self._nodes:
            _remember(self._nodes, number, (line, repeat))


def _rewrapped(operation: Any, args: Any) -> Iterator[Any]:
    """A mode is given numbers for TorchScript's scalar tensors, which few operations take."""
    for value, formal in zip(args, operation._schema.arguments):
        if isinstance(formal.type, torch.TensorType) and isinstance(value, int | float):
            yield torch.tensor(value, dtype=type(value))
        else:
            yield value


def _is_unrepeatable(operation: Any, name: str) -> bool:
    """Whether it draws, makes a fresh tensor, or updates statistics that its schema omits."""
    return (
        torch.Tag.nondeterministic_seeded in operation.tags
        or "batch_norm" in name
        or name == "clone"
        or name.endswith("_like")
        or name.startswith("new_")
    )


def _seconds(program: Callable[[], object]) -> float:
    start = perf_counter()
    program()
    return perf_counter() - start


@contextlib.contextmanager
def watch_operations() -> Iterator[None]:
    mode = _Operations()
    mode.calibrate()
    with mode, mode.scripts.watching():
        yield


class _Compiles(logging.Filter):
    """Hears why a function is compiled again, and keeps that out of the log unless it was asked."""

    def __init__(self, was_asked: bool) -> None:
        super().__init__()
        self._was_asked = was_asked
        self._message = ""
        self._start = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        self._message = record.getMessage()
        return self._was_asked

    def begin(self, *_: object) -> None:
        _profile.set_library("torch.compile")
        self._start = perf_counter()

    def end(self, *_: object) -> None:
        seconds, line = perf_counter() - self._start, users_line(sys._getframe())
        function = re.search(r"Recompiling function (\S+)", self._message)
        guards = re.findall(r"^\s*- \d+/\d+: (.*?)(?:\s+#.*)?$", self._message, re.MULTILINE)
        reason = f"it failed the guard {guards[0] if guards else ''}" if function else None
        self._message = ""
        _profile.add_stage(line, False, seconds)
        name = function[1] if function else "a function"
        _profile.add_compile(line, encodable(name), seconds, reason and encodable(reason), False)


@contextlib.contextmanager
def watch_compiles() -> Iterator[None]:
    dynamo = sys.modules["torch._dynamo"]
    logger = torch._logging.getArtifactLogger("torch._dynamo.guards", "recompiles")
    compiles = _Compiles(logger.isEnabledFor(logging.DEBUG))
    logger.addFilter(compiles)
    torch._logging._internal.log_state.enable_artifact("recompiles")
    logger.setLevel(logging.DEBUG)
    dynamo.on_compile_start(compiles.begin)
    dynamo.on_compile_end(compiles.end)
    yield
