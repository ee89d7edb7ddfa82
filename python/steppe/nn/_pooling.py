"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from steppe import _core
from steppe._core import Array
from steppe.nn._convolution import Sizes
from steppe.nn._module import Module

if TYPE_CHECKING:
    from steppe._core import ArrayLike


class _Pool(Module):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode

    def _windows(self) -> tuple[Sizes, Sizes, Sizes]:
        return self.kernel_size, self.stride, self.padding

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation
        self.return_indices = return_indices

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dilation={self.dilation}, ceil_mode={self.ceil_mode}"


class MaxPool1d(_MaxPool):
    """The largest in each window of the last axis."""

    def forward(self, input: ArrayLike) -> Any:
        options = self.dilation, self.ceil_mode, self.return_indices
        return _core.max_pool1d(input, *self._windows(), *options)


class MaxPool2d(_MaxPool):
    """The largest in each window of the last two axes."""

    def forward(self, input: ArrayLike) -> Any:
        options = self.dilation, self.ceil_mode, self.return_indices
        return _core.max_pool2d(input, *self._windows(), *options)


class AvgPool1d(_Pool):
    """The mean of each window of the last axis."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, input: ArrayLike) -> Array:
        return _core.avg_pool1d(input, *self._windows(), self.ceil_mode, self.count_include_pad)


class AvgPool2d(_Pool):
    """The mean of each window of the last two axes."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: ArrayLike) -> Array:
        options = self.ceil_mode, self.count_include_pad, self.divisor_override
        return _core.avg_pool2d(input, *self._windows(), *options)


class _AdaptivePool(Module):
    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size: Any = output_size

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class AdaptiveAvgPool1d(_AdaptivePool):
    """The means of `output_size` nearly equal bins of the last axis."""

    def forward(self, input: ArrayLike) -> Array:
        return _core.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """The means of nearly equal bins of the last two axes. A size of None is the input's."""

    def forward(self, input: ArrayLike) -> Array:
        return _core.adaptive_avg_pool2d(input, self.output_size)
