"""`scan`, `cond`, `while_loop` and `checkpoint` over trees."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, cast

from steppe import _core
from steppe._arguments import Split, check_functions, is_array, is_operand, pair
from steppe._core import Array, DType

if TYPE_CHECKING:
    from steppe._core import ArrayLike


P = ParamSpec("P")
R = TypeVar("R")


class _Type(NamedTuple):
    """What a loop or a branch has to know of a value in advance."""

    shape: tuple[int, ...]
    dtype: DType
    is_weak: bool

    def can_become(self, dtype: DType) -> bool:
        if not self.is_weak:
            return self.dtype == dtype
        return dtype.is_floating if self.dtype.is_floating else dtype != _core.bool_

    def __str__(self) -> str:
        if self.is_weak:
            return "a float" if self.dtype.is_floating else "an int"
        return f"{self.dtype} of shape {tuple(map(int, self.shape))}"


class _Values:
    """A tree of arrays and numbers, which errors call `name`."""

    def __init__(self, value: object, name: str, operation: str) -> None:
        self._name, self._operation = name, operation
        self.leaves, self._structure = _core._flatten(_core._borrow_arrays(value, operation))
        for place, leaf in enumerate(self.leaves):
            if not is_operand(leaf):
                raise TypeError(
                    f"[{operation}] {name} may hold only arrays, numbers and None, but "
                    f"{self.path(place)} is {type(leaf).__name__}"
                )
        self.types = [_Type(*_core._type_of(leaf)) for leaf in self.leaves]

    def path(self, place: int) -> str:
        return self._name + _core._paths(self._structure)[place]

    def join(self, arrays: Sequence[Array]) -> Any:
        return _core._unflatten(self._structure, arrays)

    def check_same(self, other: _Values, rule: str, here: str, there: str) -> None:
        """Raises unless the two could take each other's place. The words say where each is from."""
        head = f"[{self._operation}] {rule}"
        if self._structure != other._structure:
            paths, other_paths = _core._paths(self._structure), _core._paths(other._structure)
            lone = [(path, here) for path in paths if path not in other_paths]
            lone += [(path, there) for path in other_paths if path not in paths]
            detail = "; {}{} is an array only {}".format(self._name, *lone[0]) if lone else ""
            raise TypeError(
                f"{head} structure: {self._name} is {self._structure} {here} and "
                f"{other._structure} {there}{detail}"
            )
        for place, (a, b) in enumerate(zip(self.types, other.types, strict=True)):
            if a.shape != b.shape:
                raise ValueError(f"{head} shape: {self.path(place)} is {a} {here} and {b} {there}")
            if not (a.can_become(b.dtype) or b.can_become(a.dtype)):
                raise TypeError(
                    f"{head} type: {self.path(place)} is {a} {here} and {b} {there}; convert one "
                    "with astype"
                )


def _next_carry(start: _Values, value: object, operation: str) -> list[object]:
    carry = _Values(value, "carry", operation)
    start.check_same(carry, "a carry must keep its", "before the body", "after it")
    return carry.leaves


def _check_steps(xs: _Values, length: int | None) -> None:
    if length is None and not xs.leaves:
        raise ValueError("[scan] xs holds no array, so give the number of steps as length")
    for place, kind in enumerate(xs.types):
        if not kind.shape:
            raise ValueError(
                f"[scan] every array in xs needs an axis of steps, but {xs.path(place)} is {kind}; "
                "close over what all steps share, and pass a list of numbers through asarray"
            )
        first = xs.types[0].shape[0]
        if kind.shape[0] != first:
            raise ValueError(
                f"[scan] the arrays in xs must be equally long: {xs.path(0)} has {first} steps and "
                f"{xs.path(place)} has {kind.shape[0]}"
            )
        if length is not None and length != first:
            raise ValueError(f"[scan] length is {length!r}, but {xs.path(0)} has {first} steps")


def scan(
    body: Callable[[Any, Any], object],
    carry: object,
    xs: object = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = body(carry, x)` for each slice `x` along the first axis of `xs`.

    Returns the last carry, and the `y`s stacked along a new first axis. All three may be trees, or
    None. `length` gives the number of steps where there are no `xs`. With `reverse`, the steps run
    from last to first, and the results still line up with `xs`.

    The loop stays rolled: `body` runs on stand-ins, once for all steps, or again if a number in
    `carry` takes another type. Apart from that, a carry keeps its structure, shapes and types.
    """
    check_functions("scan", body=body)
    start, inputs = _Values(carry, "carry", "scan"), _Values(xs, "xs", "scan")
    _check_steps(inputs, length)
    outputs: list[_Values] = []

    def flat(state: Sequence[Array], x: Sequence[Array]) -> tuple[list[object], list[object]]:
        result = body(start.join(state), inputs.join(x))
        following, y = pair(result, "[scan] the body returns (carry, y), where y may be None")
        outputs.append(_Values(y, "y", "scan"))
        return _next_carry(start, following, "scan"), outputs[-1].leaves

    last, ys = _core._scan(flat, start.leaves, inputs.leaves, length, reverse)
    return start.join(last), outputs[-1].join(ys)


def cond(
    pred: ArrayLike,
    true_fn: Callable[..., object],
    false_fn: Callable[..., object],
    *operands: object,
) -> Any:
    """`true_fn(*operands)` if the bool scalar `pred` holds, and otherwise `false_fn(*operands)`.

    Both run on stand-ins, and their results must agree in structure, shapes and types. Only the
    chosen one is then computed, unless `pred` differs by example under `vmap`.
    """
    check_functions("cond", true_fn=true_fn, false_fn=false_fn)
    # A variable goes through as itself, so that a branch can assign to it.
    given = Split(
        _core._borrow_arrays(operands, "cond"),
        lambda leaf: is_operand(leaf) and not isinstance(leaf, _core.Variable),
    )
    results: dict[bool, _Values] = {}

    def branch(side: bool) -> Callable[[Sequence[Array]], list[object]]:
        def flat(arrays: Sequence[Array]) -> list[object]:
            result = (true_fn if side else false_fn)(*given.join(arrays))
            results[side] = _Values(result, "result", "cond")
            if len(results) == 2:
                rule = "the branches must agree in"
                results[True].check_same(results[False], rule, "in true_fn", "in false_fn")
            return results[side].leaves

        return flat

    arrays = _core._cond(pred, branch(True), branch(False), given.arrays)
    return next(iter(results.values())).join(arrays)


def while_loop(
    cond_fn: Callable[[Any], ArrayLike], body_fn: Callable[[Any], object], carry: object
) -> Any:
    """Runs `carry = body_fn(carry)` while the bool scalar `cond_fn(carry)` holds, and returns it.

    Both functions run on stand-ins, and the carry follows the rules of `scan`. There is no
    derivative: for one, use `scan` with a bound on the number of steps.
    """
    check_functions("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    start = _Values(carry, "carry", "while_loop")

    def condition(state: Sequence[Array]) -> object:
        goes_on = cond_fn(start.join(state))
        if not is_operand(goes_on):
            raise TypeError(
                f"[while_loop] cond_fn must return a bool scalar, not {type(goes_on).__name__}"
            )
        return goes_on

    def body(state: Sequence[Array]) -> list[object]:
        return _next_carry(start, body_fn(start.join(state)), "while_loop")

    return start.join(_core._while_loop(condition, body, start.leaves))


def checkpoint(function: Callable[P, R], /) -> Callable[P, R]:
    """`function`, but that its gradient runs it again rather than keep its intermediate values.

    It runs once, on stand-ins, so it cannot branch on an array's value. Its random draws repeat in
    the second run, and its writes to variables and its prints happen once.
    """
    check_functions("checkpoint", function=function)

    checkpointed: Any = _Checkpointed(_run_checkpointed, function)
    return cast("Callable[P, R]", functools.update_wrapper(checkpointed, function, updated=()))


class _Checkpointed(functools.partial[Any]):
    """Unlike a closure, it is copied and pickled with the module that it may hold."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _run_checkpointed(function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    args, kwargs = _core._borrow_arrays((args, kwargs), "checkpoint")
    results: list[Split] = []

    def flat(_: Sequence[Array]) -> list[object]:
        results.append(Split(function(*args, **kwargs), is_array))
        return results[0].arrays

    arrays = _core._checkpoint(flat)
    return results[0].join(arrays)
