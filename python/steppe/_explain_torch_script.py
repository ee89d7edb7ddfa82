"""Finds what TorchScript's optimizer spends on a Python loop that `torch.jit.trace` unrolled.

The optimizer has no hook. It runs within the first calls, forward and backward, where it shows as
a pause between two operations.
"""

import contextlib
import functools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from time import thread_time
from typing import Any, NamedTuple

import torch

from steppe._core import _profile
from steppe._explain import source_id, users_line
from steppe._frontend import is_users

# The engine's own bound for an unrolled loop.
_LEAST_STEPS = 50
# A fused kernel is a pause too, but one of a loop's many steps is shorter than this.
_LEAST_PAUSE = 0.01
_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)


class _Loop(NamedTuple):
    line: int
    steps: int
    nodes: int


def _unrolled_loop(graph: Any) -> _Loop | None:
    """A traced node's source is the Python stack that made it, innermost first."""
    made = Counter((node.sourceRange(), node.kind()) for node in graph.nodes())
    loops: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for (stack, _), count in made.items():
        frames = _FRAME.findall(stack) if count >= _LEAST_STEPS else []
        if users := tuple(frame for frame in frames if is_users(frame[0])):
            loops.setdefault(users, []).append(count)
    if not loops:
        return None
    # The deepest is the model's own line, and not one that calls a library to work on its results.
    users, counts = max(loops.items(), key=lambda loop: (len(loop[0]), sum(loop[1])))
    file, number = users[0]
    return _Loop(source_id(file, int(number)), min(counts), made.total())


class Scripts:
    def __init__(self) -> None:
        # When an operation last ended, or a call began. This clock stops while there is no core.
        self._last_seen = 0.0
        self._depth = 0
        self._latest: Any = None
        self._loop_of = functools.lru_cache(16)(lambda script: _unrolled_loop(script.inlined_graph))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        calls = {kind: kind.__call__ for kind in (torch.ScriptFunction, torch.ScriptMethod)}
        for kind, call in calls.items():
            kind.__call__ = self._watched(call)
        try:
            yield
        finally:
            for kind, call in calls.items():
                kind.__call__ = call

    def _watched(self, call: Callable[..., object]) -> Callable[..., object]:
        def watched(script: Any, /, *args: object, **kwargs: object) -> object:
            if not _profile.is_profiling():
                return call(script, *args, **kwargs)
            self._latest, self._last_seen = script, thread_time()
            self._depth += 1
            try:
                return call(script, *args, **kwargs)
            finally:
                self._depth -= 1

        return watched

    def after_operation(self) -> None:
        if self._latest is not None:
            self._last_seen = thread_time()

    def before_operation(self) -> None:
        if self._latest is None or (pause := thread_time() - self._last_seen) < _LEAST_PAUSE:
            return
        node = torch._C._current_autograd_node()
        if self._depth == 0 and (node is None or "DifferentiableGraph" not in node.name()):
            return
        if (loop := self._loop_of(self._latest)) is None:
            return
        caller = users_line(sys._getframe())
        _profile.add_stage(caller, False, pause)
        _profile.add_compile(caller, self._latest.name, pause, None, False)
        evidence = (
            f"A loop over this line was traced step by step, about {loop.steps} times, into a "
            f"graph of {loop.nodes} operations for TorchScript to optimize."
        )
        remedy = "Use torch.jit.script, which keeps the loop rolled, or run it without the JIT."
        _profile.note(loop.line, "unrolled_loop", pause, evidence, remedy)
