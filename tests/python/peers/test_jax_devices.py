"""`steppe.jax` through DLPack: on the CPU, on the stand-in driver, and on a GPU if there is one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

import steppe as sp  # noqa: E402
from steppe.jax import FallbackError, _devices, _jit, jit  # noqa: E402

STANDIN = Path(__file__).parents[3] / "build/standin"
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX has no GPU")


def through_dlpack(name):
    device = _devices.Device(jax.devices()[0], name, False)
    return mock.patch.object(_jit, "device_for", lambda _: device)


def check_calls():
    """Arguments, constants and results of each kind, at a size that was not traced."""
    table, offsets = jnp.arange(12.0).reshape(4, 3), np.arange(3, dtype=np.float32)

    def step(ids, scale, rate, key):
        rows = table[ids] * scale + offsets
        return rows.T, rows > 5, rows.astype("bfloat16"), 2 * rate, jax.random.split(key), ids, key

    f, theirs = jit(step, strict=True, varying_axes={"ids": 0}), jax.jit(step)
    for n in (3, 5):
        arguments = jnp.arange(n), np.full(3, 2, np.float32), 0.5, jax.random.key(n)
        for a, b in zip(f(*arguments), theirs(*arguments), strict=True):
            assert (a.aval, a.devices(), a.committed) == (b.aval, b.devices(), b.committed)
            assert (a == b).all()
    assert f.stats.compiles == 1
    doubled = jit(lambda x: 2 * x, strict=True)(np.ones(3, np.float32))
    assert jax.jit(jnp.negative, donate_argnums=0)(doubled).tolist() == [-2] * 3


def test_dlpack_on_the_cpu():
    with through_dlpack("cpu"):
        check_calls()


def pretend_that_jax_is_on_the_gpu():
    """JAX's half of DLPack is played by copies to and from the stand-in's memory."""
    streams, results = [], []

    def lend(x, *, stream=None, **options):
        streams.append(stream)
        # On another thread, since this one may be tracing.
        with ThreadPoolExecutor() as thread:
            copy = thread.submit(sp.asarray, np.asarray(x), device="cuda").result()
            return thread.submit(copy.__dlpack__, stream=stream, **options).result()

    def borrow(x):
        results.append(x.device)
        return jax.device_put(np.asarray(x))

    exchange = {"__dlpack__": lend, "__dlpack_device__": lambda _: (2, 0)}
    with (
        through_dlpack("cuda"),
        mock.patch.multiple(type(jnp.ones(1)), **exchange),
        mock.patch.object(jax.dlpack, "from_dlpack", borrow),
    ):
        check_calls()
    assert len(set(streams)) == 1 and streams[0] and set(results) == {"cuda"}

    client = SimpleNamespace(platform_version="cuda 13000")
    first, second = (mock.Mock(platform="gpu", client=client, local_hardware_id=i) for i in (0, 1))
    _devices._check_gpu(first)
    with pytest.raises(_devices.Unsupported, match="Steppe uses GPU 0"):
        _devices._check_gpu(second)


@pytest.mark.skipif(not (STANDIN / "libcuda.so.1").exists(), reason="needs the target cuda_standin")
def test_on_the_standin(tmp_path):
    variables = {"LD_LIBRARY_PATH": str(STANDIN), "JAX_PLATFORMS": "cpu"}
    environment = {"STEPPE_CACHE_DIR": str(tmp_path)} | os.environ | variables
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def test_another_kind_of_device_falls_back():
    tpu = mock.Mock(platform="tpu", client=SimpleNamespace(platform_version="TPU v5"))
    with (
        mock.patch.object(_jit, "device_for", lambda _: _devices._device(tpu, False)),
        pytest.raises(FallbackError, match="neither a CPU nor a CUDA GPU"),
    ):
        jit(jnp.negative, strict=True)(1.0)


@needs_gpu
def test_on_a_gpu():
    check_calls()
    cpu = jax.devices("cpu")[0]
    assert jit(jnp.negative, strict=True)(jax.device_put(np.ones(3), cpu)).devices() == {cpu}


@needs_gpu
def test_each_library_waits_for_the_other_on_a_gpu():
    def square(x):
        for _ in range(30):
            x = x @ x
        return x

    ours, theirs = jit(lambda x, y: square(x) * y, strict=True), jax.jit(square)
    # A first launch loads its kernel, which waits for the GPU and so would hide a race.
    for value in (2.0, 5.0):
        mean = theirs(jnp.full((4096, 4096), 1 / 4096))
        assert float(ours(mean, mean * (4096**2 * value)).min()) == value


if __name__ == "__main__":
    pretend_that_jax_is_on_the_gpu()
