"""`explain`, `profile` and `no_recompile`. The engine records and judges; this is about Python."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, ParamSpec

from steppe._bytecode import is_library
from steppe._core import _profile

P = ParamSpec("P")

# Each sample takes the interpreter's lock for some tens of microseconds.
_SAMPLE_SECONDS = 0.01
# With Python's own 5 ms, the sampler would get that lock only where the program gives it up.
_SWITCH_SECONDS = 0.0005
# In a line's id, this marks a derivative's operation, or a sample taken in one of these modules.
BACKWARD = _IN_LIBRARY = 1 << 31
# Time in these is the price of a step, and not other work that the user could move elsewhere.
_ARRAY_LIBRARIES = (
    *(f"steppe.{name}" for name in ("_grad", "_jit", "jax", "nn", "optim", "prob", "torch")),
    *(f"torch.{name}" for name in ("autograd", "distributions", "jit", "nn", "optim")),
    "pyro.",
    "steppe._explain_torch_script",
)
# What is in the names of the files that `torch.compile` writes.
_GENERATED = re.compile("<eval_with_key>|torchinductor_")


@dataclass(frozen=True)
class Finding:
    """One cause of lost time."""

    cause: str
    file: str
    line: int
    text: str
    """That line of the file, if it can be read."""
    seconds: float
    """What the remedy is expected to save."""
    evidence: str
    remedy: str


class Report:
    """Where a stretch of a program spent its time, and why. Print it."""

    _native: object = None

    @property
    def verdict(self) -> str:
        """The time taken, against the least that this machine needs for the work."""
        return str(self._fields["verdict"])

    @property
    def findings(self) -> list[Finding]:
        """What lost 5% of the time or more, largest first."""
        return [Finding(**fields) for fields in self._fields["findings"]]

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as plain lists, dicts and numbers."""
        return dict(json.loads(self._render("json")))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes what `to_dict` gives."""
        self._save(path, "json")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline that Perfetto opens."""
        self._save(path, "trace")

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no other file, with a roofline and the annotated source."""
        self._save(path, "html")

    def __repr__(self) -> str:
        return "<an unfinished report>" if self._native is None else self._render("text").rstrip()

    @functools.cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    def _render(self, form: str) -> str:
        if self._native is None:
            raise RuntimeError("[profile] a report is ready only after its `with` block has ended")
        return _profile.render(self._native, form)

    def _save(self, path: str | os.PathLike[str], form: str) -> None:
        Path(path).write_text(self._render(form), encoding="utf-8")


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Watches this thread for a block. The report is ready after it, even if the block raised."""
    report = Report()
    sampler = _Sampler()
    native = sampler.profile = _profile.start()
    try:
        yield report
    finally:
        sampler.stop()
        report._native = _profile.finish(native)


def explain(function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Report:
    """Calls the function once, and reports on that call. Its result is dropped."""
    if not callable(function):
        raise TypeError(f"[explain] expected a function, not {type(function).__name__}")
    with profile() as report:
        function(*args, **kwargs)
    return report


@contextlib.contextmanager
def no_recompile() -> Iterator[None]:
    """In this block, a call on this thread raises `TraceError` rather than compile again.

    A function's first compile is allowed. It also works as a decorator.
    """
    _profile.forbid_repeats(1)
    try:
        yield
    finally:
        _profile.forbid_repeats(-1)


is_profiling = _profile.is_profiling


def note(cause: str, file: str, line: int, seconds: float, evidence: str, remedy: str) -> None:
    """For a front end: tells this thread's profile, if it has one, of time that was lost.

    Notes of one cause and line add up, and are a finding if they come to 5% of the time.
    """
    _profile.note(source_id(file, line), cause, seconds, encodable(evidence), encodable(remedy))


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=4096)
def source_id(file: str, line: int) -> int:
    return _profile.source(encodable(file), line)


def frames_to_user(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames from this one outwards, as far as the first that is in no library."""
    while frame is not None:
        yield frame
        frame = None if _is_users(frame) else frame.f_back


def users_line(frame: FrameType | None) -> int:
    """The id of the innermost line that is in no library, or 0."""
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    return 0 if frame is None else source_id(frame.f_code.co_filename, _line_number(frame))


def _is_users(frame: FrameType) -> bool:
    return not (is_library(frame.f_globals) or _GENERATED.search(frame.f_code.co_filename))


def _line_number(frame: FrameType) -> int:
    if frame.f_lineno is not None:
        return frame.f_lineno
    # A loop's jump may have no line of its own.
    earlier = [line for at, _, line in frame.f_code.co_lines() if line and at <= frame.f_lasti]
    return earlier[-1] if earlier else frame.f_code.co_firstlineno


class _Sampler:
    """Finds the lines on which a thread spends its time outside the engine."""

    def __init__(self) -> None:
        self.profile: object = None
        self._watched = threading.get_ident()
        self._process = os.getpid()
        self._switch_seconds = sys.getswitchinterval()
        # Other threads would switch more often too, and so run at another speed.
        self._hurries = threading.active_count() == 1 and self._switch_seconds > _SWITCH_SECONDS
        if self._hurries:
            sys.setswitchinterval(_SWITCH_SECONDS)
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="steppe.profile", daemon=True).start()

    def stop(self) -> None:
        self.profile = None
        # A child of `fork` has no sampler, and may have the event's lock for ever held.
        if os.getpid() == self._process:
            self._stopped.set()
        if self._hurries:
            # Python keeps whole microseconds, and rounds down.
            sys.setswitchinterval(self._switch_seconds + 1e-7)

    def _run(self) -> None:
        last = time.perf_counter()
        while not self._stopped.wait(_SAMPLE_SECONDS):
            now = time.perf_counter()
            self._sample(now - last)
            last = now

    def _sample(self, seconds: float) -> None:
        native = self.profile
        frame = innermost = sys._current_frames().get(self._watched)
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if frame.f_code.co_name == "__torch_dispatch__":
                return
            frame = frame.f_back
        line = users_line(innermost) if frame is None else None
        modules = (str(inner.f_globals.get("__name__")) for inner in frames_to_user(innermost))
        if line and any(module.startswith(_ARRAY_LIBRARIES) for module in modules):
            line |= _IN_LIBRARY
        if native is not None:
            _profile.sample(native, line, seconds)
