"""Life in a Python process: signals, threads, fork, memory and exit."""

import inspect
import subprocess
import sys
import textwrap

import pytest

import steppe as sp
from steppe._core import _testing


def run(script):
    """What a fresh interpreter prints. It must end cleanly and quietly."""
    command = [sys.executable, "-c", "import steppe as sp\n" + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_an_allocation_too_large_raises():
    with pytest.raises(MemoryError):
        sp.arange(2**50)
    nested = [0.0] * 1000
    for _ in range(4):
        nested = [nested] * 1000
    with pytest.raises(MemoryError):
        sp.asarray(nested)
    assert sp.arange(3).sum().item() == 3


def test_thread_count():
    default = sp.get_num_threads()
    try:
        sp.set_num_threads(3)
        assert sp.get_num_threads() == 3
        for count in (-1, 2**32 + 1):
            with pytest.raises(ValueError):
                sp.set_num_threads(count)
    finally:
        sp.set_num_threads(0)
    assert sp.get_num_threads() == default


def test_fork_after_a_threaded_operation():
    script = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sp.set_num_threads(4)
        total = lambda: (sp.arange(4_000_000) % 2).sum().item()
        before = total()
        if (child := os.fork()) == 0:
            os._exit(int(total() != before))
        print(os.waitpid(child, 0)[1], total())
    """
    assert run(script) == "0 2000000"


def test_a_child_draws_although_another_thread_was_drawing_at_the_fork():
    script = """
        import os, signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        inside, forked = threading.Event(), threading.Event()
        def wait(line):
            inside.set()
            forked.wait()
        import builtins
        show, builtins.print = print, wait
        draw = sp.jit(lambda: sp.debug.print("{}", sp.random.normal()))
        threading.Thread(target=draw).start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(not 0 <= float(sp.random.uniform()) < 1))
        forked.set()
        show(os.waitpid(child, 0)[1])
    """
    assert run(script) == "0"


def test_ctrl_c_stops_a_long_operation_and_other_threads_run_meanwhile():
    script = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = sp.ones((2048, 10**8))
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            endless @ endless.T
        except KeyboardInterrupt:
            print(sp.arange(4).sum().item())
    """
    assert run(script) == "6"


def test_exit_with_live_arrays_and_a_busy_daemon_thread():
    script = """
        import threading, numpy as np
        shared = sp.from_dlpack(np.ones(3))
        cycle = [shared, np.from_dlpack(shared), memoryview(shared), sp.Variable(shared).at[0]]
        cycle.append(cycle)
        started = threading.Event()
        def work(x=sp.arange(1e6)):
            while True:
                sp.exp(x)
                started.set()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    assert run(script) == ""


def test_the_source_is_the_users_line():
    assert _testing.current_source() == f"{__file__}:{inspect.currentframe().f_lineno}"


def test_sources_outlive_their_code():
    for i in range(5000):
        code = compile("\n" * (i % 3) + "current_source()", f"cell{i}", "eval")
        assert eval(code, dict(vars(_testing))) == f"cell{i}:{i % 3 + 1}"
