"""PyTorch's form for the engine's optimizers: groups as dicts, nested state, trees of arguments.

All that changes during training lives in the engine's variables, where `jit` sees it.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from steppe import _core
from steppe._arguments import Split, is_array
from steppe._core import Array, Variable
from steppe.nn._module import Parameters, as_module, as_state

if TYPE_CHECKING:
    from steppe._core import ArrayLike

Params: TypeAlias = (
    Iterable[Variable]
    | Iterable[tuple[str, Variable]]
    | Iterable[Mapping[str, Any]]
    | Mapping[str, Variable]
)

# Keys of PyTorch's saved groups that do not affect the result.
_IGNORED_KEYS = {
    "params",
    "param_names",
    "initial_lr",
    "foreach",
    "fused",
    "capturable",
    "differentiable",
}


def _betas(value: Any) -> dict[str, Any]:
    if not isinstance(value, Sequence) or len(value) != 2:
        raise ValueError(f"[optim] betas must be a pair: {value!r}")
    return {"beta1": value[0], "beta2": value[1]}


def _engine_options(options: Mapping[str, Any]) -> dict[str, float]:
    flat = dict(options)
    if "betas" in flat:
        flat.update(_betas(flat.pop("betas")))
    for name, value in flat.items():
        if not hasattr(value, "__float__"):
            raise TypeError(f"[optim] '{name}' must be a number, not {type(value).__name__}")
    return {name: float(value) for name, value in flat.items()}


def _named(params: Any, operation: str) -> list[tuple[str | None, Variable]]:
    """The variables of one group, each with its name if that is known."""
    if isinstance(params, Parameters):
        return list(params.named)
    if isinstance(params, set | frozenset) or as_module(params) is not None:
        raise TypeError(
            f"[{operation}] parameters must come in a fixed order, as from module.parameters(), "
            f"not as a {type(params).__name__}"
        )
    if isinstance(params, Array):
        params = [params]
    items = params.items() if isinstance(params, Mapping) else params
    named = [item if isinstance(item, tuple) and len(item) == 2 else (None, item) for item in items]
    for name, variable in named:
        if not isinstance(variable, Variable) or not isinstance(name, str | None):
            raise TypeError(
                f"[{operation}] a parameter must be a Variable, such as nn.Parameter(x), not "
                f"{type(variable if isinstance(name, str | None) else (name, variable)).__name__}"
            )
    return named


class ParamGroup(MutableMapping[str, Any]):
    """A group's hyperparameters, which may be set, and under "params" its parameters."""

    def __init__(
        self, engine: _core.GroupEngine, params: Iterable[Variable], keys: Iterable[str]
    ) -> None:
        self._engine = engine
        self._params = tuple(params)
        self._keys = (*keys, "params")

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        if key == "params":
            return self._params
        if key == "betas":
            return self._engine.get("beta1"), self._engine.get("beta2")
        return self._engine.get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("[optim] a group keeps its parameters; use add_param_group")
        if key == "betas" and key in self._keys:
            before = self._engine.get("beta1")
            try:
                for name, beta in _betas(value).items():
                    self._engine.set(name, beta)
            except (TypeError, ValueError):
                self._engine.set("beta1", before)
                raise
        else:
            self._engine.set(key, value)

    def __delitem__(self, key: str) -> None:
        raise TypeError(f"[optim] a group keeps all its keys: '{key}'")

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr({**self, "params": f"{len(self._params)} variables"})


_UNREACHED = (
    "[minimize] the loss depends on none of the optimizer's trainable parameters, so the step "
    "changes nothing; compute it inside the function, from those parameters: gradients do not "
    "reach back to a loss computed before the call, nor through float() or stop_gradient"
)


class Optimizer:
    """What `SGD`, `Adam` and the others have in common.

    A parameter that is listed twice is updated once. One that is frozen, or that the loss does not
    depend on, is skipped, state and all. For one of a half type, the state and a master copy are
    kept in float32.
    """

    def __init__(
        self,
        algorithm: str,
        params: Params,
        defaults: Mapping[str, Any],
        clip_norm: float | None = None,
        clip_value: float | None = None,
        loss_scale: float | None = None,
    ) -> None:
        self._start(algorithm, defaults)
        self.clip_norm = clip_norm
        self.clip_value = clip_value
        self.loss_scale = loss_scale
        given: Any = params
        if isinstance(given, Iterator) and not isinstance(given, Parameters):
            given = list(given)
        grouped = isinstance(given, list | tuple) and any(isinstance(g, Mapping) for g in given)
        for group in given if grouped else [{"params": given}]:
            self.add_param_group(group)
        if not self._parameters():
            raise ValueError(
                f"[{type(self).__name__}] there are no parameters; an iterator such as "
                "module.parameters() can be used only once"
            )

    def _start(self, algorithm: str, defaults: Mapping[str, Any]) -> None:
        self._algorithm = algorithm
        self._defaults = dict(defaults)
        self._engine = _core.OptimizerEngine(algorithm, _engine_options(defaults))
        self._counts_rows = False  # Whether it is data parallel, and so weighs each rank's batch.
        self._groups: list[ParamGroup] = []
        self._names: list[tuple[str, Variable]] = []

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds the parameters under "params". Other keys replace the optimizer's own options."""
        operation = type(self).__name__
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(f"[{operation}] each group must be a dict with the key 'params'")
        options = dict(param_group)
        named = _named(options.pop("params"), operation)
        variables = list({id(variable): variable for _, variable in named}.values())
        engine = self._engine.add_param_group(variables, _engine_options(options))
        self._groups.append(ParamGroup(engine, variables, self._defaults))
        self._names += [(name, variable) for name, variable in named if name is not None]

    @property
    def param_groups(self) -> tuple[ParamGroup, ...]:
        """The groups. `param_groups[0]["momentum"] = 0.9` takes effect with the next step."""
        return tuple(self._groups)

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's, and costs no compile."""
        lr: float = self._groups[0]["lr"]
        return lr

    @lr.setter
    def lr(self, lr: ArrayLike) -> None:
        self._engine.set_lr(lr)

    @property
    def clip_norm(self) -> Any:
        """If not None, each step first scales all gradients to at most this joint norm."""
        return _none_if_infinite(self._engine.clip_norm)

    @clip_norm.setter
    def clip_norm(self, limit: ArrayLike | None) -> None:
        self._engine.clip_norm = math.inf if limit is None else limit

    @property
    def clip_value(self) -> Any:
        """If not None, each step, before `clip_norm`, holds every gradient within this of 0."""
        return _none_if_infinite(self._engine.clip_value)

    @clip_value.setter
    def clip_value(self, limit: ArrayLike | None) -> None:
        self._engine.clip_value = math.inf if limit is None else limit

    @property
    def loss_scale(self) -> Any:
        """If not None, what the loss is multiplied by, so that float16 gradients do not vanish.

        A step whose gradients are not all finite is then skipped, and halves it.
        """
        scale = self._engine.loss_scale
        return None if isinstance(scale, float) and scale == 0 else scale

    @loss_scale.setter
    def loss_scale(self, scale: ArrayLike | None) -> None:
        self._engine.loss_scale = 0.0 if scale is None else scale

    @property
    def loss_scale_interval(self) -> Any:
        """The good steps in a row that double `loss_scale`: 2,000 unless set."""
        return self._engine.loss_scale_interval

    @loss_scale_interval.setter
    def loss_scale_interval(self, steps: ArrayLike) -> None:
        self._engine.loss_scale_interval = steps

    @property
    def skipped_steps(self) -> Any:
        """How many steps loss scaling has skipped."""
        return self._engine.skipped_steps

    def minimize(
        self, loss_fn: Callable[..., Any], /, *args: Any, has_aux: bool = False, **kwargs: Any
    ) -> Any:
        """Takes one step down the gradient of `loss_fn(*args, **kwargs)`, and returns that loss.

        With `has_aux`, `loss_fn` returns `(loss, aux)`, where `aux` is any tree, and so does this.
        """
        return self._differentiate("minimize", loss_fn, args, kwargs, has_aux)

    def accumulate(
        self, loss_fn: Callable[..., Any], /, *args: Any, has_aux: bool = False, **kwargs: Any
    ) -> Any:
        """Like `minimize`, but keeps the gradient for the next step rather than take one.

        That step uses the mean of its own gradient and all those kept.
        """
        return self._differentiate("accumulate", loss_fn, args, kwargs, has_aux)

    def _differentiate(
        self, name: str, loss_fn: Callable[..., Any], args: Any, kwargs: Any, has_aux: bool
    ) -> Any:
        if not callable(loss_fn):
            raise TypeError(
                f"[{name}] it takes the loss as a function, not {type(loss_fn).__name__}"
            )
        args, kwargs = _core._borrow_arrays((args, kwargs), name)
        extras: list[Split] = []

        def outputs() -> list[Any]:
            result = loss_fn(*args, **kwargs)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            if has_aux and not is_pair:
                raise TypeError(
                    f"[{name}] has_aux needs a result (loss, aux), not {type(result).__name__}"
                )
            loss, aux = result if has_aux else (result, None)
            if not isinstance(loss, Array):
                remedy = "; for (loss, aux), pass has_aux=True" if isinstance(loss, tuple) else ""
                raise TypeError(
                    f"[{name}] the loss must be an array, not {type(loss).__name__}{remedy}"
                )
            if not _core._is_tracked(loss) and any(p.requires_grad for p in self._parameters()):
                warnings.warn(_UNREACHED, RuntimeWarning, stacklevel=4)
            extras.append(Split(aux, is_array))
            return [loss, *extras[0].arrays]

        given = _core._flatten((args, kwargs))[0] if self._counts_rows else []
        batch = [leaf for leaf in given if type(leaf) is Array]
        loss, *arrays = getattr(self._engine, name)(outputs, batch)
        return (loss, extras[0].join(arrays)) if has_aux else loss

    def update(self, grads: Iterable[ArrayLike | None] | Mapping[Any, ArrayLike | None]) -> None:
        """Takes one step with the given gradients. A parameter with None, or no entry, is skipped.

        `grads` has one for each parameter, in order, or is what `grad` gives for a module.
        """
        if isinstance(grads, Mapping):
            by_id = self._match(grads)
            grads = [by_id.get(id(parameter)) for parameter in self._parameters()]
        elif _core._is_array_leaf(grads) or not isinstance(grads, Iterable):
            raise TypeError(f"[update] it takes a list or dict, not {type(grads).__name__}")
        self._engine.update(grads)

    def _parameters(self) -> list[Variable]:
        return [parameter for group in self._groups for parameter in group._params]

    def _match(self, grads: Mapping[Any, Any]) -> dict[int, Any]:
        """The gradients by the `id` of their variables."""
        parameters = self._parameters()
        variables = getattr(grads, "variables", None)
        if variables is not None and all(key in variables for key in grads):
            by_id = {id(variables[key]): gradient for key, gradient in grads.items()}
            if by_id and not any(id(parameter) in by_id for parameter in parameters):
                raise ValueError(
                    "[update] none of these gradients is of this optimizer's parameters"
                )
            return by_id

        candidates: dict[str, set[int]] = {}
        for name, variable in self._names:
            candidates.setdefault(name, set()).add(id(variable))
        if all(len(candidates.get(key, ())) == 1 for key in grads):
            by_id = {min(candidates[key]): gradient for key, gradient in grads.items()}
            if len(by_id) == len(grads):
                return by_id

        # Order is never trusted, since a dict that was sorted would pair up wrongly in silence.
        by_shape = {tuple(getattr(gradient, "shape", ())): gradient for gradient in grads.values()}
        shapes = [parameter.shape for parameter in parameters]
        if not self._names and len(grads) == len(by_shape) and sorted(by_shape) == sorted(shapes):
            return {id(parameter): by_shape[parameter.shape] for parameter in parameters}
        unknown = [key for key in grads if len(candidates.get(key, ())) != 1] or list(grads)
        raise ValueError(
            f"[update] a key must name one parameter: {unknown[0]!r}; make the optimizer from "
            "named_parameters(), or pass a list in the parameters' order"
        )

    def state_dict(self) -> dict[str, Any]:
        """Hyperparameters and state in PyTorch's layout, with "version" and "overall" added."""
        version, saved, overall = self._engine.save()
        states: list[dict[str, Array]] = []
        groups = []
        for group, (_, parameters) in zip(self._groups, saved, strict=True):
            groups.append(
                {**group, "params": list(range(len(states), len(states) + len(parameters)))}
            )
            states += parameters
        state = {position: entry for position, entry in enumerate(states) if entry}
        return {"version": version, "state": state, "param_groups": groups, "overall": overall}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carries on from a state of Steppe's or PyTorch's. Raises before changing anything."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"[load_state_dict] it takes a dict, not {type(state_dict).__name__}")
        try:
            state = {int(position): entry for position, entry in state_dict["state"].items()}
            groups = [
                (
                    _engine_options({k: v for k, v in group.items() if k not in _IGNORED_KEYS}),
                    [_saved_arrays(state.pop(position, {})) for position in group["params"]],
                )
                for group in state_dict["param_groups"]
            ]
        except KeyError as error:
            raise ValueError(f"[load_state_dict] an optimizer's state must have {error}") from None
        if state:
            raise ValueError(f"[load_state_dict] no group has the parameters {sorted(state)}")
        self._engine.load(state_dict.get("version", 1), groups, state_dict.get("overall", {}))

    def __getstate__(self) -> dict[str, Any]:
        groups = [group["params"] for group in self._groups]
        return {
            "algorithm": self._algorithm,
            "defaults": self._defaults,
            "groups": groups,
            "names": self._names,
            "state": self.state_dict(),
        }

    def __setstate__(self, saved: Mapping[str, Any]) -> None:
        self._start(saved["algorithm"], saved["defaults"])
        for params in saved["groups"]:
            self.add_param_group({"params": params})
        self._names = list(saved["names"])
        self.load_state_dict(saved["state"])

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "lr" and name in vars(self).get("_defaults", ()):
            raise AttributeError(f"[optim] each group has its own; set param_groups[i]['{name}']")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._groups))})"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            remedy = "; a step is minimize(loss_fn, *args)" if name in ("step", "zero_grad") else ""
            raise AttributeError(
                f"'{type(self).__name__}' object has no attribute '{name}'{remedy}"
            )


def _none_if_infinite(limit: Any) -> Any:
    return None if isinstance(limit, float) and math.isinf(limit) else limit


def _saved_arrays(state: Mapping[str, Any]) -> dict[str, Array]:
    return {
        name: _core.asarray(as_state(value)) for name, value in state.items() if value is not None
    }
