"""What the PyTorch and JAX front ends share: what could not be compiled, why, and on whose line.

Beyond this module they use only Steppe's public names.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from steppe import _explain
from steppe._bytecode import is_library as is_library
from steppe._bytecode import is_library_file

Kind = Literal["fallback", "per_shape"]

_STEPPE = os.path.dirname(__file__) + os.sep
MAX_FINDINGS = 1000


class FallbackError(RuntimeError):
    """A call that PyTorch or `jax.jit` would have had to run, under `strict=True`."""


@dataclass(frozen=True)
class Finding:
    """Something that costs a function its speed."""

    kind: Kind
    """Whether PyTorch or `jax.jit` runs the calls, or each new shape is traced and compiled."""
    reason: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


@dataclass
class Counts:
    calls: int = 0
    fallbacks: int = 0
    compiles: int = 0
    trace_ms: float = 0
    compile_ms: float = 0
    findings: dict[Finding, None] = field(default_factory=dict)

    def note(self, finding: Finding) -> Finding:
        if len(self.findings) < MAX_FINDINGS:
            self.findings[finding] = None
        return finding


class Line(NamedTuple):
    file: str
    number: int


class Unsupported(Exception):
    """What Steppe cannot run exactly as the other library does."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        super().__init__(reason)
        self.line = line


def is_users(file: str) -> bool:
    return not (is_library_file(file) or file.startswith((_STEPPE, "<frozen")))


def users_line(innermost_first: Iterable[Line]) -> Line | None:
    return next((line for line in innermost_first if is_users(line.file)), None)


def current_line() -> Line:
    lines = [Line(frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(None)]
    return users_line(lines) or lines[-1]


def finding_of(
    kind: Kind, error: BaseException, may_blame: Callable[[str], bool] = is_users
) -> Finding:
    """Blames the innermost line that raised `error` in a file that may be, or else the caller."""
    reason, line = str(error).strip().partition("\n")[0], None
    if isinstance(error, Unsupported):
        line = error.line
    else:
        reason = f"{type(error).__name__}: {reason}"
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    lines = (Line(frame.f_code.co_filename, number) for frame, number in frames)
    line = line or next((line for line in lines if may_blame(line.file)), None)
    return Finding(kind, reason, *(line or current_line()))


class _Nested(threading.local):
    seconds = 0.0
    """Spent in finished calls, which a fallback around them has not lost."""


_nested = _Nested()


def discount(seconds: float) -> None:
    """Keeps the time that a profile took to watch the library out of any fallback around it."""
    _nested.seconds += seconds


@contextlib.contextmanager
def _timed(finding: Finding | None, library: str) -> Iterator[None]:
    before, start = _nested.seconds, time.perf_counter()
    try:
        yield
    finally:
        taken = time.perf_counter() - start
        own, _nested.seconds = taken - (_nested.seconds - before), before + taken
        if finding is not None:
            evidence = f"This ran in {library}, since {finding.reason}."
            remedy = "Rewrite the line so that it can be traced, or move it out of the function."
            _explain.note("fallback", finding.file, finding.line, own, evidence, remedy)


_UNTIMED = contextlib.nullcontext()


def falling_back(finding: Finding, library: str) -> contextlib.AbstractContextManager[None]:
    """Around a call that the library runs. Tells the profile, if there is one, of its time."""
    return _timed(finding, library) if _explain.is_profiling() else _UNTIMED


def note_retrace(finding: Finding, seconds: float) -> None:
    """Tells the profile, if there is one, of the time taken to trace and compile one more shape."""
    if _explain.is_profiling():
        evidence = f"Each new shape is traced and compiled, since {finding.reason}."
        remedy = "Rewrite the line so that it does not need the value of a size."
        _explain.note("fallback", finding.file, finding.line, seconds, evidence, remedy)


def compiled_part() -> contextlib.AbstractContextManager[None]:
    """Around what Steppe runs inside such a call, so that its time is not reported as lost."""
    return _timed(None, "") if _explain.is_profiling() else _UNTIMED
