"""The `steppe` command."""

import argparse
import builtins
import contextlib
import functools
import importlib
import os
import runpy
import signal
import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, TracebackType

from steppe import cuda, distributed
from steppe._core import _profile
from steppe._explain import Report, profile

# When a script has imported one of these, the function beside it starts to watch it.
_WATCHERS = {
    "torch": ("steppe._explain_torch", "watch_operations"),
    "torch._dynamo": ("steppe._explain_torch", "watch_compiles"),
    "jax": ("steppe._explain_jax", "watch_compiles"),
}
_FORMS = {
    "json": "every figure as JSON",
    "trace": "a timeline for Perfetto",
    "html": "a page with a roofline plot and the annotated source",
}


class _ImportWatcher(MetaPathFinder):
    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target) if fullname in _WATCHERS else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_watch(module: ModuleType) -> None:
            execute(module)
            self._watch(fullname)

        spec.loader.exec_module = execute_and_watch  # type: ignore[method-assign]
        return spec

    def _watch(self, library: str) -> None:
        module, function = _WATCHERS[library]
        try:
            self._cleanup.enter_context(getattr(importlib.import_module(module), function)())
        except Exception as error:  # A release with other hooks must not stop the script.
            print(f"[explain] cannot watch {library}: {error!r}", file=sys.stderr)


def _run_script(script: str, source: bytes, arguments: list[str]) -> None:
    path = os.path.abspath(script)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=path, __builtins__=builtins, __cached__=None)
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _run_module(name: str, arguments: list[str]) -> None:
    sys.argv = [name, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd()
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    try:
        return distributed.rank(), distributed.size()
    except RuntimeError:  # It was launched as one of several, and never joined them.
        return 0, 1


def _deliver(report: Report, outputs: dict[str, Path]) -> None:
    rank, size = _place()
    heading = f"Rank {rank} of {size}\n" if size > 1 else ""
    if rank > 0:
        outputs = {form: path.with_stem(f"{path.stem}.{rank}") for form, path in outputs.items()}
    # The script may have closed or replaced the streams.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError):
        print(f"\n{heading}{report}\n", end="", file=sys.__stderr__, flush=True)
    for form, path in outputs.items():
        try:
            report._save(path, form)
        except OSError as error:
            print(f"[explain] cannot write {path}: {error.strerror}", file=sys.__stderr__)


def _explain(run: Callable[[], object], outputs: dict[str, Path]) -> None:
    process = os.getpid()
    watching, profiling = contextlib.ExitStack(), contextlib.ExitStack()

    def finish() -> None:
        _restore_termination(terminate)
        profiling.close()
        if os.getpid() == process:
            _deliver(report, outputs)

    def terminate(*_: object) -> None:
        # An exception would run the script's `finally` blocks, and it could catch one.
        try:
            finish()
        finally:
            signal.raise_signal(signal.SIGTERM)

    sys.meta_path.insert(0, _ImportWatcher(watching))
    report = profiling.enter_context(profile())
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
        os.register_at_fork(after_in_child=lambda: _restore_termination(terminate))
    try:
        run()
    except (Exception, KeyboardInterrupt):
        sys.excepthook = functools.partial(_show_scripts_frames, sys.excepthook)
        raise
    finally:
        with watching:
            finish()


def _show_scripts_frames(
    show: Callable[..., object],
    kind: type[BaseException],
    error: BaseException,
    frames: TracebackType | None,
) -> None:
    """Shows an exception as Python would, without the frames of this command."""
    step = frames
    while step is not None:
        if step.tb_frame.f_code in (_run_script.__code__, _run_module.__code__):
            frames = step.tb_next
        step = step.tb_next
    show(kind, error.with_traceback(frames), frames)


def _restore_termination(handler: object) -> None:
    if signal.getsignal(signal.SIGTERM) is handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _why_unwritable(path: Path, form: str) -> str | None:
    """An option that is mistaken for a switch takes the script as its file."""
    if path.is_dir() or not path.parent.is_dir():
        return "it is a folder, or is in none"
    is_like_report = path.suffix in (f".{form}", ".htm" if form == "html" else ".json")
    if path.is_file() and path.stat().st_size > 0 and not is_like_report:
        return f"it is not named like a report, and would be overwritten; --{form} takes a file"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(prog="steppe")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="measure and print this machine's limits")
    explain = commands.add_parser(
        "explain", help="run a Steppe, PyTorch or JAX script, and say why it is slow"
    )
    for form, what in _FORMS.items():
        explain.add_argument(f"--{form}", metavar="FILE", type=Path, help=f"also write {what}")
    explain.add_argument("-m", action="store_true", help="the script is a module, as in python -m")
    explain.add_argument("script")
    explain.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    options = parser.parse_args()
    if options.command == "info":
        cuda.is_available()  # Only a GPU that has been started is measured.
        print(_profile.describe_machine(), end="")
        return

    outputs = {form: path.absolute() for form in _FORMS if (path := getattr(options, form))}
    for form, path in outputs.items():
        if (reason := _why_unwritable(path, form)) is not None:
            explain.error(f"cannot write {path}: {reason}")
    if options.m:
        _explain(functools.partial(_run_module, options.script, options.arguments), outputs)
        return
    try:
        source = Path(options.script).read_bytes()
    except OSError as error:
        explain.error(f"cannot read {options.script}: {error.strerror}")
    _explain(functools.partial(_run_script, options.script, source, options.arguments), outputs)
