# Written by python/write_stubs.py; do not edit.
# ruff: noqa
# fmt: off

import collections.abc
import os
import typing

import numpy
import numpy.typing

class _HasArray(typing.Protocol):
    def __array__(self) -> typing.Any: ...

class _HasDLPack(typing.Protocol):
    def __dlpack_device__(self) -> typing.Any: ...

ArrayLike: typing.TypeAlias = (
    Array | float | Size | _HasArray | _HasDLPack | collections.abc.Sequence[ArrayLike]
)
ShapeLike: typing.TypeAlias = typing.SupportsIndex | collections.abc.Sequence[typing.SupportsIndex]
AxesLike: typing.TypeAlias = int | collections.abc.Sequence[int]
PathLike: typing.TypeAlias = str | os.PathLike[str]
DTypeLike: typing.TypeAlias = DType | str | type | numpy.dtype[typing.Any]

class AxisError(ValueError, IndexError):
    """An axis that the array does not have."""

class TraceError(RuntimeError, TypeError):
    """Code that `jit` or `vmap` cannot follow, or a value used after its trace."""

class NonFiniteError(FloatingPointError):
    """A NaN or infinity found by `check_finite`."""

class CheckError(AssertionError):
    """A difference between compiled and eager results found by `check`."""

class DeviceError(RuntimeError):
    """A GPU that is missing or cannot be used, or a fault on it."""

def get_num_threads() -> int:
    """The threads that share an operation, the caller included."""

def memory_limit() -> int:
    """The bytes that this process may use: memory and swap, or its container's limit."""

def peak_flops() -> float:
    """Measures, in about 50 ms, the most float32 operations a second that the threads can do."""

def set_num_threads(count: int) -> None:
    """Sets that number, from 1 to 1024. Zero restores the default: `STEPPE_NUM_THREADS`, or
    else the cores that this process may use."""

class DType:
    """An element type. It equals NumPy's type of the same name, and that name."""
    @property
    def name(self) -> str:
        """NumPy's name for the type."""
    @property
    def itemsize(self) -> int:
        """Bytes in one element."""
    @property
    def is_floating(self) -> bool:
        """Whether it is a floating-point type."""
    @property
    def dtype(self) -> numpy.dtype[typing.Any]:
        """NumPy's type, through which NumPy accepts ours."""
    def __reduce__(self) -> str:
        """Pickles the type by name."""

bool_: DType

uint8: DType

uint32: DType

int32: DType

int64: DType

float16: DType

bfloat16: DType

float32: DType

float64: DType

class Size:
    """The length of an axis, or an int argument, under `jit`.

    Arithmetic keeps it symbolic and a comparison guards its outcome. `int`, `float`,
    `range`, `hash` and `str` pin it, so that each other value compiles again."""
    def __floor__(self) -> int: ...
    def __ceil__(self) -> int: ...
    def __trunc__(self) -> int: ...
    def __copy__(self) -> Size: ...
    def __deepcopy__(self, memo: object, /) -> Size: ...
    def __round__(self, ndigits: int | None = None, /) -> int: ...
    def __format__(self, format_spec: str, /) -> str: ...
    def __reduce__(self) -> tuple[typing.Any, ...]: ...
    def __add__(self, other: typing.Any, /) -> typing.Any: ...
    def __radd__(self, other: typing.Any, /) -> typing.Any: ...
    def __sub__(self, other: typing.Any, /) -> typing.Any: ...
    def __rsub__(self, other: typing.Any, /) -> typing.Any: ...
    def __mul__(self, other: typing.Any, /) -> typing.Any: ...
    def __rmul__(self, other: typing.Any, /) -> typing.Any: ...
    def __truediv__(self, other: typing.Any, /) -> typing.Any: ...
    def __rtruediv__(self, other: typing.Any, /) -> typing.Any: ...
    def __floordiv__(self, other: typing.Any, /) -> typing.Any: ...
    def __rfloordiv__(self, other: typing.Any, /) -> typing.Any: ...
    def __mod__(self, other: typing.Any, /) -> typing.Any: ...
    def __rmod__(self, other: typing.Any, /) -> typing.Any: ...
    def __pow__(self, other: typing.Any, /) -> typing.Any: ...
    def __rpow__(self, other: typing.Any, /) -> typing.Any: ...
    def __and__(self, other: typing.Any, /) -> typing.Any: ...
    def __rand__(self, other: typing.Any, /) -> typing.Any: ...
    def __or__(self, other: typing.Any, /) -> typing.Any: ...
    def __ror__(self, other: typing.Any, /) -> typing.Any: ...
    def __xor__(self, other: typing.Any, /) -> typing.Any: ...
    def __rxor__(self, other: typing.Any, /) -> typing.Any: ...
    def __lshift__(self, other: typing.Any, /) -> typing.Any: ...
    def __rlshift__(self, other: typing.Any, /) -> typing.Any: ...
    def __rshift__(self, other: typing.Any, /) -> typing.Any: ...
    def __rrshift__(self, other: typing.Any, /) -> typing.Any: ...
    def __lt__(self, other: float | Size, /) -> bool: ...
    def __le__(self, other: float | Size, /) -> bool: ...
    def __gt__(self, other: float | Size, /) -> bool: ...
    def __ge__(self, other: float | Size, /) -> bool: ...
    def __neg__(self) -> int: ...
    def __pos__(self) -> int: ...
    def __abs__(self) -> int: ...
    def __invert__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __index__(self) -> int: ...
    def __float__(self) -> float: ...

class Array:
    """An immutable n-dimensional array. Make one with `asarray`, `zeros` and the like."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis. Under `jit`, some are Sizes."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def nbytes(self) -> int:
        """The number of elements times the bytes in each."""
    @property
    def dtype(self) -> DType:
        """The element type."""
    @property
    def __numpy_dtype__(self) -> numpy.dtype[typing.Any]:
        """For `np.result_type`, and so for JAX."""
    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
    @property
    def mT(self) -> Array:
        """A view with the last two axes exchanged."""
    def item(self) -> typing.Any:
        """The only element, as a Python number."""
    def tolist(self) -> typing.Any:
        """The elements as nested lists of Python numbers."""
    def __round__(self, ndigits: int | None = None, /) -> typing.Any: ...
    def __format__(self, format_spec: str, /) -> str: ...
    @property
    def device(self) -> str:
        """Where the memory lives: 'cpu' or 'cuda'."""
    def to(self, *targets: DTypeLike, device: str | None = None, dtype: DTypeLike | None = None) -> Array:
        """The values on a device, in a type, or both, as in `x.to('cuda', float16)`."""
    def to_device(self, device: str, /, *, stream: None = None) -> Array:
        """`to(device)`, under the array API's name."""
    @property
    def at(self) -> At:
        """Updates by index, as in `x = x.at[i].set(v)`."""
    def take(self, indices: ArrayLike, axis: int | None = None) -> Array:
        """The entries at `indices` along `axis`; by default, of the flattened array."""
    def nonzero(self) -> tuple[Array, ...]:
        """The positions of the nonzero elements, one array for each axis. Not under `jit`."""
    def __dlpack__(self, *, stream: typing.Any = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> typing.Any:
        """A DLPack capsule of the elements, which must not be written to."""
    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's name for the device."""
    def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> numpy.typing.NDArray[typing.Any]:
        """A read-only NumPy view of the elements, or from the GPU a copy."""
    def numpy(self) -> numpy.typing.NDArray[typing.Any]:
        """`numpy.asarray(self)`."""
    def __reduce__(self) -> tuple[typing.Any, ...]: ...
    def __copy__(self) -> Array: ...
    def __deepcopy__(self, memo: object, /) -> Array: ...
    def copy(self) -> Array:
        """The same values, in memory that no other library can change."""
    def astype(self, dtype: DTypeLike) -> Array:
        """The values converted to `dtype`. Floats go to integers by dropping the fraction, and saturate."""
    def clip(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
        """The values held between two bounds. At a bound, the value has the gradient."""
    def round(self, /) -> Array:
        """Rounds to the nearest integer, and halves to even."""
    def abs(self, /) -> Array:
        """The magnitude. Its gradient at 0 is 0."""
    def square(self, /) -> Array:
        """`x * x`."""
    def sqrt(self, /) -> Array:
        """The square root."""
    def exp(self, /) -> Array:
        """e to the power `x`."""
    def log(self, /) -> Array:
        """The natural logarithm."""
    def sum(self, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
        """The sum; by default int64 for bools and integers."""
    def prod(self, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
        """The product; by default int64 for bools and integers."""
    def mean(self, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
        """The average; by default float32 for bools and integers."""
    def var(self, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
        """The variance: the sum of squared deviations over `count - ddof`."""
    def std(self, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
        """The square root of `var`."""
    def max(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """The largest element, or NaN if there is one. Ties share the gradient evenly."""
    def min(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """The smallest element, or NaN if there is one. Ties share the gradient evenly."""
    def any(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """Whether any element is nonzero."""
    def all(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """Whether every element is nonzero."""
    def logsumexp(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """`log(sum(exp(a)))` without overflow."""
    def argmax(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """The position of the first largest element or NaN."""
    def argmin(self, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
        """The position of the first smallest element or NaN."""
    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
        """Running sums along `axis`; by default, of the flattened array."""
    def argsort(self, axis: int = -1, *, descending: bool = False) -> Array:
        """The positions that stably put `axis` in order."""
    def dot(self, b: ArrayLike) -> Array:
        """Contracts the last axis of `a` with the second-to-last, or only, axis of `b`."""
    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        """The elements `[i, i + offset]` of two axes, which give way to one last axis."""
    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        """The sum along a diagonal."""
    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> Array:
        """Merges the axes from `start_axis` to `end_axis`, inclusive, into one."""
    def ravel(self) -> Array:
        """All elements along one axis."""
    def squeeze(self, axis: AxesLike | None = None) -> Array:
        """Removes axes of size 1. Under `jit`, name them: the default must guard every size."""
    def swapaxes(self, axis1: int, axis2: int) -> Array:
        """Exchanges two axes."""
    def reshape(self, *shape: ShapeLike) -> Array:
        """The same elements in another shape. One size may be -1, to be worked out."""
    def transpose(self, *axes: AxesLike) -> Array:
        """Reorders all the axes; by default, reverses them. To exchange two, use `swapaxes`."""
    def repeat(self, repeats: int, *, axis: int | None = None) -> Array:
        """Each element `repeats` times along `axis`. To repeat the whole array, use `tile`."""
    def __add__(self, other: ArrayLike, /) -> Array: ...
    def __radd__(self, other: ArrayLike, /) -> Array: ...
    def __sub__(self, other: ArrayLike, /) -> Array: ...
    def __rsub__(self, other: ArrayLike, /) -> Array: ...
    def __mul__(self, other: ArrayLike, /) -> Array: ...
    def __rmul__(self, other: ArrayLike, /) -> Array: ...
    def __truediv__(self, other: ArrayLike, /) -> Array: ...
    def __rtruediv__(self, other: ArrayLike, /) -> Array: ...
    def __floordiv__(self, other: ArrayLike, /) -> Array: ...
    def __rfloordiv__(self, other: ArrayLike, /) -> Array: ...
    def __mod__(self, other: ArrayLike, /) -> Array: ...
    def __rmod__(self, other: ArrayLike, /) -> Array: ...
    def __pow__(self, other: ArrayLike, /) -> Array: ...
    def __rpow__(self, other: ArrayLike, /) -> Array: ...
    def __matmul__(self, other: ArrayLike, /) -> Array: ...
    def __rmatmul__(self, other: ArrayLike, /) -> Array: ...
    def __and__(self, other: ArrayLike, /) -> Array: ...
    def __rand__(self, other: ArrayLike, /) -> Array: ...
    def __or__(self, other: ArrayLike, /) -> Array: ...
    def __ror__(self, other: ArrayLike, /) -> Array: ...
    def __xor__(self, other: ArrayLike, /) -> Array: ...
    def __rxor__(self, other: ArrayLike, /) -> Array: ...
    def __lshift__(self, other: ArrayLike, /) -> Array: ...
    def __rlshift__(self, other: ArrayLike, /) -> Array: ...
    def __rshift__(self, other: ArrayLike, /) -> Array: ...
    def __rrshift__(self, other: ArrayLike, /) -> Array: ...
    def __divmod__(self, other: ArrayLike, /) -> tuple[Array, Array]: ...
    def __rdivmod__(self, other: ArrayLike, /) -> tuple[Array, Array]: ...
    def __lt__(self, other: ArrayLike, /) -> Array: ...
    def __le__(self, other: ArrayLike, /) -> Array: ...
    def __gt__(self, other: ArrayLike, /) -> Array: ...
    def __ge__(self, other: ArrayLike, /) -> Array: ...
    def __eq__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __neg__(self) -> Array: ...
    def __pos__(self) -> Array: ...
    def __abs__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __index__(self) -> int: ...
    def __float__(self) -> float: ...
    def __getitem__(self, index: object, /) -> Array: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> collections.abc.Iterator[Array]: ...
    def __contains__(self, value: object, /) -> bool: ...

class Variable(Array):
    """A mutable cell that holds an array: a parameter, a running statistic, a counter.

    It acts as its current value. `jit` finds the variables that a function uses."""
    requires_grad: bool
    """Whether optimizers and gradients of a module include it."""
    @property
    def value(self) -> Array:
        """The current value."""
    def __init__(self, value: ArrayLike, requires_grad: bool = False) -> None:
        """Under `jit` the initial value is computed once, while tracing."""
    def assign(self, value: ArrayLike) -> None:
        """Replaces the value with one of the same shape and type. No gradient flows through it."""
    def __reduce__(self) -> tuple[typing.Any, ...]: ...
    def __copy__(self) -> Variable: ...
    def __deepcopy__(self, memo: object, /) -> Variable: ...
    def __hash__(self) -> int: ...

class Setting:
    """A switch for which `jit` keeps a plan in each state."""
    def __init__(self, name: str, state: bool) -> None: ...
    def get(self) -> bool: ...
    def set(self, state: bool) -> None: ...

def synchronize() -> None:
    """Waits until all work queued on the GPU is done."""

class _cuda:
    """What `steppe.cuda` is made of."""
    @staticmethod
    def is_available() -> bool:
        """Whether arrays can be put on a GPU."""
    @staticmethod
    def set_library_folders(folders: list[bytes]) -> None:
        """Where to look for NVRTC and cuBLASLt."""
    @staticmethod
    def statistics() -> dict[str, typing.Any]:
        """Counters for Steppe's own tests and benchmarks."""

class At:
    """What `x.at` gives: index it to name places in `x`."""
    def __getitem__(self, index: object, /) -> Places: ...

class Places:
    """What `x.at[index]` gives. Each method returns an updated copy of `x`."""
    def set(self, values: ArrayLike) -> Array:
        """Replaces the elements. Of values for one place, the last is kept."""
    def add(self, values: ArrayLike) -> Array:
        """Adds to the elements. Values for one place accumulate."""
    def max(self, values: ArrayLike) -> Array:
        """Keeps the largest of each element and its values."""

def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Array:
    """The entries at `indices` along `axis`; by default, of the flattened array."""

def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int = -1) -> Array:
    """One element along `axis` for each of `indices`, which has as many axes as `arr`."""

def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    """The positions of the nonzero elements, one array for each axis. Not under `jit`."""

def segment_sum(data: ArrayLike, segment_ids: ArrayLike, num_segments: int) -> Array:
    """Row `i` of the result sums the rows of `data` whose id is `i`."""

def segment_max(data: ArrayLike, segment_ids: ArrayLike, num_segments: int) -> Array:
    """As `segment_sum`, with the maximum. An empty segment gets the type's lowest value."""

def segment_logsumexp(data: ArrayLike, segment_ids: ArrayLike, num_segments: int) -> Array:
    """As `segment_sum`, with `logsumexp`. An empty segment gets minus infinity."""

def from_dlpack(x: object, /) -> Array:
    """An array that shares the memory of another library's tensor, and so sees changes to it."""

def _restore_array(version: int, dtype: str, shape: ShapeLike, elements: bytes, weak: bool, device: str | None = None, /) -> Array: ...

def _restore_variable(version: int, cls: type[Variable], value: Array, requires_grad: bool, /) -> Variable: ...

def asarray(a: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """An array of the values in `a`. Another library's array is copied and keeps its type and
    device; Python floats give float32, and ints int64."""

def array(a: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """As `asarray`, but it also copies an array that `from_dlpack` made."""

def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """An array of zeros; float32 by default."""

def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """An array of ones; float32 by default."""

def full(shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """`fill_value` broadcast to `shape`. A Python float gives float32, and an int int64."""

def zeros_like(a: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Zeros with the shape and, by default, the type and device of `a`."""

def ones_like(a: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Ones with the shape and, by default, the type and device of `a`."""

def full_like(a: ArrayLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """`fill_value` with the shape and, by default, the type and device of `a`."""

def arange(start: float | None = None, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """The numbers from `start` up to, but not including, `stop`; with one bound, from 0.
    Ints give int64, and floats float32."""

def linspace(start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, *, dtype: DTypeLike | None = None, device: str | None = None) -> Array:
    """`num` evenly spaced numbers between two scalars; float32 by default."""

def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """A matrix with ones on diagonal `k` and zeros elsewhere; square and float32 by default."""

def tril(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros above diagonal `k` of its last two axes."""

def triu(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros below diagonal `k` of its last two axes."""

def one_hot(ids: ArrayLike, num_classes: int, dtype: DTypeLike | None = None) -> Array:
    """Adds a last axis that is 1 at each id and 0 elsewhere; float32 by default."""

def exp(x: ArrayLike, /) -> Array:
    """e to the power `x`."""

def expm1(x: ArrayLike, /) -> Array:
    """`exp(x) - 1`, accurate near 0."""

def log(x: ArrayLike, /) -> Array:
    """The natural logarithm."""

def log1p(x: ArrayLike, /) -> Array:
    """`log(1 + x)`, accurate near 0."""

def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent."""

def sigmoid(x: ArrayLike, /) -> Array:
    """`1 / (1 + exp(-x))` without overflow."""

def erf(x: ArrayLike, /) -> Array:
    """The error function."""

def erfinv(x: ArrayLike, /) -> Array:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond."""

def lgamma(x: ArrayLike, /) -> Array:
    """The logarithm of the magnitude of the gamma function."""

def digamma(x: ArrayLike, /) -> Array:
    """The derivative of `lgamma`."""

def sin(x: ArrayLike, /) -> Array:
    """The sine of an angle in radians."""

def cos(x: ArrayLike, /) -> Array:
    """The cosine of an angle in radians."""

def stop_gradient(x: ArrayLike, /) -> Array:
    """The same value, which differentiation treats as a constant."""

def negative(x: ArrayLike, /) -> Array:
    """`-x`."""

def abs(x: ArrayLike, /) -> Array:
    """The magnitude. Its gradient at 0 is 0."""

def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1."""

def relu(x: ArrayLike, /) -> Array:
    """`maximum(x, 0)`, with gradient 0 at 0."""

def floor(x: ArrayLike, /) -> Array:
    """Rounds down."""

def ceil(x: ArrayLike, /) -> Array:
    """Rounds up."""

def round(x: ArrayLike, /) -> Array:
    """Rounds to the nearest integer, and halves to even."""

def square(x: ArrayLike, /) -> Array:
    """`x * x`."""

def sqrt(x: ArrayLike, /) -> Array:
    """The square root."""

def rsqrt(x: ArrayLike, /) -> Array:
    """`1 / sqrt(x)`."""

def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`, always floating."""

def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2."""

def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10."""

def tan(x: ArrayLike, /) -> Array:
    """The tangent of an angle in radians."""

def isnan(x: ArrayLike, /) -> Array:
    """Where `x` is NaN."""

def isinf(x: ArrayLike, /) -> Array:
    """Where `x` is infinite."""

def isfinite(x: ArrayLike, /) -> Array:
    """Where `x` is neither NaN nor infinite."""

def logical_not(x: ArrayLike, /) -> Array:
    """Where `x` is zero."""

def invert(x: ArrayLike, /) -> Array:
    """`~x`, of integers or bools."""

def add(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a + b`; for bools, or."""

def subtract(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a - b`."""

def multiply(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a * b`; for bools, and."""

def divide(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a / b`, always floating."""

def floor_divide(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a / b` rounded down. An integer divided by 0 gives 0."""

def remainder(a: ArrayLike, b: ArrayLike, /) -> Array:
    """What `floor_divide` leaves, with the sign of `b`."""

def power(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a` to the power `b`."""

def maximum(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The larger of the two; NaN if either is."""

def minimum(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The smaller of the two; NaN if either is."""

def logaddexp(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`log(exp(a) + exp(b))` without overflow."""

def equal(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a == b`, as bools."""

def not_equal(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a != b`, as bools."""

def less(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a < b`, as bools."""

def less_equal(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a <= b`, as bools."""

def greater(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a > b`, as bools."""

def greater_equal(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a >= b`, as bools."""

def logical_and(a: ArrayLike, b: ArrayLike, /) -> Array:
    """Where both are nonzero."""

def logical_or(a: ArrayLike, b: ArrayLike, /) -> Array:
    """Where either is nonzero."""

def logical_xor(a: ArrayLike, b: ArrayLike, /) -> Array:
    """Where exactly one is nonzero."""

def bitwise_and(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a & b`, of integers or bools."""

def bitwise_or(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a | b`, of integers or bools."""

def bitwise_xor(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a ^ b`, of integers or bools."""

def left_shift(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a << b`, of integers."""

def right_shift(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`a >> b`, of integers; it keeps the sign."""

def astype(x: ArrayLike, dtype: DTypeLike) -> Array:
    """The values converted to `dtype`. Floats go to integers by dropping the fraction, and saturate."""

def promote_types(type1: DTypeLike, type2: DTypeLike, /) -> DType:
    """The type in which two types meet. An integer never widens a float."""

def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Array:
    """`x` where `condition` is nonzero and `y` elsewhere."""

def clip(a: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """The values held between two bounds. At a bound, the value has the gradient."""

def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Array:
    """Where `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity."""

def nan_to_num(x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Array:
    """Replaces NaN and the infinities, those by default with the type's extreme finite values."""

def sum(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The sum; by default int64 for bools and integers."""

def prod(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The product; by default int64 for bools and integers."""

def mean(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The average; by default float32 for bools and integers."""

def var(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    """The variance: the sum of squared deviations over `count - ddof`."""

def std(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    """The square root of `var`."""

def max(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one. Ties share the gradient evenly."""

def min(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one. Ties share the gradient evenly."""

def any(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """Whether any element is nonzero."""

def all(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """Whether every element is nonzero."""

def logsumexp(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(a)))` without overflow."""

def argmax(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest element or NaN."""

def argmin(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest element or NaN."""

def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """Running sums along `axis`; by default, of the flattened array."""

def allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Array:
    """Whether `isclose` holds everywhere, as a bool scalar."""

def array_equal(a: ArrayLike, b: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether shapes and elements are equal, as a bool scalar."""

def sort(a: ArrayLike, axis: int = -1, *, descending: bool = False) -> Array:
    """The elements in order along `axis`. It is stable, and NaN counts as the largest value."""

def argsort(a: ArrayLike, axis: int = -1, *, descending: bool = False) -> Array:
    """The positions that stably put `axis` in order."""

def top_k(a: ArrayLike, k: int, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along `axis`, largest first, and their positions."""

def unique(a: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> typing.Any:
    """The distinct elements in ascending order, alone or in a tuple with what else is asked for.
    Not under `jit` or `vmap`."""

def matmul(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The matrix product. Leading axes broadcast; a vector is a row on the left, a column on the right."""

def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """Contracts the last axis of `a` with the second-to-last, or only, axis of `b`."""

def outer(a: ArrayLike, b: ArrayLike) -> Array:
    """The matrix of products of each element of `a` with each of `b`."""

def einsum(subscripts: str, /, *operands: ArrayLike) -> Array:
    """A sum of products, such as `'bij,bjk->bik'`. It contracts from left to right."""

def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements `[i, i + offset]` of two axes, which give way to one last axis."""

def diag(v: ArrayLike, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, or the matrix that has a vector as diagonal `k`."""

def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The sum along a diagonal."""

def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    """The lower triangular `L` for which `L @ L.T` is `a`, of which only the lower triangle is read; with `upper`, the same for the upper one. NaN if `a` is not positive definite."""

def solve_triangular(a: ArrayLike, b: ArrayLike, *, lower: bool = False) -> Array:
    """The `x` for which `a @ x` is `b`, reading only one triangle of `a`. Leading axes broadcast, and `b` is a vector only if it has one axis."""

def cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Array:
    """The `x` for which `a @ x` is `b`, given the Cholesky factor of `a` and whether it is the lower one."""

def reshape(a: ArrayLike, shape: ShapeLike) -> Array:
    """The same elements in another shape. One size may be -1, to be worked out."""

def flatten(a: ArrayLike, start_axis: int = 0, end_axis: int = -1) -> Array:
    """Merges the axes from `start_axis` to `end_axis`, inclusive, into one."""

def ravel(a: ArrayLike) -> Array:
    """All elements along one axis."""

def squeeze(a: ArrayLike, axis: AxesLike | None = None) -> Array:
    """Removes axes of size 1. Under `jit`, name them: the default must guard every size."""

def expand_dims(a: ArrayLike, axis: AxesLike) -> Array:
    """Inserts axes of size 1 at these positions of the result."""

def transpose(a: ArrayLike, axes: AxesLike | None = None) -> Array:
    """Reorders the axes; by default, reverses them."""

def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchanges two axes."""

def moveaxis(a: ArrayLike, source: AxesLike, destination: AxesLike) -> Array:
    """Moves axes to new positions, keeping the order of the others."""

def flip(m: ArrayLike, axis: AxesLike | None = None) -> Array:
    """Reverses the order of elements along `axis`; by default, along all."""

def broadcast_to(array: ArrayLike, shape: ShapeLike) -> Array:
    """Stretches axes of size 1, and adds leading ones, without a copy."""

def broadcast_shapes(*shapes: ShapeLike) -> tuple[int, ...]:
    """The shape to which all broadcast."""

def tile(a: ArrayLike, reps: ShapeLike) -> Array:
    """The whole array repeated along each axis."""

def repeat(a: ArrayLike, repeats: int, axis: int | None = None) -> Array:
    """Each element `repeats` times along `axis`; by default, of the flattened array."""

def concatenate(arrays: collections.abc.Sequence[ArrayLike], axis: int | None = 0) -> Array:
    """Joins arrays along an axis that they have; with `axis=None`, end to end once flattened."""

def stack(arrays: collections.abc.Sequence[ArrayLike], axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""

def split(a: ArrayLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Array]:
    """Cuts an axis into that many equal sections, or before each of those positions, as views."""

def roll(a: ArrayLike, shift: int, axis: int | None = None) -> Array:
    """Shifts elements along `axis`, wrapping round; by default, along the flattened array."""

def pad(array: ArrayLike, pad_width: ShapeLike | collections.abc.Sequence[ShapeLike], mode: str = 'constant', *, constant_values: ArrayLike = 0) -> Array:
    """Extends each axis by `(before, after)`. The modes are constant, edge, reflect and wrap."""

class Structure:
    """The containers of a tree, without its leaves."""
    @property
    def num_leaves(self) -> int: ...
    def __repr__(self) -> str: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object | None) -> bool: ...

def _flatten(tree: object, is_leaf: object = None) -> tuple[list[typing.Any], Structure]: ...

def _unflatten(structure: Structure, leaves: collections.abc.Iterable[object], /) -> typing.Any: ...

def _subtrees(structure: Structure, tree: object, operation: str) -> list[typing.Any]: ...

def _paths(structure: Structure, /) -> list[str]: ...

class _Jit:
    """The call path of a compiled function. Use `steppe.jit`."""
    def _graph(self, args: object, kwargs: object) -> str:
        """The plan as text."""
    def _memory(self, args: object, kwargs: object) -> tuple[int, int, int]:
        """Bytes."""
    def _stats(self) -> tuple[int, int, float, int, list[str]]:
        """The counters."""

class _Pullback:
    """A pullback over flat lists. Use `steppe.vjp`."""
    def __call__(self, cotangents: object, /) -> tuple[Array, ...]: ...
    def split(self) -> tuple[_Pullback, tuple[Array, ...]]: ...
    def with_residuals(self, residuals: object, /) -> _Pullback: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object | None) -> bool: ...

def _value_and_grad(function: object, primals: object, variables: object) -> tuple[Array, tuple[Array, ...], tuple[Array, ...]]:
    """The first output, the others, and the gradients."""

def _vjp(function: object, primals: object, variables: object) -> tuple[tuple[Array, ...], _Pullback]:
    """The outputs and their pullback."""

def _custom_vjp(function: object, forward: object, inputs: object) -> tuple[Array, ...]:
    """Calls `function`, or `forward` if an input is being differentiated."""

def _vmap(function: object, inputs: object, axes: object) -> tuple[Array, ...]:
    """The outputs, with the mapped axis first."""

def _is_tracked(x: ArrayLike) -> bool:
    """Whether it depends on what the innermost transform maps or differentiates."""

def _is_traced(x: object) -> bool:
    """Whether it is a stand-in or a symbolic size."""

def _is_array_leaf(x: object) -> bool:
    """Whether it is our array or another library's."""

def _borrow_arrays(tree: object, operation: str) -> typing.Any:
    """The tree with foreign arrays as ours, for the length of a call."""

def _print(format: str, values: object) -> None:
    """Prints when the values exist."""

def _scan(body: object, carry: object, xs: object, length: int | None, reverse: bool) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The last carry, and the stacked results."""

def _cond(pred: ArrayLike, if_true: object, if_false: object, operands: object) -> tuple[Array, ...]:
    """The results of one of the functions."""

def _while_loop(condition: object, body: object, carry: object) -> tuple[Array, ...]:
    """The last carry."""

def _checkpoint(function: object) -> tuple[Array, ...]:
    """Its results."""

def _type_of(x: ArrayLike) -> tuple[tuple[int, ...], DType, bool]:
    """The shape and type of an operand, and whether it is weak."""

def seed(seed: int) -> None:
    """Restarts the stream. Until the first call, the seed comes from the operating system."""

def get_state() -> tuple[int, int]:
    """The seed, and the number of draws since it was set."""

def set_state(state: tuple[int, int]) -> None:
    """Goes back to a state from `get_state`."""

def threefry(key: ArrayLike, counter: ArrayLike) -> Array:
    """The hash behind every draw, of int64 arrays, with each first word in the high half."""

def uniform(low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Uniform between `low` and `high`."""

def normal(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Normal with mean `loc` and standard deviation `scale`."""

def gumbel(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Gumbel with mode `loc`."""

def exponential(scale: ArrayLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Exponential with mean `scale`."""

def truncated_normal(lower: float, upper: float, size: ShapeLike | None = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Standard normal, given that it is between `lower` and `upper`."""

def bernoulli(p: ArrayLike = 0.5, size: ShapeLike | None = None, *, device: str | None = None) -> Array:
    """True with probability `p`."""

def randint(low: int, high: int | None = None, size: ShapeLike | None = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Integers from `low` up to, but not including, `high`; with one bound, from 0."""

def permutation(x: ArrayLike, axis: int = 0, *, device: str | None = None) -> Array:
    """An array in random order along `axis`; for an int, the integers below it."""

def categorical(logits: ArrayLike, axis: int = -1, size: ShapeLike | None = None, *, device: str | None = None) -> Array:
    """Positions along `axis`, with probabilities `softmax(logits)`."""

def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`input @ weight.T + bias`, in the weight's type."""

def embedding(input: ArrayLike, weight: ArrayLike, padding_idx: int | None = None) -> Array:
    """The rows of `weight` at the ids in `input`. Row `padding_idx` gets no gradient."""

def layer_norm(input: ArrayLike, normalized_shape: ShapeLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-05) -> Array:
    """Standardises over the last axes, then scales and shifts."""

def rms_norm(input: ArrayLike, normalized_shape: ShapeLike, weight: ArrayLike | None = None, eps: float | None = None) -> Array:
    """Divides by the root of the mean square over the last axes, then scales."""

def dropout(input: ArrayLike, p: float = 0.5, training: bool = True) -> Array:
    """While training, zeroes each element with probability `p` and divides the rest by `1 - p`."""

def leaky_relu(input: ArrayLike, negative_slope: float = 0.01) -> Array:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""

def elu(input: ArrayLike, alpha: float = 1.0) -> Array:
    """`input` where it is positive, and `alpha * expm1(input)` elsewhere."""

def gelu(input: ArrayLike, approximate: str = 'none') -> Array:
    """`input` times the normal distribution function, or with 'tanh' an approximation of it."""

def silu(input: ArrayLike) -> Array:
    """`input * sigmoid(input)`."""

def mish(input: ArrayLike) -> Array:
    """`input * tanh(softplus(input))`."""

def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""

def logsigmoid(input: ArrayLike) -> Array:
    """`log(sigmoid(input))` without overflow."""

def softmax(input: ArrayLike, dim: int = -1) -> Array:
    """`exp(input)` scaled to sum to 1 along `dim`."""

def log_softmax(input: ArrayLike, dim: int = -1) -> Array:
    """`log(softmax(input))` without overflow."""

def mse_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean') -> Array:
    """The squared error."""

def l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean') -> Array:
    """The absolute error."""

def smooth_l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean', beta: float = 1.0) -> Array:
    """The absolute error, rounded off to a parabola below `beta`."""

def huber_loss(input: ArrayLike, target: ArrayLike, reduction: str = 'mean', delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and linear beyond."""

def cross_entropy(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, ignore_index: int = -100, reduction: str = 'mean', label_smoothing: float = 0.0) -> Array:
    """The loss of logits, with classes along axis 1, against class ids or probabilities."""

def nll_loss(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, ignore_index: int = -100, reduction: str = 'mean') -> Array:
    """The loss of log probabilities, with classes along axis 1, against class ids."""

def binary_cross_entropy(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, reduction: str = 'mean') -> Array:
    """The loss of probabilities, whose logarithms are held above -100."""

def binary_cross_entropy_with_logits(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, reduction: str = 'mean', pos_weight: ArrayLike | None = None) -> Array:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow."""

def kl_div(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean', log_target: bool = False) -> Array:
    """`target * (log(target) - input)`. The divergence itself is reduction 'batchmean'."""

def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance of activations steady through a nonlinearity."""

def constant_(tensor: Variable, val: float) -> Variable:
    """Fills with `val`."""

def zeros_(tensor: Variable) -> Variable:
    """Fills with 0."""

def ones_(tensor: Variable) -> Variable:
    """Fills with 1."""

def eye_(tensor: Variable) -> Variable:
    """Fills with the identity matrix."""

def uniform_(tensor: Variable, a: float = 0.0, b: float = 1.0) -> Variable:
    """Fills with uniform draws between `a` and `b`."""

def normal_(tensor: Variable, mean: float = 0.0, std: float = 1.0) -> Variable:
    """Fills with normal draws."""

def trunc_normal_(tensor: Variable, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Variable:
    """Fills with normal draws, given that they are between `a` and `b`."""

def xavier_uniform_(tensor: Variable, gain: float = 1.0) -> Variable:
    """Fills with uniform draws of deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

def xavier_normal_(tensor: Variable, gain: float = 1.0) -> Variable:
    """Fills with normal draws of deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

def kaiming_uniform_(tensor: Variable, a: float = 0.0, mode: str = 'fan_in', nonlinearity: str = 'leaky_relu') -> Variable:
    """Fills with uniform draws of deviation `gain / sqrt(fan)`."""

def kaiming_normal_(tensor: Variable, a: float = 0.0, mode: str = 'fan_in', nonlinearity: str = 'leaky_relu') -> Variable:
    """Fills with normal draws of deviation `gain / sqrt(fan)`."""

def orthogonal_(tensor: Variable, gain: float = 1.0) -> Variable:
    """Makes the rows, or the columns if those are fewer, orthogonal and of length `gain`."""

def initial_linear(shape: ShapeLike, in_features: int, dtype: DTypeLike) -> Array: ...

def initial_embedding(rows: int, columns: int, padding_idx: int | None, dtype: DTypeLike) -> Array: ...

def load_variables(variables: dict[str, Variable], state: dict[str, typing.Any], strict: bool) -> tuple[list[str], list[str]]: ...

def convert_variables(variables: list[Variable], *targets: DTypeLike, device: str | None = None, dtype: DTypeLike | None = None) -> None: ...

def recurrent_step(mode: str, input: ArrayLike, weights: object, state: object) -> tuple[Array, Array]:
    """`h`, and `c` or None."""

def recurrent(mode: str, input: ArrayLike, weights: object, state: object, lengths: ArrayLike | None, options: tuple[bool, bool, float]) -> tuple[Array, Array, Array]:
    """The output, `h`, and `c` or None. The options are batch_first, bidirectional and dropout."""

def initial_cell(mode: str, input_size: int, hidden_size: int, bias: bool, dtype: DTypeLike) -> dict[str, Array]: ...

def initial_recurrent(mode: str, input_size: int, hidden_size: int, num_layers: int, options: tuple[bool, bool, float], dtype: DTypeLike) -> list[dict[str, Array]]:
    """The options are bias, bidirectional and dropout."""

def scaled_dot_product_attention(query: ArrayLike, key: ArrayLike, value: ArrayLike, attn_mask: ArrayLike | None = None, dropout_p: float = 0.0, is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False) -> Array:
    """`softmax(query @ key.mT * scale) @ value`, for shapes `(..., heads, length, depth)`.

    A bool mask is true where a query may see a key; a floating one is added to the scores.
    A query that may see no key gives zeros."""

def initial_projections(embed_dim: int, num_heads: int, dropout: float, bias: bool, add_bias_kv: bool, kdim: int, vdim: int, dtype: DTypeLike) -> dict[str, Array]: ...

def attend_in_heads(inputs: object, projections: object, num_heads: int, options: tuple[float, bool, bool], key_padding_mask: ArrayLike | None, attn_mask: ArrayLike | None, is_causal: bool, need_weights: bool) -> tuple[Array, Array | None]:
    """The options are dropout, add_zero_attn and batch_first."""

def load(path: PathLike) -> dict[str, Array]:
    """The arrays of a safetensors file, of a sharded checkpoint, or of a model's folder.

    They are mapped and not copied, so do not edit the file while they live. `save` may
    replace it."""

def load_metadata(path: PathLike) -> dict[str, str]:
    """The strings that were saved with what `load` would read."""

def save(path: PathLike, arrays: object, metadata: object, max_shard_size: int | None) -> None: ...

def check_config_in(folder: PathLike) -> None: ...

def encoder_layers(config: str, head: str) -> list[tuple[str, str, float, int | None]]:
    """Each one's name, class, epsilon or probability, and padding_idx."""

def random_weights(config: str, head: str) -> dict[str, Array]: ...

def read_weights(config: str, head: str, folder: PathLike, ignore_mismatched_sizes: bool, dtype: DTypeLike) -> tuple[dict[str, Array], list[str], dict[str, Array]]:
    """The weights, the layers that got random ones, and what else the checkpoint has."""

def write_model(config: str, head: str, folder: PathLike, weights: dict[str, Array]) -> None: ...

def encode(config: str, find: object, inputs: object, output_hidden_states: bool, output_attentions: bool, pool: bool) -> tuple[Array, Array | None, tuple[Array, ...] | None, tuple[Array, ...] | None]:
    """The inputs are ids, mask, token types, positions and embeddings."""

def answer(config: str, find: object, states: Array, start_positions: ArrayLike | None, end_positions: ArrayLike | None) -> tuple[Array | None, Array, Array]:
    """The loss, and the logits of starts and of ends."""

def classify(config: str, find: object, states: Array, pooled: Array | None, labels: ArrayLike | None) -> tuple[Array | None, Array]:
    """The loss and the logits."""

def conv1d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: ShapeLike = 1, padding: ShapeLike | str = 0, dilation: ShapeLike = 1, groups: int = 1, *, padding_mode: str = 'zeros') -> Array:
    """Convolves (batch, channels, length) with (out_channels, channels / groups, kernel)."""

def conv2d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: ShapeLike = 1, padding: ShapeLike | str = 0, dilation: ShapeLike = 1, groups: int = 1, *, padding_mode: str = 'zeros') -> Array:
    """Convolves (batch, channels, height, width) with (out_channels, channels / groups, kernel height, kernel width)."""

def conv_transpose1d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: ShapeLike = 1, padding: ShapeLike = 0, output_padding: ShapeLike = 0, groups: int = 1, dilation: ShapeLike = 1) -> Array:
    """The gradient of `conv1d` with respect to its input, as a layer."""

def conv_transpose2d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: ShapeLike = 1, padding: ShapeLike = 0, output_padding: ShapeLike = 0, groups: int = 1, dilation: ShapeLike = 1) -> Array:
    """The gradient of `conv2d` with respect to its input, as a layer."""

def initial_conv(layer: str, in_channels: int, out_channels: int, kernel_size: ShapeLike, bias: bool, dtype: DTypeLike, *options: object) -> tuple[Array, Array | None]: ...

def max_pool1d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, padding: ShapeLike = 0, dilation: ShapeLike = 1, ceil_mode: bool = False, return_indices: bool = False) -> typing.Any:
    """The largest in each window of the last axis; with `return_indices`, also its position."""

def max_pool2d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, padding: ShapeLike = 0, dilation: ShapeLike = 1, ceil_mode: bool = False, return_indices: bool = False) -> typing.Any:
    """The largest in each window of the last two axes; with `return_indices`, also its position."""

def avg_pool1d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, padding: ShapeLike = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Array:
    """The mean of each window of the last axis."""

def avg_pool2d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, padding: ShapeLike = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Array:
    """The mean of each window of the last two axes."""

def adaptive_avg_pool1d(input: ArrayLike, output_size: ShapeLike) -> Array:
    """The means of `output_size` nearly equal bins of the last axis."""

def adaptive_avg_pool2d(input: ArrayLike, output_size: ShapeLike | collections.abc.Sequence[int | None]) -> Array:
    """The means of nearly equal bins of the last two axes. A size of None is the input's."""

def batch_norm(input: ArrayLike, running_mean: ArrayLike | None, running_var: ArrayLike | None, weight: ArrayLike | None = None, bias: ArrayLike | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-05) -> Array:
    """Standardises each channel along axis 1, then scales and shifts. Training uses the batch's own statistics and updates the running ones, which must then be variables."""

def check_batch_norm(axes: int, num_features: int, eps: float, momentum: float | None, dtype: DTypeLike) -> None: ...

def run_batch_norm(axes: int, input: ArrayLike, state: tuple[Variable | None, ...], training: bool, eps: float, momentum: float | None, track_running_stats: bool) -> Array: ...

class GroupEngine:
    def get(self, arg: str, /) -> object: ...
    def set(self, arg0: str, arg1: object | None, /) -> None: ...

class OptimizerEngine:
    def __init__(self, arg0: str, arg1: collections.abc.Mapping[str, float], /) -> None: ...
    def add_param_group(self, arg0: collections.abc.Sequence[Variable], arg1: collections.abc.Mapping[str, float], /) -> GroupEngine: ...
    def minimize(self, arg0: collections.abc.Callable[..., typing.Any], arg1: collections.abc.Sequence[ArrayLike], /) -> list[Array]: ...
    def accumulate(self, arg0: collections.abc.Callable[..., typing.Any], arg1: collections.abc.Sequence[ArrayLike], /) -> list[Array]: ...
    def update(self, arg: object, /) -> None: ...
    def set_lr(self, arg: object | None, /) -> None: ...
    @property
    def clip_norm(self) -> object: ...
    @clip_norm.setter
    def clip_norm(self, arg: object, /) -> None: ...
    @property
    def clip_value(self) -> object: ...
    @clip_value.setter
    def clip_value(self, arg: object, /) -> None: ...
    @property
    def loss_scale(self) -> object: ...
    @loss_scale.setter
    def loss_scale(self, arg: object, /) -> None: ...
    @property
    def loss_scale_interval(self) -> object: ...
    @loss_scale_interval.setter
    def loss_scale_interval(self, arg: object, /) -> None: ...
    @property
    def skipped_steps(self) -> object: ...
    def save(self) -> tuple[int, list[tuple[dict[str, float], list[dict[str, Array]]]], dict[str, float]]: ...
    def load(self, arg0: int, arg1: collections.abc.Sequence[tuple[collections.abc.Mapping[str, float], collections.abc.Sequence[collections.abc.Mapping[str, ArrayLike]]]], arg2: collections.abc.Mapping[str, float], /) -> None: ...

def clip_grad_norm(arg0: object, arg1: object, /) -> tuple[list[Array], Array]: ...

def clip_grad_value(arg0: object, arg1: object, /) -> list[Array]: ...

class Schedule:
    @staticmethod
    def step(arg0: int, arg1: float, /) -> Schedule: ...
    @staticmethod
    def exponential(arg: float, /) -> Schedule: ...
    @staticmethod
    def cosine(arg0: int, arg1: float, /) -> Schedule: ...
    @staticmethod
    def linear(arg0: float, arg1: float, arg2: int, /) -> Schedule: ...
    @staticmethod
    def function(arg: collections.abc.Callable[..., typing.Any], /) -> Schedule: ...
    @staticmethod
    def sequence(arg0: collections.abc.Sequence[Schedule], arg1: collections.abc.Sequence[int], /) -> Schedule: ...

class SchedulerEngine:
    def __init__(self, arg0: OptimizerEngine, arg1: Schedule, /) -> None: ...
    def step(self) -> None: ...
    def save(self) -> tuple[int, int, list[float], list[float]]: ...
    def load(self, arg0: int, arg1: int, arg2: collections.abc.Sequence[float], arg3: collections.abc.Sequence[float], /) -> None: ...

class _data:
    """What `steppe.data` is made of."""
    class Epoch:
        def next(self) -> tuple[Array, ...] | None: ...
    class Batches:
        def __init__(self, arrays: object, batch_size: object | None, shuffle: bool, drop_last: bool, groups: object | None, bucket_by: object | None, shard: bool) -> None: ...
        def size(self) -> int: ...
        def epoch(self) -> int: ...
        def begin(self) -> _data.Epoch: ...
    @staticmethod
    def pad(sequences: object, length: int | None, side: str, truncate: str | None, value: ArrayLike) -> tuple[Array, Array]:
        """The padded sequences and their lengths."""

class ConstraintEngine:
    def description(self) -> str:
        """What a value must be."""
    def event_dim(self) -> int:
        """The axes of one value."""
    def is_discrete(self) -> bool:
        """Whether it holds integers."""
    def check(self, value: ArrayLike) -> Array:
        """Which are members."""
    def feasible_like(self, value: ArrayLike) -> Array:
        """A member."""
    def bijection(self) -> TransformEngine:
        """A map onto it."""

class TransformEngine:
    def forward(self, x: ArrayLike) -> Array:
        """The image."""
    def inverse(self, y: ArrayLike) -> Array:
        """The source."""
    def log_abs_det_jacobian(self, x: ArrayLike, y: ArrayLike) -> Array:
        """The stretch."""
    def domain(self) -> ConstraintEngine:
        """What it takes."""
    def codomain(self) -> ConstraintEngine:
        """What it gives."""
    def forward_shape(self, shape: ShapeLike) -> tuple[int, ...]:
        """The image's shape."""
    def inverse_shape(self, shape: ShapeLike) -> tuple[int, ...]:
        """The source's shape."""

class DistributionEngine:
    def name(self) -> str:
        """Its family."""
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one value."""
    def support(self) -> ConstraintEngine:
        """The values that it can take."""
    def parameter(self, name: str) -> Array | None:
        """A parameter, if it has it."""
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density."""
    def sample(self, sample_shape: ShapeLike) -> Array:
        """A draw."""
    def has_rsample(self) -> bool:
        """Whether draws have gradients."""
    def mean(self) -> Array:
        """The mean."""
    def variance(self) -> Array:
        """The variance."""
    def support_size(self) -> int | None:
        """How many values it can list."""
    def enumerate_support(self, expand: bool) -> Array:
        """Those values."""
    def expand(self, batch_shape: ShapeLike) -> DistributionEngine:
        """With a larger batch."""
    def to_event(self, dims: int | None) -> DistributionEngine:
        """With larger events."""
    def mask(self, mask: ArrayLike) -> DistributionEngine:
        """With some of the batch left out."""

def _distribution(kind: str, *arguments: object) -> DistributionEngine:
    """Makes one."""

def _constraint(kind: str, *arguments: object) -> ConstraintEngine:
    """Makes one."""

def _transform(kind: str, *arguments: object) -> TransformEngine:
    """Makes one."""

class SiteEngine:
    def fields(self) -> dict[str, typing.Any]: ...
    def log_prob(self) -> Array: ...

class SitesEngine:
    def count(self) -> int: ...
    def at(self, arg: int, /) -> SiteEngine: ...
    def log_prob_sum(self) -> Array: ...

class HandlerEngine:
    def close(self) -> None: ...
    def sites(self) -> SitesEngine: ...
    def indices(self) -> Array: ...

class MarkovEngine:
    def __init__(self) -> None: ...
    def enter(self, arg: int, /) -> None: ...
    def close(self) -> None: ...

class GuideEngine:
    def draw(self, arg: object, /) -> dict[str, typing.Any]: ...
    def median(self, arg: object, /) -> dict[str, typing.Any]: ...

class ObjectiveEngine:
    def __init__(self, arg: int, /) -> None: ...
    def knows_parameters(self) -> bool: ...
    def run(self, arg0: object, arg1: object, /) -> object: ...
    def hand_over(self, arg: object, /) -> None: ...
    def find_parameters(self, arg0: object, arg1: object, /) -> None: ...
    def loss(self, arg0: object, arg1: object, /) -> Array: ...
    def variables(self) -> dict[str, typing.Any]: ...
    def values(self, arg: bool, /) -> dict[str, typing.Any]: ...
    def load(self, arg0: object, arg1: bool, /) -> None: ...

def _sample(name: str, fn: object, obs: ArrayLike | None, enumerate: bool) -> Array:
    """A sample site."""

def _param(name: str, init: ArrayLike | None, constraint: object, adopt: bool) -> Array:
    """A parameter site; with `adopt`, one for the Variable `init`."""

def _deterministic(name: str, value: ArrayLike) -> Array:
    """A deterministic site."""

def _factor(name: str, log_factor: ArrayLike) -> None:
    """A factor site."""

def _subsample(name: str, size: int, subsample_size: int | None, subsample: ArrayLike | None) -> Array | None:
    """A plate's subsample."""

def _open_plate(name: str, size: int, subsample_size: int | None, subsample: ArrayLike | None, dim: int | None) -> HandlerEngine:
    """Begins a plate."""

def _open_trace() -> HandlerEngine:
    """Begins a handler."""

def _open_condition(data: object) -> HandlerEngine:
    """Begins a handler."""

def _open_substitute(data: object) -> HandlerEngine:
    """Begins a handler."""

def _open_replay(sites: SitesEngine) -> HandlerEngine:
    """Begins a handler."""

def _open_block(hides: object) -> HandlerEngine:
    """Begins a handler."""

def _open_scale(scale: ArrayLike) -> HandlerEngine:
    """Begins a handler."""

def _open_mask(mask: ArrayLike) -> HandlerEngine:
    """Begins a handler."""

def _log_density(model: object, values: object) -> Array:
    """A model's log density."""

def _decode(model: object, values: object, draw: bool) -> dict[str, Array]:
    """Values for a model's enumerated sites."""

def _guide(kind: str, init: object, init_scale: float) -> GuideEngine:
    """An automatic guide, as yet without a model."""

class _mcmc:
    """What the samplers are made of."""
    class Code:
        ...
    @staticmethod
    def check(settings: object) -> None:
        """Refuses options that are out of range."""
    @staticmethod
    def trace(operation: str, model: object, init: object) -> tuple[object, tuple[Array, ...]]:
        """Under jit: a model's compiled density, and what that needs of the data."""
    @staticmethod
    def sample(settings: object, code: object, arrays: object, model: object, report: object) -> tuple[dict[str, Array], dict[str, Array], bool]:
        """The draws, their statistics, and whether the run was interrupted."""
    @staticmethod
    def diagnose(draws: ArrayLike) -> tuple[Array, ...]:
        """The fields of Diagnostics."""
    @staticmethod
    def tabulate(summary: object) -> str:
        """Diagnostics by name, as a table."""
    @staticmethod
    def prior_predictive(model: object, draws: int, seed: int | None) -> dict[str, Array]:
        """Draws of every site."""
    @staticmethod
    def posterior_predictive(model: object, posterior: object, seed: int | None, decode: bool) -> dict[str, Array]:
        """Draws of the sites that a posterior lacks."""

class _distributed:
    """What `steppe.distributed` is made of."""
    @staticmethod
    def launched_processes() -> int: ...
    @staticmethod
    def init(communicator: object) -> None: ...
    @staticmethod
    def leave() -> None: ...
    @staticmethod
    def rank() -> int:
        """This process's place in the job, from 0 to `size() - 1`."""
    @staticmethod
    def size() -> int:
        """The number of processes in the job."""
    @staticmethod
    def all_reduce(x: ArrayLike, op: str = 'sum') -> Array:
        """The 'sum', 'mean', 'max' or 'min' of the ranks' values, element by element."""
    @staticmethod
    def broadcast(x: ArrayLike, root: int = 0) -> Array:
        """The value that `x` has on rank `root`."""
    @staticmethod
    def all_gather(x: ArrayLike) -> Array:
        """The ranks' values, stacked along a new first axis."""
    @staticmethod
    def barrier() -> None:
        """Returns once every rank has called it."""
    @staticmethod
    def data_parallel(optimizer: OptimizerEngine, bucket_bytes: int, overlap: bool) -> None: ...

class _training:
    """What `TrainingState` is made of."""
    @staticmethod
    def check(parts: dict[str, typing.Any]) -> None: ...
    @staticmethod
    def save(path: PathLike, parts: dict[str, typing.Any], values: dict[str, typing.Any]) -> None: ...
    @staticmethod
    def load(path: PathLike, parts: dict[str, typing.Any]) -> dict[str, typing.Any]: ...
    @staticmethod
    def resume(path: PathLike, parts: dict[str, typing.Any]) -> dict[str, typing.Any]: ...

class _profile:
    """What `steppe.profile` is made of."""
    @staticmethod
    def start() -> object:
        """Opens a profile on this thread."""
    @staticmethod
    def finish(profile: object) -> object:
        """Closes it, and gives its report."""
    @staticmethod
    def render(report: object, form: str) -> str:
        """As text, json, trace or html."""
    @staticmethod
    def describe_machine() -> str:
        """Measures its limits."""
    @staticmethod
    def is_profiling() -> bool:
        """Whether a profile watches this thread."""
    @staticmethod
    def wants_modules() -> bool:
        """Whether the lines of operations are being recorded."""
    @staticmethod
    def enter_module(name: str) -> int:
        """Returns what `leave_module` takes."""
    @staticmethod
    def leave_module(outer: int) -> None:
        """Goes back to the module that called it."""
    @staticmethod
    def forbid_repeats(change: int) -> None:
        """Enters or leaves `no_recompile`."""
    @staticmethod
    def source(file: str, line: int) -> int:
        """A line's id. Its derivative's has bit 31 set."""
    @staticmethod
    def sample(profile: object, source: int | None, seconds: float) -> None:
        """Says, from any thread, which line is running, or with None that an import is. Bit 31 is set within the array library."""
    @staticmethod
    def note(source: int, cause: str, seconds: float, evidence: str, remedy: str) -> None:
        """Adds to a front end's finding."""
    @staticmethod
    def set_library(name: str) -> None:
        """Says which library has compiled code that is not seen."""
    @staticmethod
    def used_device() -> None:
        """Says that another library has used a GPU."""
    @staticmethod
    def add_operation(source: int, name: str, seconds: float, overhead: float, work: tuple[int, ...], wide: bool, mark: str, shapes: str) -> None:
        """Another library's, which has just ended: its FLOPs, series, bytes and elements."""
    @staticmethod
    def rehearse(program: object) -> tuple[float, float]:
        """Calls it unknown to any profile, and gives the time that one would find running and outside."""
    @staticmethod
    def add_stage(source: int, tracing: bool, seconds: float) -> None:
        """Another library's tracing or compiling, which has just ended."""
    @staticmethod
    def add_compile(source: int, function: str, seconds: float, reason: str | None, anew: bool) -> None:
        """Another library's whole compile, with the reason if it is not the first."""

class _testing:
    """Switches for Steppe's own tests."""
    @staticmethod
    def use_reference_backend(enabled: bool) -> None:
        """Sends all later work to the scalar reference backend, or back."""
    @staticmethod
    def instruction_sets() -> list[str]:
        """Those that this build and machine have, best first."""
    @staticmethod
    def use_instruction_set(name: str) -> None:
        """Sends all later work to one instruction set, or with '' to the best."""
    @staticmethod
    def set_verify(enabled: bool) -> None:
        """Verifies the graph after each compiler pass."""
    @staticmethod
    def current_source() -> str:
        """The line to which a node made now would be attributed."""
