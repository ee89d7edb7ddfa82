"""Runs JAX, Flax and Keras code on Steppe, with one compile for all shapes."""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "[steppe.jax] JAX is not installed; run pip install 'steppe[jax]'", name="jax"
    ) from error

from steppe._frontend import FallbackError, Finding
from steppe.jax import keras
from steppe.jax._jit import Compiled, JitStats, jit

__all__ = ["Compiled", "FallbackError", "Finding", "JitStats", "jit", "keras"]
