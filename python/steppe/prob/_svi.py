"""Variational inference, and a model's density. The engine does all but `jit` and the optimizer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from steppe import _core
from steppe._arguments import check_functions
from steppe._core import Array, Variable
from steppe._jit import JitStats, jit
from steppe.optim import Optimizer
from steppe.prob._handlers import Model

if TYPE_CHECKING:
    from steppe._core import ArrayLike

Call = tuple[tuple[Any, ...], dict[str, Any]]


def _bound(function: Model, call: Call) -> Callable[[], Any]:
    return functools.partial(function, *call[0], **call[1])


def log_density(
    model: Model, values: Mapping[str, ArrayLike], /, *args: Any, **kwargs: Any
) -> Array:
    """The log density of `values` and the observations, with enumerated sites summed out.

    `values` has each other latent site, and may have parameters. The model is traced on each call,
    so put this inside `jit` to call it often.
    """
    check_functions("log_density", model=model)
    call = _core._borrow_arrays((args, kwargs), "log_density")
    return _core._log_density(_bound(model, call), values)


def viterbi(
    model: Model, values: Mapping[str, ArrayLike], /, *args: Any, **kwargs: Any
) -> dict[str, Array]:
    """The most probable values of all the enumerated sites together. Otherwise as `log_density`."""
    check_functions("viterbi", model=model)
    call = _core._borrow_arrays((args, kwargs), "viterbi")
    return _core._decode(_bound(model, call), values, False)


def sample_enumerated(
    model: Model, values: Mapping[str, ArrayLike], /, *args: Any, **kwargs: Any
) -> dict[str, Array]:
    """A draw from the joint posterior of the enumerated sites. Otherwise as `log_density`."""
    check_functions("sample_enumerated", model=model)
    call = _core._borrow_arrays((args, kwargs), "sample_enumerated")
    return _core._decode(_bound(model, call), values, True)


class _FirstCall:
    """Slots, because `jit` compares the dicts of Steppe's objects on every call."""

    __slots__ = ("call",)

    def __init__(self) -> None:
        self.call: Call | None = None


class _AutoGuide:
    _kind: str

    def __init__(
        self, model: Model, *, init: Mapping[str, ArrayLike] | None = None, init_scale: float = 0.1
    ) -> None:
        check_functions(self._kind, model=model)
        self.model = model
        self._engine = _core._guide(self._kind, init, init_scale)
        self._first = _FirstCall()

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """A draw of the model's continuous latent sites."""
        call = _core._borrow_arrays((args, kwargs), self._kind)
        values: dict[str, Array] = self._engine.draw(_bound(self.model, call))
        if self._first.call is None and not any(map(_core._is_traced, _core._flatten(call)[0])):
            self._first.call = call
        return values

    def median(self, /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """The sites' values at the guide's centre. The arguments default to the first call's."""
        call = _core._borrow_arrays((args, kwargs), "median")
        if not args and not kwargs:
            call = self._first.call or call
        values: dict[str, Array] = self._engine.median(_bound(self.model, call))
        return values


class AutoDelta(_AutoGuide):
    """A guide that is a single point, which SVI takes to the posterior's mode.

    A site starts at its value in `init`, or else at the median of a few draws from its prior.
    """

    _kind = "AutoDelta"

    def __init__(self, model: Model, *, init: Mapping[str, ArrayLike] | None = None) -> None:
        super().__init__(model, init=init)


class AutoNormal(_AutoGuide):
    """A guide of independent normals in unconstrained space, which start as `AutoDelta` does."""

    _kind = "AutoNormal"


class AutoMultivariateNormal(_AutoGuide):
    """A guide that is one normal, with a full covariance, over all sites in unconstrained space."""

    _kind = "AutoMultivariateNormal"


@dataclass(frozen=True)
class ELBO:
    """Minus the evidence lower bound, averaged over `num_particles` draws from the guide.

    The model's enumerated sites are summed out. A site of the guide that has no reparameterised
    draw gets its gradient from the score function.
    """

    num_particles: int = 1

    def __post_init__(self) -> None:
        count = self.num_particles
        if not isinstance(count, int) or isinstance(count, bool):
            raise TypeError(f"[ELBO] num_particles must be an int, not {type(count).__name__}")


class SVI:
    """Stochastic variational inference. `optimizer` makes one from a dict of the parameters.

    Those are every `param` of the model and the guide, and every other trainable variable that they
    read, as in a module. They are found on the first call.
    """

    def __init__(
        self,
        model: Model,
        guide: Model,
        optimizer: Callable[[dict[str, Variable]], Optimizer],
        loss: ELBO | None = None,
    ) -> None:
        check_functions("SVI", model=model, guide=guide)
        if not callable(optimizer):
            raise TypeError(
                "[SVI] optimizer must be a function of the parameters, such as lambda params: "
                f"optim.Adam(params), not {type(optimizer).__name__}"
            )
        if not isinstance(loss, ELBO | None):
            raise TypeError(f"[SVI] loss must be an ELBO, not {type(loss).__name__}")
        self._model, self._guide, self._make_optimizer = model, guide, optimizer
        particles = max(min((loss or ELBO()).num_particles, 2**31 - 1), -(2**31))
        self._objective = objective = _core.ObjectiveEngine(particles)
        optimizers: list[Optimizer] = []
        self._optimizers = optimizers
        self._saved_optimizer: Mapping[str, Any] | None = None

        def evaluate(*args: Any, **kwargs: Any) -> Array:
            return objective.loss(_bound(model, (args, kwargs)), _bound(guide, (args, kwargs)))

        def step(*args: Any, **kwargs: Any) -> Array:
            result: Array = optimizers[0].minimize(lambda: evaluate(*args, **kwargs))
            return result

        self._evaluate, self._step = jit(evaluate), jit(step)

    def step(self, /, *args: Any, **kwargs: Any) -> Array:
        """Updates the parameters, and returns the loss from before.

        The arguments are passed on as under `jit`. A step that raises changes nothing, and one
        whose loss is not finite raises.
        """
        return self._call(self._step, args, kwargs)

    def evaluate_loss(self, /, *args: Any, **kwargs: Any) -> Array:
        """The loss, with no update."""
        return self._call(self._evaluate, args, kwargs)

    def _call(self, function: Callable[..., Array], args: Any, kwargs: Any) -> Array:
        def find() -> None:
            call = _core._borrow_arrays((args, kwargs), "SVI")
            self._objective.find_parameters(_bound(self._model, call), _bound(self._guide, call))

        def attempt() -> Array:
            if function is self._step:
                self._objective.hand_over(self._add_to_optimizer)
            return function(*args, **kwargs)

        return cast(Array, self._objective.run(find, attempt))

    def _add_to_optimizer(self, variables: dict[str, Variable]) -> None:
        if self._optimizers:
            self._optimizers[0].add_param_group({"params": variables})
            return
        made = self._make_optimizer(variables)
        if not isinstance(made, Optimizer):
            raise TypeError(f"[SVI] optimizer must return an Optimizer, not {type(made).__name__}")
        if self._saved_optimizer is not None:
            made.load_state_dict(self._saved_optimizer)
        self._optimizers.append(made)

    def _variables_and_optimizer(self) -> tuple[dict[str, Variable], Optimizer]:
        """What `TrainingState` keeps."""
        if not self._objective.knows_parameters():
            raise ValueError(
                "[TrainingState] an SVI finds its parameters on its first call; call evaluate_loss "
                "before saving or loading it"
            )
        self._objective.hand_over(self._add_to_optimizer)
        return dict(self._objective.variables()), self._optimizers[0]

    @property
    def params(self) -> dict[str, Array]:
        """The parameters in their constrained form. Empty before the first call."""
        values: dict[str, Array] = self._objective.values(True)
        return values

    @property
    def optimizer(self) -> Optimizer | None:
        """None before the first step."""
        return self._optimizers[0] if self._optimizers else None

    @property
    def stats(self) -> JitStats:
        """The calls and compiles of `step`."""
        return self._step.stats

    def state_dict(self) -> dict[str, Any]:
        """The unconstrained parameters under "params", and the optimizer's state."""
        saved = self._optimizers[0].state_dict() if self._optimizers else self._saved_optimizer
        return {"version": 1, "params": self._objective.values(False), "optimizer": saved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carries on from a state. Before the first call it is kept, and checked on that call."""
        if not isinstance(state_dict, Mapping) or "params" not in state_dict:
            raise TypeError("[load_state_dict] it takes a dict with 'params', as state_dict gives")
        if state_dict.get("version", 1) != 1:
            raise ValueError(
                f"[load_state_dict] an SVI state of version {state_dict['version']} is not known"
            )
        saved = state_dict.get("optimizer")
        self._objective.load(state_dict["params"], True)
        if not self._optimizers:
            self._saved_optimizer = saved
        elif saved is not None:
            self._optimizers[0].load_state_dict(saved)
        self._objective.load(state_dict["params"], False)
