"""Reports the compiles of an unmodified JAX script, from its monitoring events and its log."""

import contextlib
import importlib
import logging
import re
import sys
from collections import deque
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from steppe._core import _profile
from steppe._explain import encodable, frames_to_user, users_line

# JAX is no dependency, so a type checker cannot count on it.
jax: Any = importlib.import_module("jax")

# The options that make JAX say why it compiles, and how the messages of each start.
_OPTIONS = {
    "jax_explain_cache_misses": ("TRACING CACHE MISS", "PERSISTENT COMPILATION", "Not writing"),
    "jax_log_compiles": ("Compiling ", "Finished ", "Persistent compilation cache hit"),
}
_MOST_REMEMBERED = 10_000


class _Compiles(logging.Filter):
    def __init__(self, unasked: tuple[str, ...]) -> None:
        super().__init__()
        self._unasked = unasked
        # When each stage of the compile under way began, and how long it took.
        self._stages: deque[tuple[float, float]] = deque(maxlen=_MOST_REMEMBERED)
        # JAX's account of that compile's outermost trace, and the types of its arguments.
        self._miss = ""
        self._types = ""
        # By the calls that led to a function, and its name: the types of its last compile.
        self._compiled: dict[tuple[int, str], str] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if message.startswith("TRACING CACHE MISS"):
            self._miss = self._miss or message
        elif message.startswith("Compiling "):
            self._types = ", ".join(re.findall(r"\w+\[[\d,]*\]", message))
        return not message.startswith(self._unasked)

    def __call__(self, event: str, seconds: float, /, **details: object) -> None:
        if not event.startswith("/jax/core/compile/") or not _profile.is_profiling():
            return
        start = perf_counter() - seconds
        while self._stages and self._stages[-1][0] >= start:  # Traces nest.
            self._stages.pop()
        self._stages.append((start, seconds))
        if event.endswith("jaxpr_trace_duration"):
            return
        line = users_line(sys._getframe())
        total = sum(seconds for _, seconds in self._stages)
        if not event.endswith("backend_compile_duration"):
            _profile.add_stage(line, True, total)
            return
        _profile.set_library("jax")
        _profile.add_stage(line, False, seconds)
        self._add(line, encodable(str(details.get("fun_name", "a function"))), total)
        self._stages.clear()
        self._miss = self._types = ""

    def _add(self, line: int, function: str, seconds: float) -> None:
        if len(self._compiled) >= _MOST_REMEMBERED:
            self._compiled.clear()
        # Two calls on one line, or within one of JAX's functions, are no loop.
        frames = frames_to_user(sys._getframe())
        calls = hash((line, *(frame.f_lasti for frame in frames)))
        before = self._compiled.get((calls, function))
        self._compiled[calls, function] = self._types
        if before is None:
            _profile.add_compile(line, function, seconds, None, False)
            return
        changes = re.findall(r"^\s*\* (.*)", self._miss, re.MULTILINE)
        reason = "; ".join(changes[:2]) or _difference(before, self._types)
        anew = "defined on the same line" in self._miss
        _profile.add_compile(line, function, seconds, encodable(reason), anew)


def _difference(before: str, now: str) -> str:
    changed = [(old, new) for old, new in zip(before.split(", "), now.split(", ")) if old != new]
    if not changed:
        return "its arguments have the same types, so a static argument or the function changed"
    return "an argument changed from {} to {}".format(*changed[0])


@contextlib.contextmanager
def watch_compiles() -> Iterator[None]:
    unasked = [option for option in _OPTIONS if not getattr(jax.config, option)]
    compiles = _Compiles(tuple(start for option in unasked for start in _OPTIONS[option]))
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("jax."):
            logging.getLogger(name).addFilter(compiles)
    for option in unasked:
        jax.config.update(option, True)
    jax.monitoring.register_event_duration_secs_listener(compiles)
    yield
