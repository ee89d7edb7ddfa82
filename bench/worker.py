"""Calls functions in another Python process, which may belong to a peer's environment."""

import contextlib
import importlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

T = TypeVar("T")

PEER_VARIABLES = {
    "torch": "PY_TORCH",
    "jax": "PY_JAX",
    "keras": "PY_KERAS",
    "onnx": "PY_ONNX",
    "flax_bert": "PY_FLAX_BERT",
}


class WorkerError(RuntimeError):
    pass


def interpreter(library: str) -> str | None:
    """The Python that has this library, or None for a peer that was not given."""
    if library not in PEER_VARIABLES:
        return sys.executable
    return shutil.which(os.environ.get(PEER_VARIABLES[library], ""))


def why_absent(library: str) -> str:
    return f"{PEER_VARIABLES[library]} does not name an interpreter"


@dataclass(frozen=True)
class Remote:
    """A function of `with_<library>.py`, which only the worker has to be able to import."""

    library: str
    name: str

    def __call__(self, *args: object) -> Any:
        return getattr(importlib.import_module(f"with_{self.library}"), self.name)(*args)


class Worker:
    def __init__(self, library: str = "steppe") -> None:
        python = interpreter(library)
        if python is None:
            raise WorkerError(why_absent(library))
        self._process = subprocess.Popen(
            [python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def call(self, function: Callable[..., T], *args: object) -> T:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        self._process.send_signal(signal.SIGCONT)
        result: T
        try:
            requests.write(pickle.dumps((function, args)))
            requests.flush()
            error, result = pickle.load(replies)
        except (BrokenPipeError, EOFError):
            raise WorkerError(f"the process ended with status {self._process.wait()}") from None
        if error:
            raise WorkerError(error)
        return result

    def pause(self) -> None:
        """Until the next call, so that its threads do not spin on the cores that another needs."""
        self._process.send_signal(signal.SIGSTOP)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._process.send_signal(signal.SIGCONT if kind is None else signal.SIGKILL)
        self._process.communicate()


def in_fresh_process(function: Callable[..., T], *args: object, library: str = "steppe") -> T:
    with Worker(library) as worker:
        return worker.call(function, *args)


def serve() -> None:
    # Whatever a library prints goes to stderr, and not into the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with replies, contextlib.suppress(EOFError):
        while True:
            function, args = pickle.load(sys.stdin.buffer)
            try:
                reply = ("", function(*args))
            except Exception as error:
                traceback.print_exc()
                reply = (f"{type(error).__name__}: {error}".splitlines()[0], None)
            replies.write(pickle.dumps(reply))
            replies.flush()


if __name__ == "__main__":
    serve()
