"""Keras 3 on Steppe, through its JAX backend."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from steppe.jax._jit import Compiled, JitStats, jit

__all__ = ["accelerate", "stats"]

M = TypeVar("M")


class _StepMaker:
    """Keras's own method for compiling a step of one model, with our `jit` in place of JAX's."""

    def __init__(self, model: Any, strict: bool) -> None:
        self._model, self._strict = model, strict
        self.steps: dict[str, Compiled[..., Any]] = {}

    def __call__(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._model.run_eagerly or not self._model.jit_compile:
            raise ValueError(
                "[steppe.jax.keras.accelerate] the model must be one that Keras would compile, but "
                "it has run_eagerly=True or jit_compile=False"
            )

        def our_jit(function: Callable[..., Any], **options: Any) -> Any:
            compiled = jit(function, strict=self._strict, **options)
            name, own = getattr(step, "__name__", "step"), function.__name__.lstrip("_")
            self.steps[name if function is step else f"{name}.{own}"] = compiled
            return compiled

        # A copy with globals of its own leaves other models as they are.
        theirs = type(self._model)._make_function
        names = {**theirs.__globals__, "jit": our_jit}
        ours = FunctionType(theirs.__code__, names, None, theirs.__defaults__, theirs.__closure__)
        return ours(self._model, step, *args, **kwargs)


def accelerate(model: M, *, strict: bool = False) -> M:
    """Makes `fit`, `evaluate`, `predict` and their `_on_batch` forms run on Steppe.

    It changes the model and returns it, before or after `compile`. `strict` is that of `jit`.
    """
    head = "[steppe.jax.keras.accelerate]"
    keras = sys.modules.get("keras")
    if keras is None or not isinstance(model, keras.Model):
        raise TypeError(f"{head} expected a keras.Model, not {type(model).__name__}")
    if (backend := keras.config.backend()) != "jax":
        raise ValueError(
            f"{head} Keras must use its JAX backend, not {backend}; set KERAS_BACKEND=jax before "
            "importing it"
        )
    method = getattr(type(model), "_make_function", None)
    if not isinstance(method, FunctionType) or "jit" not in method.__code__.co_names:
        raise ValueError(f"{head} Keras {keras.__version__} is not supported; install 3.16")
    if keras.config.is_nnx_enabled():
        raise ValueError(f"{head} Keras's NNX mode is not supported; unset KERAS_NNX_ENABLED")
    vars(model)["_make_function"] = _StepMaker(model, strict)
    model.train_function = model.test_function = model.predict_function = None
    return model


def stats(model: object) -> dict[str, JitStats]:
    """Those of the steps that an accelerated model has run so far, such as `"train_step"`."""
    maker = getattr(model, "_make_function", None)
    if not isinstance(maker, _StepMaker):
        raise ValueError("[steppe.jax.keras.stats] the model has not been through accelerate")
    return {name: step.stats for name, step in maker.steps.items() if step.stats.calls}
