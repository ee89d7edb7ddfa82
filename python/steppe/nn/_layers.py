"""Layers with weights or a mode, and those that only change a shape."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from steppe import _core
from steppe._core import Array, float32
from steppe.nn._module import Module, Parameter

if TYPE_CHECKING:
    from steppe._core import ArrayLike, DTypeLike


class Linear(Module):
    """`input @ weight.T + bias`, in the weight's type."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DTypeLike = float32
    ) -> None:
        super().__init__()
        self.in_features = operator.index(in_features)
        self.out_features = operator.index(out_features)
        self.weight = Parameter(self._initial((out_features, in_features), dtype))
        self.bias = Parameter(self._initial((out_features,), dtype)) if bias else None

    def _initial(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return _core.initial_linear(shape, self.in_features, dtype)

    def reset_parameters(self) -> None:
        """Draws the weight and bias again, uniform within `1 / sqrt(in_features)` of 0."""
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                parameter.assign(self._initial(parameter.shape, parameter.dtype))

    def forward(self, input: ArrayLike) -> Array:
        return _core.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Embedding(Module):
    """A table with a row for each id. Row `padding_idx` starts as zeros and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = float32,
    ) -> None:
        super().__init__()
        self.num_embeddings = operator.index(num_embeddings)
        self.embedding_dim = operator.index(embedding_dim)
        self.padding_idx = padding_idx
        self.weight = Parameter(self._initial(dtype))
        if padding_idx is not None:
            self.padding_idx = operator.index(padding_idx) % self.num_embeddings

    def _initial(self, dtype: DTypeLike) -> Array:
        return _core.initial_embedding(
            self.num_embeddings, self.embedding_dim, self.padding_idx, dtype
        )

    def reset_parameters(self) -> None:
        """Draws the table again, standard normal."""
        self.weight.assign(self._initial(self.weight.dtype))

    def forward(self, input: ArrayLike) -> Array:
        return _core.embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class _Norm(Module):
    def __init__(
        self, sizes: int | Sequence[int], eps: Any, elementwise_affine: bool, dtype: DTypeLike
    ) -> None:
        super().__init__()
        shape = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else [sizes]))
        self.normalized_shape = shape
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.weight = Parameter(_core.ones(shape, dtype)) if elementwise_affine else None

    def reset_parameters(self) -> None:
        """Sets the weight to 1."""
        if self.weight is not None:
            _core.ones_(self.weight)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        )


class LayerNorm(_Norm):
    """Standardises over the last axes, of sizes `normalized_shape`, then scales and shifts."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = float32,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, dtype)
        has_bias = elementwise_affine and bias
        self.bias = Parameter(_core.zeros(self.normalized_shape, dtype)) if has_bias else None

    def reset_parameters(self) -> None:
        """Sets the weight to 1 and the bias to 0."""
        super().reset_parameters()
        if self.bias is not None:
            _core.zeros_(self.bias)

    def forward(self, input: ArrayLike) -> Array:
        return _core.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides by the root of the mean square over the last axes, then scales."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike = float32,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, dtype)

    def forward(self, input: ArrayLike) -> Array:
        return _core.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class Dropout(Module):
    """While training, zeroes each element with probability `p` and divides the rest by `1 - p`.

    Arrays are immutable, so `inplace` changes nothing.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"[Dropout] the probability must be from 0 to 1: {p}")
        self.p = p

    def forward(self, input: ArrayLike) -> Array:
        return _core.dropout(input, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch's."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: ArrayLike) -> Array:
        return _core.flatten(input, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input
