"""What a traced function does besides computing. A plan would not repeat it, so it is undone."""

import contextlib
import functools
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from steppe._frontend import Unsupported
from steppe.torch._report import Declined
from steppe.torch._state import State
from steppe.torch._tracer import Tracer, running


class Unwatched(Declined):
    """The function reads an attribute of a module that its code did not seem to name."""


def _generator_states(state: State) -> list[tuple[Callable[[Any], object], Any]]:
    """For each generator of random numbers, how to set its state, and that state."""
    found: list[tuple[Callable[[Any], object], Any]] = []
    for source in (random, np.random, *state.generators):
        if isinstance(source, np.random.Generator):
            bits = source.bit_generator
            found.append((functools.partial(setattr, bits, "state"), bits.state))
        elif hasattr(source, "getstate"):
            found.append((source.setstate, source.getstate()))
        else:
            found.append((source.set_state, source.get_state()))
    as_tensor = functools.partial(torch.frombuffer, dtype=torch.uint8)
    ours = bytearray(torch.get_rng_state().numpy())
    return [*found, (lambda old: torch.set_rng_state(as_tensor(old)), ours)]


@contextlib.contextmanager
def guarding_unnamed(state: State, tracer: Tracer) -> Iterator[None]:
    """Stops the trace before it reads an attribute that the state leaves out."""

    def get(module: Any, name: str) -> Any:
        if name in state.unnamed.get(id(module), ()) and running.tracer is tracer:
            tracer.refuse(f"the attribute {name!r} is not watched", Unwatched)
        return object.__getattribute__(module, name)

    if state.unnamed:
        torch.nn.Module.__getattribute__ = get
    try:
        yield
    finally:
        if state.unnamed:
            del torch.nn.Module.__getattribute__


class Effects:
    """Made just before the function runs."""

    def __init__(self, state: State) -> None:
        self._state, self._generators = state, _generator_states(state)
        self._caches = [(cache, cache.cache_info()) for cache in state.caches]

    def spare_caches(self) -> None:
        """Before each operation. A stand-in leaves a cache only with all else that is in it."""
        for cache, before in self._caches:
            if before.currsize and cache.cache_info().misses != before.misses:
                raise Declined("the function adds to a functools cache that is in use")

    def undo(self, is_random: bool) -> Unsupported | None:
        """Gives the reason to fall back, if there is one."""
        changed = self._state.restore()
        filled = [c for c, old in self._caches if not old.currsize and c.cache_info().currsize]
        for cache in filled:
            cache.cache_clear()
        pairs = zip(self._generators, _generator_states(self._state))
        drew = [old for old, new in pairs if pickle.dumps(old[1]) != pickle.dumps(new[1])]
        for set_state, old in drew:
            set_state(old)
        if changed is not None:
            return Unsupported(f"the function changes {changed}, which a plan would not do")
        if drew:
            return Unsupported("the function seeds a generator, or draws from Python's or NumPy's")
        if filled and is_random:
            return Declined("the function may keep a random draw in a functools cache")
        return None
