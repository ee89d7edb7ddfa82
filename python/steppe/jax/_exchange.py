"""Types and arrays between JAX and Steppe. Inside a plan, a random key is one int64."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src.lib import xla_client
from jax._src.random.prng import PRNGKeyArray

import steppe as sp
from steppe import Array, DType
from steppe._frontend import Unsupported
from steppe.jax._program import is_key

_TYPES: dict[str, DType] = {
    name: getattr(sp, name)
    for name in "bool uint8 uint32 int32 int64 float16 bfloat16 float32 float64".split()
} | {"key<fry>": sp.int64}


@functools.cache
def dtype_of(dtype: Any) -> DType:
    if str(dtype) not in _TYPES:
        raise Unsupported(f"Steppe has no type {dtype}")
    return _TYPES[str(dtype)]


def join_words(high: Array, low: Array) -> Array:
    return high.astype(sp.int64) << 32 | low.astype(sp.int64)


def split_words(x: Array) -> list[Array]:
    return [(x >> 32).astype(sp.uint32), x.astype(sp.uint32)]


def key_from_words(words: Array) -> Array:
    return join_words(words[..., 0], words[..., 1])


def key_to_words(key: Array) -> Array:
    return sp.stack(split_words(key), -1)


def to_host(x: Any, dtype: Any) -> Any:
    """A NumPy view of an argument, in the type that JAX gives it."""
    return np.asarray(x._base_array) if type(x) is PRNGKeyArray else np.asarray(x, dtype)


def exporter(dtype: Any, weak: bool) -> Callable[[Any], Any]:
    """A function that gives the JAX array over some memory, at a tenth of `device_put`'s cost."""
    if is_key(dtype):
        words = exporter(np.dtype(np.uint32), False)
        return lambda array: PRNGKeyArray(dtype._impl, words(array))
    devices = jax.local_devices()[:1]
    sharding = jax.sharding.SingleDeviceSharding(devices[0])

    @functools.lru_cache(8)
    def aval(shape: tuple[int, ...]) -> Any:
        return jax.core.ShapedArray(shape, dtype, weak_type=weak)

    def export(array: Any) -> Any:
        host = np.asarray(array)
        return xla_client.batched_device_put(
            aval(host.shape), sharding, [host], devices, False, enable_x64=True
        )

    return export
