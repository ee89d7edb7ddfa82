"""Where a call runs, and how arrays cross between JAX and the engine there."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import config
from jax._src.array import ArrayImpl
from jax._src.lib import xla_client
from jax._src.random.prng import PRNGKeyArray

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.jax._program import is_key
from steppe.jax._sizes import is_symbolic

LARGE = 1 << 16
"""An array of fewer elements stays in cache, and costs next to nothing to copy or pack."""

_WORD = np.dtype(np.uint32)
_SOURCE = "_steppe_source"


def source_of(x: Any) -> Any:
    """The array whose memory a large result shares, or None."""
    reference = getattr(x, _SOURCE, None)
    return None if reference is None or x.is_deleted() else reference()


@functools.lru_cache(4096)
def _aval(shape: tuple[int, ...], dtype: Any, is_weak: bool) -> Any:
    return jax.core.ShapedArray(shape, dtype, weak_type=is_weak)


class Device:
    """One of JAX's devices, reached through DLPack.

    Both libraries give the other their stream, so neither reads an array before it is written.
    """

    def __init__(self, theirs: Any, name: str, commits: bool) -> None:
        """`name` is Steppe's. Results are committed to the device if an argument is."""
        self.name = name
        self._theirs, self._commits = theirs, commits
        self._sharding = jax.sharding.SingleDeviceSharding(theirs)

    def to_engine(self, x: Any, dtype: Any) -> Any:
        """What the engine can borrow for an argument, in the type that JAX gives it."""
        if type(x) is PRNGKeyArray:
            x, dtype = x._base_array, _WORD
        return x if self._lends(x, dtype) else np.asarray(x, dtype)

    def to_jax(self, array: Any, dtype: Any, is_weak: bool = False) -> Any:
        """The JAX array for a result, or for NumPy memory that will not change."""
        if is_key(dtype):
            return PRNGKeyArray(dtype._impl, self.to_jax(array, _WORD))
        return self._wrap(_aval(array.shape, dtype, is_weak), array)

    def wrapper(self, aval: Any) -> Callable[[Any], Any]:
        """`to_jax` for one result of a plan. A small step spends a tenth of its time here."""
        if is_key(aval.dtype) or any(map(is_symbolic, aval.shape)):
            return lambda array: self.to_jax(array, aval.dtype, aval.weak_type)
        return functools.partial(self._wrap, _aval(aval.shape, aval.dtype, aval.weak_type))

    def hand_back(self, x: Any, aval: Any) -> Any:
        """An argument as a result. Donating or deleting either must leave the other."""
        if is_key(aval.dtype):
            return PRNGKeyArray(x.dtype._impl, self.hand_back(x._base_array, x._base_array.aval))
        return self.to_jax(self._lasting(x, aval.dtype), aval.dtype, aval.weak_type)

    def _lends(self, x: Any, dtype: Any) -> bool:
        return type(x) is ArrayImpl and x.dtype == dtype and x.devices() == {self._theirs}

    def _lasting(self, x: Any, dtype: Any) -> Any:
        return x if self._lends(x, dtype) else np.array(x, dtype)

    def _wrap(self, aval: Any, array: Any) -> Any:
        if isinstance(array, Array):
            # Flattening makes it row-major, which is the layout that JAX's programs expect.
            array = jax.dlpack.from_dlpack(array.reshape(-1).reshape(aval.shape))
        # XLA ends the process if GPU memory that it does not own is donated, so it gets a copy.
        # With the wait, our memory is let go of here, and not on one of XLA's threads.
        own = jax.device_put(array, self._theirs, may_alias=False).block_until_ready()
        return ArrayImpl(aval, self._sharding, [own], self._commits, _skip_checks=True)


class Host(Device):
    """A CPU. The buffer protocol costs a tenth of DLPack, and JAX never writes to what it lends."""

    def to_engine(self, x: Any, dtype: Any) -> Any:
        return np.asarray(x._base_array) if type(x) is PRNGKeyArray else np.asarray(x, dtype)

    def _lasting(self, x: Any, dtype: Any) -> Any:
        if type(x) is not ArrayImpl or x.size < LARGE:
            return np.array(x, dtype)
        # A view of a view, call after call, would keep them all alive.
        source = source_of(x)
        return np.asarray(x, dtype) if source is None else source

    def _wrap(self, aval: Any, array: Any) -> Any:
        host = np.asarray(array)
        result = xla_client.batched_device_put(
            aval, self._sharding, [host], [self._theirs], self._commits, enable_x64=True
        )
        if host.size >= LARGE:
            # The source lives for just as long as JAX uses its memory.
            setattr(result, _SOURCE, weakref.ref(array))
            if host is not array:
                weakref.finalize(host, id, array)
        return result


def device_for(leaves: Sequence[Any]) -> Device:
    """As in JAX: the device that arguments are committed to, or else the default one."""
    shardings = {x.sharding for x in leaves if getattr(x, "_committed", False)}
    devices = {device for sharding in shardings for device in sharding.device_set}
    if len(devices) > 1:
        raise Unsupported("an array is sharded, or the arrays are on different devices")
    return _device(devices.pop(), True) if devices else _device(config.default_device.value, False)


@functools.cache
def _device(theirs: Any, commits: bool) -> Device:
    """`theirs` may also be the name of a platform, or None for JAX's first."""
    if theirs is None or isinstance(theirs, str):
        theirs = jax.local_devices(backend=theirs)[0]
    if theirs.platform == "cpu":
        return Host(theirs, "cpu", commits)
    _check_gpu(theirs)
    return Device(theirs, "cuda", commits)


def _check_gpu(theirs: Any) -> None:
    if "cuda" not in theirs.client.platform_version:
        raise Unsupported(f"{theirs} is neither a CPU nor a CUDA GPU")
    try:
        _, ours = sp.zeros(2, device="cuda").__dlpack_device__()
    except sp.DeviceError as error:
        raise Unsupported(f"Steppe cannot use {theirs}: {error}") from None
    if theirs.local_hardware_id != ours:
        raise Unsupported(f"the arrays are on {theirs}, and Steppe uses GPU {ours}")
