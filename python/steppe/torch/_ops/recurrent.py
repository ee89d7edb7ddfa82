"""LSTM, GRU and plain recurrent layers and cells, as loops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import steppe as sp
from steppe import Array
from steppe._frontend import Unsupported
from steppe.nn import functional as F
from steppe.torch._memory import THEIR_TYPES, our_type
from steppe.torch._ops.common import cast, is_autocast, same_type, widened
from steppe.torch._ops.sampling import dropout
from steppe.torch._table import Autocast, define
from steppe.torch._tracer import current

# `h`, and then an LSTM's `c`.
Hidden = list[Array]
Cell = Callable[[Array, Array, Hidden], Hidden]


def _lstm(from_input: Array, from_state: Array, state: Hidden) -> Hidden:
    i, f, g, o = sp.split(from_input + from_state, 4, -1)
    c = sp.sigmoid(f) * state[1] + sp.sigmoid(i) * sp.tanh(g)
    return [sp.sigmoid(o) * sp.tanh(c), c]


def _gru(from_input: Array, from_state: Array, state: Hidden) -> Hidden:
    a, b = sp.split(from_input, 3, -1), sp.split(from_state, 3, -1)
    candidate = sp.tanh(a[2] + sp.sigmoid(a[0] + b[0]) * b[2])
    return [candidate + sp.sigmoid(a[1] + b[1]) * (state[0] - candidate)]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda a, b, _: [sp.tanh(a + b)],
    "rnn_relu": lambda a, b, _: [sp.relu(a + b)],
}


def _advance(cell: Cell, x: Array, state: Hidden, weights: Sequence[Array], biased: bool) -> Hidden:
    """The weights are those of the input and the state, their biases, and any projection."""
    biases = weights[2:4] if biased else (None, None)
    products = (x @ weights[0].T, state[0] @ weights[1].T)
    a, b = (p if bias is None else p + bias for p, bias in zip(products, biases))
    h, *rest = cell(a, b, state)
    return [F.linear(h, weights[-1]) if len(weights) % 2 else h, *rest]


def _step(cell: Cell, x: Array, hx: Any, *given: Array | None) -> Any:
    state = [hx] if isinstance(hx, Array) else list(hx)
    weights = [weight for weight in given if weight is not None]
    same_type(x, *state, *weights)
    if len(weights) == 3 or any(part.shape != (x.shape[0], weights[1].shape[1]) for part in state):
        raise ValueError("there is only one bias, or the state's shape is wrong")
    state = _advance(cell, widened(x), list(map(widened, state)), weights, len(weights) > 2)
    state = [cast(part, x.dtype) for part in state]
    return state[0] if isinstance(hx, Array) else tuple(state)


def _sweep(
    cell: Cell, x: Array, start: Hidden, weights: Sequence[Array], biased: bool, reverse: bool
) -> tuple[Hidden, Array]:
    def body(state: Hidden, item: Array) -> tuple[Hidden, Array]:
        state = _advance(cell, item, state, weights, biased)
        return state, state[0]

    current().has_loop = True
    return sp.scan(body, start, x, reverse=reverse)


def _types_under_autocast(
    name: str, x: Array, state: Hidden, weights: Sequence[Array]
) -> list[Any]:
    """They depend on whether PyTorch would use oneDNN or cuDNN, so a tiny layer is tried."""
    gates = weights[0].shape[0] // state[-1].shape[-1]
    filled = functools.partial(torch.ones, device=current().device)
    ones = [filled(1, 1, 1, dtype=THEIR_TYPES[part.dtype]) for part in (x, *state)]
    tiny = [filled(gates, 1, dtype=THEIR_TYPES[weights[0].dtype])] * 2
    hx = ones[1:] if name == "lstm" else ones[1]
    results = getattr(torch, name)(ones[0], hx, tiny, False, 1, 0.0, False, False, False)
    return [our_type(result.dtype) for result in results]


def _layers(
    name: str,
    x: Array,
    hx: Any,
    params: Sequence[Array],
    has_biases: bool,
    num_layers: int,
    chance: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    if not isinstance(has_biases, bool):
        raise Unsupported("a packed sequence has a shape that depends on values")
    state = [hx] if isinstance(hx, Array) else list(hx)
    directions = 1 + bidirectional
    each = len(params) // (num_layers * directions)
    if not is_autocast():
        same_type(x, *state, *params)
        types = [x.dtype] * (1 + len(state))
    elif each % 2:
        raise Unsupported("an LSTM with a projection is not supported under autocast")
    else:
        types = _types_under_autocast(name, x, state, params)
    x = widened(x.swapaxes(0, 1) if batch_first else x)
    if x.shape[0] == 0:
        raise ValueError("the sequence is empty")
    finals = []
    for layer in range(num_layers):
        x = dropout(x, chance, train and layer > 0)
        outputs = []
        for direction in range(directions):
            at = layer * directions + direction
            weights = params[at * each : (at + 1) * each]
            start = [widened(part[at]) for part in state]
            final, output = _sweep(_CELLS[name], x, start, weights, has_biases, direction == 1)
            finals.append(final)
            outputs.append(output)
        x = sp.concatenate(outputs, -1) if bidirectional else outputs[0]
    results = [x.swapaxes(0, 1) if batch_first else x, *map(sp.stack, zip(*finals))]
    return tuple(map(cast, results, types))


for kind, formula in _CELLS.items():
    define(f"torch.{kind}", functools.partial(_layers, kind))
    define(f"torch.{kind}_cell", functools.partial(_step, formula), autocast=Autocast.UNKNOWN)
