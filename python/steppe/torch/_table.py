"""The table from PyTorch's functions to Steppe's operations, which `_ops` fills.

A rule has the parameters of the PyTorch function, so a call that it does not expect fails to bind
and falls back. It gets arrays for tensors and Steppe's sizes for symbolic ints.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Kind(enum.Enum):
    NEW = enum.auto()
    """Gives new tensors, whose gradients reach every argument."""
    CONSTANT = enum.auto()
    """Gives new tensors with no gradient."""
    CONVERT = enum.auto()
    """Gives its first argument itself, or a new tensor whose gradient reaches only that."""
    VIEW = enum.auto()
    """Gives a `View` of its first argument, or a tuple of them."""
    QUERY = enum.auto()
    """Gives something that is no tensor."""
    RAW = enum.auto()
    """Gets the tracer and the arguments as they are."""


class Autocast(enum.Enum):
    """What autocast does to the floating arguments. An entry gives that for the CPU."""

    KEEP = enum.auto()
    LOWER = enum.auto()
    FLOAT = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Entry:
    name: str
    rule: Callable[..., Any]
    kind: Kind
    autocast: Autocast
    in_place: bool


TABLE: dict[Any, Entry] = {}

_GPU_AUTOCAST = {
    Autocast.LOWER: "addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv_transpose1d "
    "conv_transpose2d einsum gru_cell linear lstm_cell matmul mm mv prelu rmatmul rnn_relu_cell "
    "rnn_tanh_cell scaled_dot_product_attention vecdot",
    Autocast.FLOAT: "binary_cross_entropy_with_logits cosh cosine_embedding_loss cosine_similarity "
    "cross_entropy cumsum dist erfinv exp expm1 group_norm hinge_embedding_loss huber_loss "
    "interpolate kl_div l1_loss layer_norm log log10 log1p log2 log_softmax logsumexp "
    "margin_ranking_loss mse_loss nll_loss norm pairwise_distance pow prod rdiv reciprocal "
    "rms_norm rpow rsqrt sinh smooth_l1_loss soft_margin_loss softmax softplus square sum tan "
    "triplet_margin_loss vector_norm",
    Autocast.UNKNOWN: "binary_cross_entropy weight_norm",
}
AUTOCAST_ON_GPU = {name: kind for kind, names in _GPU_AUTOCAST.items() for name in names.split()}
"""By the name of an entry, without underscores at its ends. Any other keeps its types."""

_NAMESPACES = {
    "": (torch, torch.Tensor),
    "torch": (torch,),
    "Tensor": (torch.Tensor,),
    "F": (torch.nn.functional,),
    "special": (torch.special,),
    "linalg": (torch.linalg,),
}


def define(
    names: str, rule: Callable[..., Any], kind: Kind = Kind.NEW, autocast: Autocast = Autocast.KEEP
) -> None:
    """Enters the functions and methods of these names, and their forms that work in place."""
    for name in names.split():
        prefix, _, base = name.rpartition(".")
        is_operator = base.startswith("__")
        spellings = {base: base.endswith("_") and not is_operator}
        if kind in (Kind.NEW, Kind.CONSTANT):
            spellings[f"__i{base[2:]}" if is_operator else f"{base}_"] = True
        for spelling, in_place in spellings.items():
            for namespace in _NAMESPACES[prefix]:
                found = getattr(namespace, spelling, None)
                if found is not None:
                    function = found if callable(found) else getattr(found, "__get__", None)
                    TABLE[function] = Entry(spelling, rule, kind, autocast, in_place)
    TABLE.pop(None, None)


def op(
    names: str, kind: Kind = Kind.NEW, autocast: Autocast = Autocast.KEEP
) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        define(names, rule, kind, autocast)
        return rule

    return enter
