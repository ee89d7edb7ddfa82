"""Runs random work for a long time, and exits with 1 unless all was right and memory stayed level.

In each round new threads run the jobs of `soak_jobs.py` on shared compiled functions. Meanwhile the
main thread resizes the pool, forks, and is interrupted in the middle of its own work.
"""

import argparse
import faulthandler
import gc
import os
import signal
import statistics
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

import soak_jobs
import steppe as sp
from soak_jobs import Job, Rng

JOBS_PER_THREAD = 30
MOST_THREADS = 4
# A round takes about a second.
SECONDS_TO_CALL_A_HANG = 600
# The first quarter fills the caches. The last is held against the second.
FEWEST_ROUNDS = 8
MOST_GROWTH = 1.05


class Reading(NamedTuple):
    megabytes: float
    files: int


def read_process() -> Reading:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Reading(pages * os.sysconf("SC_PAGESIZE") / 1e6, len(os.listdir("/proc/self/fd")))


def attempt(job: Job, rng: Rng) -> str:
    """The job's name, or "failed" once its traceback and the seed that repeats it are printed."""
    seed = int(rng.integers(2**63))
    try:
        job(np.random.default_rng(seed))
    except Exception:
        print(f"{job.__name__} failed with default_rng({seed}):", traceback.format_exc(), sep="\n")
        return "failed"
    return job.__name__


def work(jobs: list[Job], count: int, rng: Rng) -> list[str]:
    return [attempt(jobs[index], rng) for index in rng.integers(len(jobs), size=count)]


def resize_pool(rng: Rng) -> None:
    sp.set_num_threads(int(rng.integers(0, 9)))


def fork(rng: Rng) -> None:
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(SECONDS_TO_CALL_A_HANG // 2)
        outcomes = work(soak_jobs.AFTER_FORK, 5, rng)
        sys.stdout.flush()
        os._exit("failed" in outcomes)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"


class Interrupt(BaseException):
    """Stands for KeyboardInterrupt, which is left to whoever wants to stop the run."""


def interrupt(rng: Rng) -> None:
    """A signal lands anywhere in some work. The rounds that follow show whether it did harm."""

    def stop(*_: object) -> NoReturn:
        raise Interrupt

    signal.signal(signal.SIGALRM, stop)
    try:
        # It repeats, since Python drops an exception that is raised in a finalizer.
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 0.03), 10)
        while True:
            soak_jobs.INTERRUPTIBLE[rng.integers(len(soak_jobs.INTERRUPTIBLE))](rng)
    except Interrupt:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def run_round(rng: Rng) -> list[str]:
    generators = rng.spawn(int(rng.integers(1, MOST_THREADS + 1)))
    with ThreadPoolExecutor(len(generators)) as threads:
        running = [threads.submit(work, soak_jobs.ALL, JOBS_PER_THREAD, g) for g in generators]
        outcomes = work([resize_pool, fork, interrupt], 4, rng)
        return outcomes + [name for thread in running for name in thread.result()]


def is_level(readings: list[Reading]) -> bool:
    quarter = len(readings) // 4
    early, late = (
        Reading(*map(statistics.median_low, zip(*part)))
        for part in (readings[quarter : 2 * quarter], readings[-quarter:])
    )
    for name, reading in ("second", early), ("last", late):
        print(f"In the {name} quarter: {reading.megabytes:.1f} MB, {reading.files} open files.")
    return late.megabytes <= MOST_GROWTH * early.megabytes and late.files <= early.files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    faulthandler.enable()
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    rng = np.random.default_rng(options.seed)
    # Python's import lock and first compiles are then behind every fork.
    outcomes = Counter(attempt(job, rng) for job in soak_jobs.ALL)
    readings: list[Reading] = []
    start, shown = time.monotonic(), 0
    while (minutes := (time.monotonic() - start) / 60) < options.minutes or (
        len(readings) < FEWEST_ROUNDS
    ):
        faulthandler.dump_traceback_later(SECONDS_TO_CALL_A_HANG, exit=True)
        outcomes.update(run_round(rng))
        readings.append(read_process())
        if minutes >= shown:
            shown = int(minutes) + 1
            done = f"{outcomes.total():,} jobs, {outcomes['failed']} failed"
            print(f"{minutes:3.0f} min: {done}, {readings[-1].megabytes:.1f} MB", flush=True)

    print(", ".join(f"{name} {count:,}" for name, count in sorted(outcomes.items())))
    level = is_level(readings)
    print(
        f"{outcomes.total():,} jobs in {minutes:.0f} min: no crash, {outcomes['failed']} failed,",
        "memory is level." if level else "memory GROWS.",
    )
    return int(outcomes["failed"] > 0 or not level)


if __name__ == "__main__":
    sys.exit(main())
