"""`jit`: the path of a call, from JAX's arguments to a plan or to `jax.jit`."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import jax

from steppe._frontend import Counts, FallbackError, Finding, Unsupported, falling_back, finding_of

P = ParamSpec("P")
R = TypeVar("R")
K = TypeVar("K")

# The rest of this package reads parts of JAX that change between releases.
_VERSION = (0, 10)
_IS_SUPPORTED = jax.__version_info__[:2] == _VERSION
if _IS_SUPPORTED:
    try:
        from jax._src import config, core, util
        from jax._src.array import ArrayImpl

        from steppe.jax._devices import device_for
        from steppe.jax._family import Family
        from steppe.jax._plan import Plan
    except (ImportError, AttributeError):
        _IS_SUPPORTED = False

_MOST_FAMILIES = 64
_MOST_SHAPES = 4096

_tracing = threading.local()


@dataclass(frozen=True)
class JitStats:
    """What a compiled function has done so far."""

    calls: int
    fallbacks: int
    """The calls that `jax.jit` ran."""
    compiles: int
    trace_ms: float
    """Time that JAX spent tracing the function, in all."""
    compile_ms: float
    """Time spent importing and compiling those traces."""
    findings: list[Finding]
    """The reason and the line for each fallback, and for tracing each shape; the first 1,000."""


def _several(given: K | Iterable[K] | None) -> list[K]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _positional_names(function: Callable[..., Any]) -> list[str | None]:
    """For each positional parameter, the keyword that can stand for it."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        p.name if p.kind == p.POSITIONAL_OR_KEYWORD else None
        for p in parameters
        if p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


def _bounded(cache: dict[Any, K], most: int) -> dict[Any, K]:
    if len(cache) >= most:
        del cache[next(iter(cache))]
    return cache


class _Cache:
    """A function's plans, in the form that `jax.clear_caches` knows."""

    def __init__(self) -> None:
        self.cache_clear()

    def cache_clear(self) -> None:
        self.families: dict[Any, Family] = {}
        self.routes: dict[Any, tuple[Plan, tuple[int, ...]] | Finding] = {}


class Compiled(Generic[P, R]):
    """A function that `jit` returned."""

    def __init__(
        self,
        function: Callable[P, R],
        varying_axes: Mapping[int | str, int | Sequence[int]],
        strict: bool,
        options: Mapping[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._strict = function, strict
        self._theirs = jax.jit(function, **options)
        self._names = _positional_names(function)
        self._recipe = function, varying_axes, strict, options
        self._static = self._named_in(options, "static")
        self._donated = self._named_in(options, "donate")
        self._varying = {
            alias: _several(axes)
            for key, axes in varying_axes.items()
            for alias in self._aliases(key)
        }
        self._foreign_options = [
            name
            for name, value in options.items()
            if value is not None and not name.startswith(("static_", "donate_", "inline", "keep_"))
        ]
        self._counts = Counts()
        self._cache = _Cache()
        self._turn = threading.RLock()
        if _IS_SUPPORTED:
            util.register_cache(self._cache, "steppe.jax.jit")

    @property
    def stats(self) -> JitStats:
        """The counts of calls, fallbacks and compiles, their times, and the findings."""
        counts = self._counts
        times = counts.trace_ms, counts.compile_ms
        return JitStats(counts.calls, counts.fallbacks, counts.compiles, *times, [*counts.findings])

    def clear_cache(self) -> None:
        """Forgets the plans, and the weights that they hold, as `jax.clear_caches` also does."""
        with self._turn:
            self._cache.cache_clear()
            self._theirs.clear_cache()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if getattr(_tracing, "depth", 0):
            result = self._theirs(*args, **kwargs)
            return result
        with self._turn:
            self._counts.calls += 1
            try:
                route, leaves = self._route(args, kwargs)
                if not isinstance(route, Finding):
                    result = self._run(*route, leaves)
                    return result
            except Unsupported as error:
                route = self._counts.note(finding_of("fallback", error))
            if self._strict:
                raise FallbackError(
                    f"[steppe.jax.jit] {route}; without strict, jax.jit would run it"
                )
            self._counts.fallbacks += 1
        with falling_back(route, "jax.jit"):
            result = self._theirs(*args, **kwargs)
        return result

    def graph(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Steppe's plan for these arguments as text, compiled if need be but not run."""
        with self._turn:
            try:
                route, leaves = self._route(args, kwargs)
            except Unsupported as error:
                route = finding_of("fallback", error)
            if isinstance(route, Finding):
                raise FallbackError(f"[steppe.jax.jit] there is no plan: {route}")
            plan, sizes = route
            return plan.compiled.graph(sizes, *plan.engine_arguments(leaves))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"steppe.jax.jit({self._function!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, self._recipe

    def _named_in(self, options: Mapping[str, Any], kind: str) -> set[int | str]:
        numbers, names = options.get(f"{kind}_argnums"), options.get(f"{kind}_argnames")
        keys = {*_several(numbers), *_several(names)}
        # As in JAX, one of the two implies the other only if that is left out.
        if numbers is None or names is None:
            return {alias for key in keys for alias in self._aliases(key)}
        return keys

    def _aliases(self, key: int | str) -> list[int | str]:
        """A parameter's position and its name, given either."""
        if isinstance(key, str):
            return [key, self._names.index(key)] if key in self._names else [key]
        name = self._names[key] if 0 <= key < len(self._names) else None
        return [key, name] if name else [key]

    def _run(self, plan: Plan, sizes: tuple[int, ...], leaves: Sequence[Any]) -> Any:
        """A new size may break one of Steppe's own guards, and compile the same trace again."""
        try:
            return plan(sizes, leaves)
        finally:
            compiles, milliseconds = plan.take_new_compiles()
            self._counts.compiles += compiles
            self._counts.compile_ms += milliseconds
            if compiles and (reason := plan.why_it_keeps_compiling()):
                error = Unsupported(f"Steppe keeps compiling one trace: {reason}")
                self._counts.note(finding_of("per_shape", error))

    def _route(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Plan, tuple[int, ...]] | Finding, list[Any]]:
        self._check_context()
        count = len(args)
        arguments: dict[int | str, Any] = {**dict(enumerate(args)), **dict(sorted(kwargs.items()))}
        constants = {}
        for key in self._static:
            key = key + count if isinstance(key, int) and key < 0 else key
            if key in arguments:
                constants[key] = arguments.pop(key)
        leaves, tree = jax.tree.flatten(list(arguments.values()))
        avals = tuple(x.aval if type(x) is ArrayImpl else _aval_of(x) for x in leaves)
        device = device_for(leaves)
        fixed = tuple((key, type(value), value) for key, value in constants.items())
        signature = (tree, tuple(arguments), fixed, device, config.trace_context())
        try:
            route = self._cache.routes.get((signature, avals))
        except TypeError as error:
            raise ValueError(
                f"[steppe.jax.jit] a static argument must be hashable: {error}"
            ) from None
        if route is not None:
            return route, leaves

        def flat(*arrays: Any) -> Any:
            given = dict(zip(arguments, tree.unflatten(arrays))) | constants
            positional = [given.pop(place) for place in range(count)]
            _tracing.depth = 1
            try:
                return self._function(*positional, **given)  # type: ignore[arg-type]
            finally:
                _tracing.depth = 0

        kind = (signature, tuple((aval.dtype, aval.ndim, aval.weak_type) for aval in avals))
        if (family := self._cache.families.get(kind)) is None:
            keys = [key for key, value in arguments.items() for _ in jax.tree.leaves(value)]
            donated = {place for place, key in enumerate(keys) if key in self._donated}
            family = Family(self._declared_axes(keys, avals), donated, device, self._counts)
            _bounded(self._cache.families, _MOST_FAMILIES)[kind] = family
        compiles = self._counts.compiles
        route = family.plan_for(flat, leaves, avals)
        if self._counts.compiles != compiles:
            # Old routes would keep alive the plans that families have dropped.
            self._cache.routes.clear()
        _bounded(self._cache.routes, _MOST_SHAPES)[signature, avals] = route
        return route, leaves

    def _check_context(self) -> None:
        if not _IS_SUPPORTED:
            wanted = ".".join(map(str, _VERSION))
            raise Unsupported(f"JAX {jax.__version__} is not supported; install {wanted}")
        if self._foreign_options:
            raise Unsupported(f"the option '{self._foreign_options[0]}' is not supported")
        if not core.trace_state_clean():
            raise Unsupported("it is called under one of JAX's transforms; put jit outermost")
        if config.disable_jit.value or config.debug_nans.value or config.debug_infs.value:
            raise Unsupported("jax_disable_jit, jax_debug_nans or jax_debug_infs is set")

    def _declared_axes(
        self, keys: Sequence[int | str], avals: Sequence[Any]
    ) -> list[tuple[int, int]]:
        return [
            (place, axis % aval.ndim)
            for place, (key, aval) in enumerate(zip(keys, avals))
            for axis in self._varying.get(key, [])
            if -aval.ndim <= axis < aval.ndim
        ]


def _aval_of(leaf: Any) -> Any:
    try:
        aval = jax.typeof(leaf)
    except TypeError:
        raise TypeError(
            f"[steppe.jax.jit] arguments must be arrays or numbers, not {type(leaf).__name__}; "
            "name any other in static_argnums or static_argnames"
        ) from None
    if isinstance(leaf, core.Tracer | jax.ShapeDtypeStruct) or type(aval) is not core.ShapedArray:
        raise Unsupported(f"an argument is a {type(leaf).__name__}, not an array")
    return aval


class _Options(TypedDict, total=False):
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Iterable[str] | None
    inline: bool
    keep_unused: bool
    varying_axes: Mapping[Any, int | Sequence[int]] | None
    strict: bool


@overload
def jit(function: Callable[P, R], /, **options: Unpack[_Options]) -> Compiled[P, R]: ...
@overload
def jit(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def jit(
    function: Any = ...,
    /,
    *,
    varying_axes: Mapping[Any, int | Sequence[int]] | None = None,
    strict: bool = False,
    **options: Any,
) -> Any:
    """Takes the place of `jax.jit`, and compiles for Steppe's engine, once for all sizes.

    `options` are those of `jax.jit`, such as `static_argnums`, `static_argnames` and
    `donate_argnums`. An axis is taken to vary once it has had two sizes; `varying_axes` says so in
    advance, by an argument's position or name, as in `{"tokens": (0, 1)}`.

    `jax.jit` runs what Steppe cannot, and `stats` says why. With `strict`, such a call raises
    `FallbackError` instead.
    """
    if function is ...:
        return functools.partial(jit, varying_axes=varying_axes, strict=strict, **options)
    if not callable(function):
        raise TypeError(f"[steppe.jax.jit] expected a function, not {type(function).__name__}")
    _check_varying_axes(function, {} if varying_axes is None else varying_axes)
    return Compiled(function, varying_axes or {}, strict, options)


def _check_varying_axes(function: Callable[..., Any], varying_axes: object) -> None:
    rule = "[steppe.jax.jit] varying_axes maps an argument's position or name to its axes"
    if not isinstance(varying_axes, Mapping):
        raise TypeError(f"{rule}, as in {{0: 1}}: {varying_axes!r}")
    for key, axes in varying_axes.items():
        if not isinstance(key, int | str) or not all(isinstance(a, int) for a in _several(axes)):
            raise TypeError(f"{rule}, which are ints: {key!r} and {axes!r}")
        try:
            bind = inspect.signature(function).bind_partial
            bind(**{key: None}) if isinstance(key, str) else bind(*range(key + 1))
        except TypeError:
            raise ValueError(f"{rule}, but the function has no argument {key!r}") from None
        if isinstance(key, int) and key < 0:
            raise ValueError(f"{rule}, and positions count from 0: {key}")
