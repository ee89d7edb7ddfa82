"""What a PyTorch operation does, from its name and its tensors."""

import math
from typing import Any

import torch

# These are the engine's own bounds for a wasteful array.
_LARGE = 1 << 18
_OUTER_GROWTH = 64
SAMPLES = 256
# For each product, the place of its left operand.
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
_LOOKUPS = frozenset({"embedding", "index", "index_select", "gather"})
_MOVES = _LOOKUPS | {"_to_copy", "copy_", "clone", "cat", "stack", "fill_", "zero_"}
_FUSED_LAYERS = frozenset({"_transformer_encoder_layer_fwd", "_native_multi_head_attention"})
_SERIES = frozenset(
    {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfinv", "lgamma", "digamma"}
    | {"sin", "cos", "gelu", "silu", "softplus", "_softmax", "_log_softmax"}
)
# How the names start of operations whose work is not a pass over their elements, nor counted here.
_UNCOUNTED = (
    *("linalg_", "_linalg_", "cholesky", "triangular_solve", "_fft_", "sort", "_unique"),
    *("_cdist", "_euclidean_dist", "_ctc_loss", "_trilinear", "addbmm", "_embedding_bag"),
)


def tensors_in(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def is_plain(tensor: Any) -> bool:
    """Whether it has a shape, and elements in memory of its own."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
    )


def is_countable(operation: Any, name: str) -> bool:
    return operation.namespace == "aten" and not name.startswith(_UNCOUNTED)


def count_work(name: str, args: Any, inputs: list[Any], outputs: list[Any]) -> tuple[int, ...]:
    """Its FLOPs, those of them that take a series, its bytes, and its most elements."""
    flops = _count_flops(name, args, inputs, outputs)
    touched = outputs * 2 if name in _LOOKUPS else inputs + outputs
    traffic = sum(x.nbytes for x in touched if x.is_contiguous() or 0 not in x.stride())
    elements = max((x.numel() for x in touched), default=0)
    return flops, flops if name in _SERIES else 0, traffic, elements


def _count_flops(name: str, args: Any, inputs: list[Any], outputs: list[Any]) -> Any:
    if not inputs or not outputs or name in _MOVES or not outputs[0].is_floating_point():
        return 0
    if name in _PRODUCTS:
        return 2 * outputs[0].numel() * args[_PRODUCTS[name]].shape[-1]
    if name == "convolution":
        positions = args[0] if args[6] else outputs[0]  # By whether it is transposed.
        return 2 * positions.numel() * math.prod(args[1].shape[1:])
    if name == "convolution_backward":
        positions = args[1] if args[7] else args[0]
        return 2 * positions.numel() * math.prod(args[2].shape[1:]) * sum(args[10][:2])
    if name.startswith("mkldnn_rnn_layer"):
        forward = 2 * math.prod(args[0].shape[:-1]) * (args[1].numel() + args[2].numel())
        return forward * (2 if name.endswith("backward") else 1)
    if name.startswith("_scaled_dot_product"):
        query, key = args[1:3] if name.endswith("backward") else args[:2]
        return (10 if name.endswith("backward") else 4) * query.numel() * key.shape[-2]
    if name in _FUSED_LAYERS:
        batch, length, width = args[0].shape
        weights = sum(x.numel() for x in inputs if x.dim() == 2 and x.is_floating_point())
        return 2 * batch * length * (weights + 2 * length * width)
    return max(inputs[0].numel(), outputs[0].numel())


def find_waste(operation: Any, name: str, inputs: list[Any], output: Any) -> tuple[str, str]:
    """`sparse` or `outer` with the shapes, if a product or a broadcast is of that kind."""
    if name in _PRODUCTS and any(map(_is_nearly_empty, inputs)):
        mark = "sparse"
    elif torch.Tag.pointwise in operation.tags and _is_outer(inputs, output):
        mark = "outer"
    else:
        return "", ""
    return mark, " and ".join(str(tuple(x.shape)) for x in inputs) + f" to {tuple(output.shape)}"


def _is_outer(inputs: list[Any], output: Any) -> bool:
    size = output.numel()
    is_large = size >= _LARGE and output.is_floating_point()
    return is_large and all(x.numel() * _OUTER_GROWTH <= size for x in inputs)


def _is_nearly_empty(tensor: Any) -> bool:
    """Only of a constant 0/1 matrix, since what follows a ReLU may be mostly zeros too."""
    if tensor.numel() < _LARGE or tensor.requires_grad:
        return False
    sample = sample_of(tensor)
    filled = sample[sample != 0]
    return len(filled) <= SAMPLES // 20 and bool((filled == 1).all())


def sample_of(tensor: Any) -> Any:
    return tensor.take(torch.arange(SAMPLES) * 2654435761 % tensor.numel())
