"""One function in one state: its traces, its forward plans and its place in PyTorch's autograd."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

import steppe as sp
from steppe._frontend import Unsupported
from steppe.torch import _memory, _ops, _private, _sizes, _trees  # noqa: F401  `_ops` fills the table.
from steppe.torch._backward import Backward, attach
from steppe.torch._call import Call, Outcome
from steppe.torch._effects import Effects, guarding_unnamed
from steppe.torch._report import Declined, JitStats
from steppe.torch._tracer import Traced, Tracer, running
from steppe.torch._values import Value

# Tracing sets a flag of PyTorch's, and a seeded call sets Steppe's stream. Both are global.
_tracing, _drawing = threading.Lock(), threading.RLock()


class _Pending(threading.local):
    """Hands the call to the trace, out of sight of `steppe.jit`, since `State` is its guard."""

    call: Call | None = None


_pending = _Pending()


class _Trace:
    """Runs the user's function once, on stand-ins."""

    def __init__(self, call: Call, arrays: Sequence[sp.Array]) -> None:
        self._call, self._arrays = call, list(arrays)
        self._inputs: dict[int, Value] = {}
        self._positions = {id(tensor): i for i, tensor in enumerate(call.tensors)}
        self._outputs: dict[int, tuple[int, Value]] = {}
        self._sizes: list[sp.Size] = []
        self.outcome = Outcome()
        if torch.is_grad_enabled():
            self.outcome.primals = [i for i, wanted in enumerate(call.requires_grad) if wanted]

    def run(self, primals: Sequence[sp.Array]) -> tuple[list[sp.Array], Any]:
        """The outputs that have gradients, and everything else that the plan gives."""
        for position, primal in zip(self.outcome.primals, primals):
            self._arrays[position] = primal
        effects = Effects(self._call.state)
        tracer = Tracer(self._input, effects.spare_caches, self._call.gpu)
        self._collect(self._invoke(tracer, effects), tracer)
        values = [value for _, value in self._outputs.values()]
        arrays = [value.read() for value in values]
        self.outcome.needs = [value.needs for value in values]
        self.outcome.devices = [value.device for value in values]
        tracked = (value for value in values if value.needs)
        self.outcome.feeding = [i for i, value in enumerate(tracked) if value.is_operand]
        self.outcome.is_random = tracer.is_random
        # In float16, the gradients would underflow without the scale that comes with `backward`.
        is_loss = [value.array.ndim for value in values if value.needs] == [0]
        self.outcome.suits_early_gradients = is_loss and tracer.has_loop and not tracer.has_float16
        if any(self.outcome.needs) and not self.outcome.primals:
            raise Unsupported("the function turns gradients on, under no_grad")
        self.outcome.copied = sorted(tracer.copied)
        self.outcome.checked = list(tracer.checks)
        passed = [functools.reduce(operator.and_, checks) for checks in tracer.checks.values()]
        others = [array for array, value in zip(arrays, values) if not value.needs]
        rest = others, self._sizes, sp.stack(passed) if passed else None
        return [a for a, v in zip(arrays, values) if v.needs], rest

    def _input(self, tensor: Any) -> Value:
        position = self._positions.get(id(tensor))
        if position is None and not tensor.requires_grad and tensor.shape == (0,):
            # As in `torch.Tensor().device`.
            return Value(sp.zeros(0, _memory.our_type(tensor.dtype)), _memory.device_of(tensor))
        if position is None:
            raise Unsupported(
                "a tensor comes from where jit cannot watch it, such as a library's global, "
                "torch.from_numpy or torch.FloatTensor; make it an argument or a buffer"
            )
        if position not in self._inputs:
            array = self._arrays[position]
            if isinstance(array, sp.Variable):
                array = array.value
            elif self._call.has_fixed_shape(position):
                array = array.reshape([int(size) for size in array.shape])
            needs = self._call.requires_grad[position] << position
            self._inputs[position] = Value(array, self._call.devices[position], needs, position)
        return self._inputs[position]

    def _invoke(self, tracer: Tracer, effects: Effects) -> Any:
        call = self._call
        # The mode finds the value of a real tensor too, so those that code may recognise stay real.
        stand_ins = [
            tensor
            if i < len(call.state.tensors) or type(tensor) is torch.nn.Parameter
            else Traced.of(self._input(tensor))
            for i, tensor in enumerate(call.tensors)
        ]
        given = [x if at is None else stand_ins[at] for x, at in zip(call.leaves, call.places)]
        arguments = _trees.rebuild(call.outline, iter(given))
        modes = modes_now()
        function: Any = call.state.roots[0]
        try:
            running.tracer = tracer
            with (
                _tracing,
                _private.compiling(),
                _sizes.symbolic_len(call.state.calling_len),
                guarding_unnamed(call.state, tracer),
                tracer,
            ):
                result = function(*arguments[0], **arguments[1])
        except Exception as error:
            raise tracer.failure or error from None
        finally:
            running.tracer = None
            objection = effects.undo(tracer.is_random)
            changed_modes = modes_now() != modes
            torch.set_grad_enabled(modes[0])
        if (failure := tracer.failure or objection) is not None:
            raise failure
        call.state.check_attributes(stand_ins)
        after: list[Any] = []
        is_same = _trees.flatten(arguments, after, _trees.is_data) == call.outline
        if changed_modes or not is_same or not all(map(operator.is_, after, given)):
            raise Unsupported("the function changes a container among its arguments, or a mode")
        return result

    def _collect(self, result: Any, tracer: Tracer) -> None:
        outcome, known = self.outcome, self._call.state.positions
        leaves: list[Any] = []
        outcome.outline = _trees.flatten(result, leaves, lambda found: id(found) not in known)
        self._call.state.check_attributes(x for x in leaves if isinstance(x, torch.Tensor))
        for leaf in leaves:
            if isinstance(leaf, torch.Tensor):
                outcome.leaves.append(self._place(tracer.value_of(leaf)))
            elif type(leaf) is _sizes.Symbol:
                outcome.leaves.append(("sizes", len(self._sizes)))
                self._sizes.append(leaf.size)
            elif id(leaf) in known:
                outcome.leaves.append(("objects", known[id(leaf)]))
            elif isinstance(leaf, type):
                outcome.leaves.append(("classes", len(outcome.classes)))
                outcome.classes.append(leaf)
            else:
                raise Unsupported(f"the function returns a {type(leaf).__name__}")
        for position, value in self._inputs.items():
            if value.version > 0:
                outcome.writes.append((position, self._output(value)))

    def _place(self, value: Value) -> tuple[str, int]:
        if value.source is not None:
            return "inputs", value.source
        if value.is_view_of_input():
            raise Unsupported("the function returns a view of an input; clone it")
        return "outputs", self._output(value)

    def _output(self, value: Value) -> int:
        return self._outputs.setdefault(id(value), (len(self._outputs), value))[0]


def _pulled_early(pullback: sp.Pullback, loss: sp.Array, primals: list[sp.Array]) -> sp.Pullback:
    """The same pullback, holding the gradients of a loss in place of what they are made from.

    In one plan, a few rows go through a loop and its derivative together. In two, every row's
    state at every step is stored in between.
    """
    grads = pullback([sp.ones_like(loss)])[0]

    def linear(items: list[sp.Array]) -> list[sp.Array]:
        terms = [(item * grad).sum().astype(loss.dtype) for item, grad in zip(items, grads)]
        return [functools.reduce(operator.add, terms)]

    early: sp.Pullback = sp.vjp(linear, primals)[1]
    return early


def _forward(arrays: list[sp.Array], expects_backward: bool) -> tuple[Any, ...]:
    call = _pending.call
    assert call is not None
    call.was_traced = True
    if call.gpu is not None:
        arrays = [array.to("cuda") for array in arrays]
    trace = _Trace(call, arrays)
    primals = [arrays[position] for position in trace.outcome.primals]
    if not primals:
        return trace.outcome, None, *trace.run([])
    outputs, pullback, rest = sp.vjp(trace.run, primals, has_aux=True)
    if expects_backward and trace.outcome.suits_early_gradients:
        pullback = _pulled_early(pullback, outputs[0], primals)
        trace.outcome.has_early_gradients = True
    return trace.outcome, pullback if outputs else None, outputs, rest


def modes_now() -> tuple[Any, ...]:
    autocast = [
        torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in ("cpu", "cuda")
    ]
    inference = torch.is_inference_mode_enabled()
    return torch.is_grad_enabled(), inference, *autocast, torch.get_default_dtype()


def _seeded(forward: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    with _drawing:
        stream = sp.random.get_state()
        sp.random.seed(int(torch.randint(1 << 62, ())))
        try:
            return forward()
        finally:
            sp.random.set_state(stream)


class Program:
    """`steppe.jit` keeps its plans, of which there are several if the code branches on sizes."""

    def __init__(self) -> None:
        self._forward = sp.jit(_forward)
        self._backward = Backward()
        self._is_random = False
        self._compile_ms = 0.0
        self.has_run = False

    def compute(self, call: Call, arrays: list[sp.Array], stats: JitStats) -> Callable[[], Any]:
        """Runs the plan, which changes nothing. The function that it gives commits the call."""
        outcome, pullback, tracked, (others, sizes, passed) = self._run(call, arrays, stats)
        if passed is not None and not all(verdicts := passed.tolist()):
            name = outcome.checked[verdicts.index(False)]
            raise Declined(f"an argument of {name} has a value that Steppe does not handle")
        tensors = call.tensors
        written = [tensors[position] for position, _ in outcome.writes]
        if written:
            self._check_writes(outcome, tensors)

        def commit() -> Any:
            nonlocal pullback
            # The caller may change what the function took a copy of, before the backward pass.
            unsafe = written + [tensors[position] for position in outcome.copied]
            if unsafe and pullback is not None:
                kept, structure = sp.tree.flatten(pullback)
                stale = _memory.touching(kept, unsafe)
                kept = [x.copy() if is_stale else x for x, is_stale in zip(kept, stale)]
                pullback = sp.tree.unflatten(structure, kept)
            # The backward pass may need a result, and the caller may write to it: hence copies.
            queues = iter(others), iter(tracked)
            results = [next(queues[bool(bits)]) for bits in outcome.needs]
            outputs = list(map(_memory.copy, results, outcome.devices))
            if pullback is not None:
                outputs = attach(self._backward, pullback, outputs, outcome, call)
            for position, output in outcome.writes:
                tensors[position].copy_(outputs[output])
            lists = {
                "inputs": tensors,
                "outputs": outputs,
                "sizes": sizes,
                "objects": call.state.objects,
                "classes": outcome.classes,
            }
            return _trees.rebuild(outcome.outline, (lists[name][i] for name, i in outcome.leaves))

        return commit

    @staticmethod
    def _check_writes(outcome: Outcome, tensors: list[Any]) -> None:
        shared = _memory.overlapping(tensors)
        for position, _ in outcome.writes:
            tensor = tensors[position]
            if position in shared:
                raise Declined("a tensor that is written in place shares memory with another")
            if tensor.requires_grad and tensor.is_leaf:
                raise Declined("a leaf that needs a gradient is written in place")

    def _run(self, call: Call, arrays: list[sp.Array], stats: JitStats) -> tuple[Any, ...]:
        # The seed comes from PyTorch's generator, which a function without draws must not advance.
        unused = None if self.has_run else torch.get_rng_state()
        is_seeded = self._is_random or not self.has_run
        forward = functools.partial(self._forward, arrays, not self._backward.is_overdue)
        _pending.call = call
        try:
            result = _seeded(forward) if is_seeded else forward()
            if result[0].is_random:
                self._is_random, unused = True, None
                result = result if is_seeded else _seeded(forward)
        finally:
            _pending.call = None
            if unused is not None:
                torch.set_rng_state(unused)
        self.has_run = True
        if call.was_traced:
            before, self._compile_ms = self._compile_ms, self._forward.stats.compile_ms
            stats.compiles += 1
            stats.compile_ms += self._compile_ms - before
        return result
