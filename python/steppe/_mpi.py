"""The engine's communicator on mpi4py, so that the extension links no MPI."""

from __future__ import annotations

import atexit
import contextlib
import sys
from typing import Any

from mpi4py import MPI

from steppe._core import _distributed

_TYPES = {
    "uint8": MPI.UINT8_T,
    "uint32": MPI.UINT32_T,
    "int32": MPI.INT32_T,
    "int64": MPI.INT64_T,
    "float32": MPI.FLOAT,
    "float64": MPI.DOUBLE,
}
_OPS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}
_joined = False


class Communicator:
    """See `steppe/runtime/communicator.h`."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        # A copy, so that the program's own messages never meet ours.
        self._comm = comm.Dup()
        self._request = MPI.REQUEST_NULL
        self.rank, self.size = comm.rank, comm.size

    def start_all_reduce(self, data: memoryview, dtype: str, op: str) -> None:
        self._request = self._comm.Iallreduce(MPI.IN_PLACE, (data, _TYPES[dtype]), _OPS[op])

    def start_broadcast(self, data: memoryview, root: int) -> None:
        self._request = self._comm.Ibcast((data, MPI.BYTE), root)

    def start_all_gather(self, data: memoryview) -> None:
        self._request = self._comm.Iallgather(MPI.IN_PLACE, (data, MPI.BYTE))

    def start_all_to_all(self, source: memoryview, target: memoryview) -> None:
        self._request = self._comm.Ialltoall((source, MPI.BYTE), (target, MPI.BYTE))

    def test(self) -> bool:
        return self._request.Test()


def join(comm: MPI.Intracomm | None) -> None:
    global _joined
    if comm is None and _joined:
        return
    if not isinstance(comm, MPI.Intracomm | None):
        raise TypeError(f"[distributed.init] it takes an Intracomm, not {type(comm).__name__}")
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise RuntimeError(
            "[distributed.init] MPI must allow calls from any thread; leave "
            "mpi4py.rc.thread_level as it is"
        )
    if MPI.COMM_WORLD.size < _distributed.launched_processes():
        raise RuntimeError(
            f"[distributed.init] {_distributed.launched_processes()} processes were started, but "
            f"MPI sees {MPI.COMM_WORLD.size}; use the launcher of the MPI that mpi4py loads, or "
            "srun --mpi=pmix"
        )
    if not _joined:
        _end_together()
    _joined = True
    _distributed.init(Communicator(MPI.COMM_WORLD if comm is None else comm))


def _end_together() -> None:
    report = sys.excepthook

    def abort(*exception: Any) -> None:
        try:
            report(*exception)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
        finally:
            MPI.COMM_WORLD.Abort(1)

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = abort
    atexit.register(_distributed.leave)
    # A program may finalize MPI itself, which first deletes these attributes.
    key = MPI.Comm.Create_keyval(delete_fn=lambda *_: _distributed.leave())
    MPI.COMM_SELF.Set_attr(key, None)
