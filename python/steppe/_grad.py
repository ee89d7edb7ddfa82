"""Derivatives over trees, modules and variables."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any, Generic, TypeVar

from steppe import _core, tree
from steppe._arguments import Split, pair, spread, wraps
from steppe._containers import Gradients
from steppe._core import Array, Structure, Variable
from steppe.nn._module import Module

R = TypeVar("R")
T = TypeVar("T")


class _Targets:
    """What a tree asks to be differentiated: its arrays and numbers, variables and modules."""

    def __init__(self, value: object, operation: str) -> None:
        self._leaves, self._structure = _core._flatten(value)
        self.primals: list[object] = []
        self._places: list[int] = []
        self._parameters: dict[int, dict[str, Variable]] = {}
        variables: list[Variable] = []
        for place, leaf in enumerate(self._leaves):
            if isinstance(leaf, Module):
                named = {name: p for name, p in leaf.named_parameters() if p.requires_grad}
                self._parameters[place] = named
                variables += named.values()
                continue
            if not _is_floating(leaf):
                raise TypeError(self._refusal(place, operation))
            if isinstance(leaf, Variable):
                variables.append(leaf)
            else:
                self.primals.append(leaf)
                self._places.append(place)
        self.variables = list({id(variable): variable for variable in variables}.values())

    def _refusal(self, place: int, operation: str) -> str:
        leaf = self._leaves[place]
        kind = f"an array of {leaf.dtype}" if hasattr(leaf, "dtype") else type(leaf).__name__
        path = _core._paths(self._structure)[place]
        return (
            f"[{operation}] only floats, floating arrays, variables and modules can be "
            f"differentiated, not {kind}{path and ' at ' + path}; convert it, or pass it in "
            "another argument"
        )

    def with_primals(self, primals: Sequence[Array]) -> Any:
        leaves = self._leaves.copy()
        for place, primal in zip(self._places, primals, strict=True):
            leaves[place] = primal
        return _core._unflatten(self._structure, leaves)

    def arrange(self, grads: Sequence[T]) -> Any:
        """One gradient for each primal and then each variable, as a tree like the one given."""
        of_primals: Iterator[T] = iter(grads)
        of_variables = dict(zip(map(id, self.variables), grads[len(self.primals) :], strict=True))
        leaves: list[object] = []
        for place, leaf in enumerate(self._leaves):
            if place in self._parameters:
                named = self._parameters[place]
                gradients = Gradients({name: of_variables[id(p)] for name, p in named.items()})
                gradients.variables.update(named)
                leaves.append(gradients)
            else:
                is_variable = isinstance(leaf, Variable)
                leaves.append(of_variables[id(leaf)] if is_variable else next(of_primals))
        return _core._unflatten(self._structure, leaves)


def _is_floating(leaf: Any) -> bool:
    if isinstance(leaf, Array):
        return leaf.dtype.is_floating
    if _core._is_array_leaf(leaf):
        return _is_floating(_core._borrow_arrays(leaf, "grad"))
    return isinstance(leaf, float)


def _positions(argnums: int | Sequence[int], count: int, operation: str) -> list[int]:
    given = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    for position in given:
        if not -count <= position < count:
            raise TypeError(
                f"[{operation}] there is no argument {position}: the call has {count} positional "
                "arguments"
            )
    positions = [position % count for position in given]
    if len(set(positions)) < len(positions):
        raise ValueError(f"[{operation}] an argument is named twice in {argnums}")
    return positions


def value_and_grad(
    function: Callable[..., object],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    wrt: object = None,
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function returns `(value, grads)`, or `((value, aux), grads)`."""
    if wrt is not None and argnums != 0:
        raise ValueError("[grad] give argnums or wrt, not both")
    is_single = not isinstance(argnums, Sequence)

    @wraps(function, "grad")
    def differentiated(*args: object, **kwargs: object) -> tuple[Any, Any]:
        if wrt is None:
            positions = _positions(argnums, len(args), "grad")
            chosen = tuple(args[position] for position in positions)
            targets = _Targets(chosen[0] if is_single else chosen, "grad")
        else:
            positions, targets = [], _Targets(wrt, "grad")
            if targets.primals:
                raise TypeError(
                    "[grad] wrt takes modules and variables; pass an array as an argument instead"
                )
        arguments = [
            None if i in positions else _core._borrow_arrays(argument, "grad")
            for i, argument in enumerate(args)
        ]
        keywords = {name: _core._borrow_arrays(value, "grad") for name, value in kwargs.items()}
        aux: list[Split] = []

        def flat(primals: Sequence[Array]) -> list[object]:
            rebuilt = targets.with_primals(primals)
            for i, position in enumerate(positions):
                arguments[position] = rebuilt if is_single else rebuilt[i]
            loss, extra = function(*arguments, **keywords), None
            if has_aux:
                loss, extra = pair(loss, "[grad] with has_aux the function returns (loss, aux)")
            if not _core._is_array_leaf(loss) and not isinstance(loss, float):
                raise TypeError(
                    f"[grad] the function must return a floating scalar, not "
                    f"{type(loss).__name__}; to return more, use has_aux=True"
                )
            aux.append(Split(extra))
            return [loss, *aux[0].arrays]

        value, extras, grads = _core._value_and_grad(flat, targets.primals, targets.variables)
        return ((value, aux[0].join(extras)) if has_aux else value), targets.arrange(grads)

    return differentiated


def grad(
    function: Callable[..., object],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    wrt: object = None,
) -> Callable[..., Any]:
    """The gradient of a scalar function with respect to the arguments at `argnums`, as a function.

    The gradient is a tree like the argument. A module's is a dict from the name of each trainable
    parameter to its gradient. `wrt` names modules and variables that the function closes over, to
    differentiate those instead. With `has_aux`, `function` returns `(loss, aux)` and the new one
    returns `(grads, aux)`.
    """
    both = value_and_grad(function, argnums, has_aux, wrt)

    @wraps(function, "grad")
    def gradient(*args: object, **kwargs: object) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient


def _cotangents(given: object, structure: Structure, operation: str) -> list[Any]:
    """One for each leaf of `structure`. None, for a leaf or a whole subtree, stands for zero."""
    leaves = spread(given, structure, operation)
    filled = sum(leaf is not None for leaf in leaves)
    if filled > len(tree.leaves(given)):
        raise ValueError(
            f"[{operation}] the cotangents must be a tree like {structure}, not "
            f"{tree.structure(given)}"
        )
    return leaves


class Pullback:
    """The backward half of a function: takes a cotangent like its output, and returns a tuple
    with one for each primal.

    It is a tree whose leaves are the arrays kept from the forward pass, so it can be returned from
    one compiled function and passed to another.
    """

    __slots__ = ("_layout", "_native", "_parts")

    def __init__(self, native: _core._Pullback, layout: tuple[Any, ...]) -> None:
        self._native = native
        self._layout = layout
        self._parts: tuple[_core._Pullback, tuple[Array, ...]] | None = None

    def __call__(self, cotangent: object) -> tuple[Any, ...]:
        outputs, places, aux_count, inputs, sources = self._layout
        given = _cotangents(cotangent, outputs, "vjp")
        grads = self._native([given[place] for place in places] + [None] * aux_count)
        result: tuple[Any, ...] = _core._unflatten(inputs, [grads[source] for source in sources])
        return result

    def _tree_flatten(self) -> tuple[tuple[Array, ...], object]:
        if self._parts is None:
            self._parts = self._native.split()
        code, residuals = self._parts
        return residuals, (code, self._layout)

    @classmethod
    def _tree_unflatten(cls, residuals: tuple[Array, ...], rest: Any) -> Pullback:
        code, layout = rest
        pullback = cls(code.with_residuals(residuals), layout)
        pullback._parts = code, residuals
        return pullback


def vjp(
    function: Callable[..., object], *primals: object, has_aux: bool = False
) -> tuple[Any, ...]:
    """Runs `function(*primals)`, and returns its output and `Pullback`, then `aux` if `has_aux`."""
    targets = _Targets(primals, "vjp")
    splits: list[Split] = []

    def flat(arrays: Sequence[Array]) -> list[object]:
        output, extra = function(*targets.with_primals(arrays)), None
        if has_aux:
            output, extra = pair(output, "[vjp] with has_aux the function returns (output, aux)")
        splits.extend([Split(output), Split(extra)])
        return splits[0].arrays + splits[1].arrays

    arrays, native = _core._vjp(flat, targets.primals, targets.variables)
    output, aux = splits
    count = len(output.arrays)
    sources, inputs = _core._flatten(
        targets.arrange(range(len(targets.primals + targets.variables)))
    )
    layout = output.structure, tuple(output.places), len(aux.arrays), inputs, tuple(sources)
    result = output.join(arrays[:count]), Pullback(native, layout)
    return (*result, aux.join(arrays[count:])) if has_aux else result


def stop_gradient(x: T) -> T:
    """The same array or tree of arrays, which differentiation treats as constant."""
    split = Split(x)
    result: T = split.join([_core.stop_gradient(array) for array in split.arrays])
    return result


def _pull_custom(
    bwd: Callable[[Any], object],
    output: Split,
    count: int,
    inputs: Structure,
    places: list[int],
    cotangents: Sequence[Array],
) -> list[object]:
    grads = bwd(output.join(cotangents))
    if not isinstance(grads, tuple | list) or len(grads) != count:
        raise TypeError(
            f"[custom_vjp] bwd must return a tuple of {count}, one for each argument that is "
            f"differentiated, not {tree.structure(grads)}"
        )
    leaves = _cotangents(tuple(grads), inputs, "custom_vjp")
    return [leaves[place] for place in places]


class custom_vjp(Generic[R]):
    """Gives a function a derivative of your own, which `defvjp` defines.

    The arguments at `nondiff_argnums` are not differentiated, and need not be arrays.
    """

    def __init__(self, function: Callable[..., R], nondiff_argnums: Sequence[int] = ()) -> None:
        wraps(function, "custom_vjp")(self)
        self._function = function
        self._nondiff_argnums = tuple(nondiff_argnums)
        self._rules: tuple[Callable[..., object], Callable[..., object]] | None = None

    def defvjp(self, fwd: Callable[..., tuple[R, Any]], bwd: Callable[..., Sequence[Any]]) -> None:
        """`fwd(*args)` returns `(output, residuals)`. `bwd(*nondiff_args, residuals, cotangent)`
        returns a tuple with a cotangent for each other argument; None stands for zero.
        """
        self._rules = fwd, bwd

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: object, **kwargs: object) -> R:
        if self._rules is None:
            raise TypeError("[custom_vjp] the function has no derivative yet; call defvjp first")
        fwd, bwd = self._rules
        args = self._by_position(args, kwargs)
        fixed = sorted(_positions(self._nondiff_argnums, len(args), "custom_vjp"))
        inputs = Split(tuple(argument for i, argument in enumerate(args) if i not in fixed))
        outputs: list[Split] = []

        def arguments(arrays: Sequence[Array]) -> list[object]:
            rest = iter(inputs.join(arrays))
            return [args[i] if i in fixed else next(rest) for i in range(len(args))]

        def plain(arrays: Sequence[Array]) -> list[object]:
            outputs.append(Split(self._function(*arguments(arrays))))
            return outputs[-1].arrays

        def forward(arrays: Sequence[Array]) -> tuple[list[object], object]:
            rule = "[custom_vjp] fwd returns (output, residuals)"
            value, residuals = pair(fwd(*arguments(arrays)), rule)
            output = Split(value)
            outputs.append(output)
            # The tape keeps this, so it must not hold the arguments, which hold the tape.
            bound = functools.partial(bwd, *(args[i] for i in fixed), residuals)
            layout = len(args) - len(fixed), inputs.structure, inputs.places
            return output.arrays, functools.partial(_pull_custom, bound, output, *layout)

        arrays = _core._custom_vjp(plain, forward, inputs.arrays)
        result: R = outputs[-1].join(arrays)
        return result

    def _by_position(self, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[Any, ...]:
        """With defaults filled in, so that `bwd` has one form for every call."""
        if not kwargs and not getattr(self._function, "__defaults__", None):
            return args
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if kwargs.keys() & bound.kwargs.keys():
            raise TypeError("[custom_vjp] keyword-only arguments are not supported")
        return bound.args
