"""Pyro's losses, compiled. They stand in for `JitTrace_ELBO` and `JitTraceEnum_ELBO`."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyro
import pyro.infer
import torch
from pyro import poutine
from pyro.infer import traceenum_elbo
from pyro.infer.autoguide import AutoGuide
from pyro.ops import einsum
from pyro.ops.einsum import torch_log
from pyro.ops.rings import LogRing
from pyro.poutine.trace_messenger import TraceMessenger

from steppe.torch import _log_einsum
from steppe.torch._compiled import Compiled
from steppe.torch._report import JitStats
from steppe.torch._sizes import Ratio, Symbol
from steppe.torch._tracer import running

__all__ = ["TraceEnum_ELBO", "Trace_ELBO"]

# What a symbolic size is taken to be, where it decides speed only.
_NOMINAL_SIZE = 64

_pyros_expression = einsum.contract_expression
_pyros_common_scale = traceenum_elbo._get_common_scale


def _contract_expression(equation: str, *shapes: Any, **options: Any) -> Any:
    """An order of contraction is right for all sizes, so it is chosen without pinning them."""
    nominal = [tuple(_NOMINAL_SIZE if type(n) is Symbol else n for n in shape) for shape in shapes]
    largest: dict[str, int] = {}
    terms = equation.partition("->")[0].split(",")
    for term, shape in zip(terms, nominal):
        largest |= {axis: max(n, largest.get(axis, 0)) for axis, n in zip(term, shape)}
    return _pyros_expression(equation, *(tuple(map(largest.get, t)) for t in terms), **options)


def _common_scale(scales: list[Any]) -> Any:
    """That the scales of a minibatch agree is checked when the plan runs."""
    if all(type(scale) is Ratio for scale in scales):
        one = torch.ones((), dtype=torch.float64)
        for scale in scales[1:]:
            torch._assert(one * scale == one * scales[0], "")
        return scales[0]
    return _pyros_common_scale(scales)


_REPLACEMENTS = (
    (torch_log, "einsum", _log_einsum.einsum),
    (LogRing, "_backend", _log_einsum.__name__),
    (einsum, "contract_expression", _contract_expression),
    (traceenum_elbo, "_get_common_scale", _common_scale),
)


class _WithoutValues(torch.overrides.TorchFunctionMode):
    """Answers the questions about values that Pyro asks as it adds up the sites of two traces.

    It leaves outcomes of probability 0 out of an expectation, if there are any. Here there always
    may be, and they are set to 0 instead, which gives the same sum with a fixed shape.
    """

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.all and len(args) == 1 and not kwargs:
            return False
        if function is torch.Tensor.masked_select:
            return torch.where(args[1], args[0], 0)
        if function is torch.Tensor.item:
            return args[0].detach()
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def _traceable() -> Iterator[None]:
    if running.tracer is None:
        yield
        return
    with contextlib.ExitStack() as undo:
        for module, name, ours in _REPLACEMENTS:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, ours)
        with _WithoutValues():
            yield


class _CompiledLoss(Compiled):
    prepared: tuple[Any, Any] | None = None
    """The model and guide that last ran in Pyro."""
    names: Sequence[str] = ()
    """Of their parameters."""

    def _scratch(self, module: Any) -> tuple[str, ...]:
        return ("_pyro_context", "plates") if isinstance(module, AutoGuide) else ("_pyro_context",)

    def _obstacle(self) -> str | None:
        for handler in poutine.runtime._PYRO_STACK:
            if not (isinstance(handler, TraceMessenger) and handler.param_only):
                return "an effect handler is active around the loss"
        return super()._obstacle()

    def _compiles_parts(self) -> bool:
        # A submodule may have sample statements, which a plan would not tell the handlers of.
        return False


def _estimate(
    elbo: Any, store: Any, model: Any, guide: Any, args: Any, kwargs: Any
) -> tuple[Any, Any, list[str]]:
    """The loss, the surrogate that has its gradient, and the names of the parameters.

    The store is an argument so that its parameters are inputs of the plan.
    """
    with contextlib.ExitStack() as handlers:
        if running.tracer is not None:
            handlers.enter_context(poutine.block())
            handlers.enter_context(pyro.validation_enabled(False))
        parameters = handlers.enter_context(poutine.trace(param_only=True))
        loss = surrogate = 0.0
        for traces in elbo._get_traces(model, guide, args, kwargs):
            with _traceable():
                one, its_surrogate = elbo._particle(*traces)
            loss, surrogate = loss + one, surrogate + its_surrogate
    count = elbo.num_particles
    return loss / count, surrogate / count, list(parameters.trace.nodes)


def _alias(value: Any) -> Any:
    return value.detach() if type(value) is torch.Tensor and not value.requires_grad else value


class _Loss(pyro.infer.ELBO):
    """`strict` raises `FallbackError` in place of running in Pyro. The rest is Pyro's."""

    def __init__(self, *args: Any, strict: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._compiled = _CompiledLoss(_estimate, strict, frozen=False)

    @property
    def stats(self) -> JitStats:
        """As for `steppe.torch.jit`."""
        return self._compiled.stats

    def differentiable_loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Any:
        loss, surrogate = self._losses(model, guide, args, kwargs)
        return loss + (surrogate - surrogate.detach())

    def loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        with torch.no_grad():
            return float(self._losses(model, guide, args, kwargs)[0])

    def loss_and_grads(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        loss, surrogate = self._losses(model, guide, args, kwargs)
        if surrogate.requires_grad:
            surrogate.backward(retain_graph=self.retain_graph)
        return float(loss)

    def _losses(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        store, compiled = pyro.get_param_store(), self._compiled
        if compiled.prepared != (model, guide) or not all(name in store for name in compiled.names):
            self._prepare(model, guide, args, kwargs)
            compiled.prepared = model, guide
        loss, surrogate, compiled.names = compiled(self, store, model, guide, args, kwargs)
        # `SVI` learns which parameters to update from the statements that it sees.
        for name in compiled.names:
            pyro.param(name)
        loss = torch.as_tensor(loss).detach()
        pyro.util.warn_if_nan(loss, "loss")
        return loss, torch.as_tensor(surrogate)

    def _prepare(self, model: Any, guide: Any, args: Any, kwargs: Any) -> None:
        """Runs both once in Pyro, since a trace can neither make parameters nor validate."""
        # An automatic guide keeps these arguments, and a tensor of the state has a fixed shape.
        args, kwargs = [*map(_alias, args)], {name: _alias(x) for name, x in kwargs.items()}
        with poutine.block(), torch.enable_grad():
            if self.max_plate_nesting == math.inf:
                self._guess_max_plate_nesting(model, guide, args, kwargs)
            if pyro.infer.is_validation_enabled():
                self._particle(*next(iter(self._get_traces(model, guide, args, kwargs))))
            else:
                guide_trace = poutine.trace(guide).get_trace(*args, **kwargs)
                poutine.replay(model, guide_trace)(*args, **kwargs)

    _particle: Callable[[Any, Any], tuple[Any, Any]]


class Trace_ELBO(_Loss, pyro.infer.Trace_ELBO):
    """`pyro.infer.Trace_ELBO`, compiled."""

    def _particle(self, model_trace: Any, guide_trace: Any) -> tuple[Any, Any]:
        loss, surrogate = self._differentiable_loss_particle(model_trace, guide_trace)
        return loss, surrogate


class TraceEnum_ELBO(_Loss, pyro.infer.TraceEnum_ELBO):
    """`pyro.infer.TraceEnum_ELBO`, compiled."""

    def _particle(self, model_trace: Any, guide_trace: Any) -> tuple[Any, Any]:
        loss = -traceenum_elbo._compute_dice_elbo(model_trace, guide_trace)
        return loss, loss
