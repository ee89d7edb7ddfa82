"""Tests Steppe on an NVIDIA GPU, and times it beside PyTorch, torch.compile and JAX.

It needs only an importable `steppe`. PY_TORCH and PY_JAX name interpreters that have the peers,
if this one does not. It exits with 1 if a test or one of Steppe's workloads fails.
"""

import argparse
import asyncio
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PY_TORCH, PY_JAX = (os.environ.get(name) or sys.executable for name in ("PY_TORCH", "PY_JAX"))

STAGES = ["tests", "exchange", "sanitize", "time"]
WORKLOADS = ["tabular", "lstm", "cell", "qa", "hmm", "lm"]
STEPPE_ONLY = {"cell", "hmm"}
# Each one's interpreter, script and last arguments.
FRAMEWORKS = {
    "steppe": [sys.executable, "in_steppe.py"],
    "torch": [PY_TORCH, "in_torch.py"],
    "compile": [PY_TORCH, "in_torch.py", "compile"],
    "jax": [PY_JAX, "in_jax.py"],
}
TIMES = ["step", "new length", "first call"]
COUNTS = ["kernels", "NVRTC ms", "peak MB"]
CACHES = ["STEPPE_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
PROBE = """
import ctypes
import steppe as sp
total = int(sp.arange(4, device="cuda").sum())
assert total == 6, total
ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count := ctypes.c_int()))
print(count.value, "x", sp._core._cuda.statistics()["device_name"])
"""
FAILURE_LINES = 30


class Outcome(NamedTuple):
    problem: str
    lines: list[str]


class Check:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.start = time.monotonic()
        self.slots = asyncio.Semaphore(options.jobs)
        self.verdicts: list[str] = []
        self.figures: dict[tuple[str, str], dict[str, float]] = {}
        self.problems: dict[tuple[str, str], str] = {}
        self.failed = False

    def say(self, title: str, lines: list[str]) -> None:
        print(f"[{time.monotonic() - self.start:3.0f} s] {title}", *lines, sep="\n", flush=True)

    async def run(
        self, command: list[str], timeout: float | None = None, **variables: str
    ) -> Outcome:
        """Runs a command until it ends or its time is up, and then ends all that it started."""
        left = self.options.minutes * 60 - (time.monotonic() - self.start)
        if left <= 0:
            return Outcome("out of time", [])
        if shutil.which(command[0]) is None:
            return Outcome(f"{command[0]} is missing", [])
        # JAX would otherwise take most of the GPU's memory for itself.
        shared = {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        environment = os.environ | shared | variables
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            process = await asyncio.create_subprocess_exec(
                *command, stdout=output, stderr=output, cwd=ROOT, env=environment, process_group=0
            )
            try:
                status = await asyncio.wait_for(process.wait(), min(timeout or left, left))
            except TimeoutError:
                status = -signal.SIGALRM
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
            output.seek(0)
            lines = output.read().splitlines()
        if self.options.log:
            with open(self.options.log, "a") as log:
                print("$", *command, file=log)
                print(*lines, "", sep="\n", file=log)
        problems = {0: "", -signal.SIGALRM: "out of time"}
        return Outcome(problems.get(status, f"failed with status {status}"), lines)

    async def test(self, name: str, command: list[str], **variables: str) -> None:
        problem, lines = await self.run(command, self.options.timeout, **variables)
        verdict = f"{name}: {', '.join(filter(None, [problem, *lines[-1:]]))}"
        self.verdicts.append(verdict)
        self.failed |= bool(problem)
        self.say(verdict, lines[-FAILURE_LINES:] if problem else [])

    def tests(self) -> list[Coroutine[None, None, None]]:
        stages, jobs = self.options.stages, []
        suite = [sys.executable, *PYTEST, "tests/python/cuda"]
        if "tests" in stages:
            spread = ["-n", str(self.options.jobs)] if importlib.util.find_spec("xdist") else []
            jobs.append(self.test("tests", suite + spread))
        if "exchange" in stages:
            file = "tests/python/peers/test_exchange_cuda.py"
            for python in dict.fromkeys([PY_TORCH, PY_JAX]):
                jobs.append(self.test("exchange", [python, *PYTEST, file], **finding_steppe()))
            front_end = [PY_TORCH, *PYTEST, "tests/python/peers/test_torch_cuda.py"]
            jobs.append(self.test("steppe.torch", front_end, **finding_steppe()))
            front_end = [PY_JAX, *PYTEST, "tests/python/peers/test_jax_devices.py", "-k", "gpu"]
            jobs.append(self.test("steppe.jax", front_end, **finding_steppe()))
        for tool in self.options.sanitizers if "sanitize" in stages else []:
            # Some tests provoke the driver's errors on purpose.
            flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            jobs.append(self.test(tool, [sanitizer(), *flags, *suite, "-m", "sanitize"]))
        return jobs

    async def measure(self, workload: str, framework: str) -> None:
        folder = self.folder / f"{workload}-{framework}"
        folder.mkdir()
        (folder / "figures").touch()
        names = ("device", "small", "profile", "timeout")
        settings = {name: getattr(self.options, name) for name in names} | {"folder": str(folder)}
        python, script, *rest = FRAMEWORKS[framework]
        async with self.slots:
            problem, lines = await self.run(
                [python, str(HERE / script), workload, *rest],
                None,
                GPU_CHECK=json.dumps(settings),
                JAX_PLATFORMS=self.options.device,
                **{name: str(folder / name) for name in CACHES},
            )
        figures = self.figures[workload, framework] = {}
        for line in (folder / "figures").read_text().splitlines():
            figures.update(json.loads(line))
        if problem and lines and lines[-1].startswith("ModuleNotFoundError"):
            problem, lines = lines[-1].partition(": ")[2], []
        if problem:
            self.problems[workload, framework] = problem
            self.failed |= framework == "steppe"
        parts = [*(f"{name} {brief(value)}" for name, value in figures.items()), problem]
        shown = lines[-FAILURE_LINES:] if problem or self.options.profile else []
        self.say(f"{workload} in {framework}: {', '.join(filter(None, parts))}", shown)

    async def all(self) -> None:
        options = self.options
        if options.device == "cuda":
            problem, lines = await self.run([sys.executable, "-c", PROBE], options.timeout)
            self.say(f"GPU: {problem or lines[-1]}", lines[-FAILURE_LINES:] if problem else [])
            if problem:
                self.failed = True
                return
            has_mpi = shutil.which("mpirun") and importlib.util.find_spec("mpi4py")
            if "tests" in options.stages and (lines[-1].startswith("1 x") or not has_mpi):
                self.verdicts.append("NCCL: not run, since it needs two GPUs, Open MPI and mpi4py")
        await asyncio.gather(*self.tests())
        if "time" not in options.stages:
            return
        # Steppe goes first, so that its figures do not wait for the peers' compilers.
        if "steppe" in options.frameworks:
            await asyncio.gather(*(self.measure(name, "steppe") for name in options.workloads))
        peers = [name for name in options.frameworks if name != "steppe"]
        shared = [name for name in options.workloads if name not in STEPPE_ONLY]
        await asyncio.gather(*(self.measure(name, peer) for name in shared for peer in peers))

    def summary(self) -> list[str]:
        frameworks = self.options.frameworks
        rows = [["ms", *frameworks, *COUNTS]]
        for workload in self.options.workloads:
            found = [self.figures.get((workload, name), {}) for name in frameworks]
            ours = self.figures.get((workload, "steppe"), {})
            for kind in TIMES:
                if any(kind in figures for figures in found):
                    counts = [brief(ours.get(name)) for name in COUNTS if kind == "first call"]
                    times = [brief(figures.get(kind)) for figures in found]
                    rows.append([f"{workload} {kind}", *times, *counts])
        table = [f"{title:<19}" + "".join(f"{cell:>9}" for cell in cells) for title, *cells in rows]
        problems = [f"{' in '.join(key)}: {problem}" for key, problem in self.problems.items()]
        return [*(table if rows[1:] else []), *problems, *self.verdicts]


def brief(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def sanitizer() -> str:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("compute-sanitizer", path=f"{toolkit}/bin") or "compute-sanitizer"


def finding_steppe() -> dict[str, str]:
    """The environment in which a peer's interpreter imports the same Steppe as this one."""
    found = importlib.util.find_spec("steppe")
    folders = [str(Path(found.origin).parents[1])] if found and found.origin else []
    return {"PYTHONPATH": os.pathsep.join([*folders, *filter(None, [os.getenv("PYTHONPATH")])])}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    for name, choices in [("stages", STAGES), ("workloads", WORKLOADS), ("frameworks", FRAMEWORKS)]:
        add(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    tools = ["memcheck", "racecheck", "initcheck", "synccheck"]
    add("--sanitizers", nargs="+", choices=tools, default=tools[:1])
    add("--profile", action="store_true", help="also print GPU time by kernel; needs PyTorch")
    add("--small", action="store_true", help="tiny sizes, for a rehearsal")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="where the workloads run")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    add("--timeout", type=int, default=240, help="seconds for a test stage or a worker's turn")
    add("--minutes", type=float, default=9, help="when to stop everything and print the table")
    add("--log", type=Path, help="a file to which all output is appended")
    options = parser.parse_args()
    if min(options.jobs, options.timeout, options.minutes) <= 0:
        parser.error("--jobs, --timeout and --minutes must be positive")
    if options.log and not os.access(options.log.parent, os.W_OK):
        parser.error(f"--log: cannot write in {options.log.parent}")
    for chosen in (options.workloads, options.frameworks):
        chosen[:] = dict.fromkeys(chosen)
    return options


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        check = Check(options, Path(folder))
        try:
            asyncio.run(check.all())
        except KeyboardInterrupt:
            check.failed = True
    check.say("FAILED" if check.failed else "done", check.summary())
    return int(check.failed)


if __name__ == "__main__":
    sys.exit(main())
