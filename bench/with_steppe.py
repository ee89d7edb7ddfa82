"""The workloads in Steppe."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import steppe as sp
import steppe.nn.functional as F
import workloads
from steppe import models, nn, optim, prob
from workloads import (
    DROPOUT,
    EMBEDDING,
    FEATURES,
    HIDDEN,
    LEARNING_RATE,
    LM_VOCABULARY,
    LM_WIDTH,
    STATE,
    VOCABULARY,
    Layer,
    Training,
)

State = tuple[sp.Array, sp.Array]
Reader = Callable[[nn.LSTM, sp.Array], sp.Array]
"""From a batch of sequences to the last hidden state of each."""


def network(hidden: int = HIDDEN) -> nn.Module:
    sp.random.seed(0)
    return nn.Sequential(
        nn.Linear(FEATURES, hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, 1),
    )


def choice_loss(net: nn.Module, x: sp.Array, won: sp.Array, groups: sp.Array) -> sp.Array:
    """Softmax within each group. It repeats the network and `exp`, which the peers do not."""
    score: sp.Array = net(x)[:, 0] - net(x).mean()
    if groups.ndim == 2:
        total = sp.exp(score) @ groups
    else:
        total = sp.segment_sum(sp.exp(score), groups, x.shape[0])[groups]
    return -(won * sp.log(sp.exp(score) / total)).sum()


def training_step(
    loss: Callable[..., sp.Array] = choice_loss, lr: float = LEARNING_RATE, hidden: int = HIDDEN
) -> Callable[..., sp.Array]:
    """A compiled step of Adam for a new network, which `loss` takes before the batch."""
    net = network(hidden)
    optimizer = optim.Adam(net.parameters(), lr=lr)
    return sp.jit(lambda *batch: optimizer.minimize(lambda: loss(net, *batch)))


def train(dense: bool) -> Training:
    step = training_step()
    batch = [sp.asarray(array) for array in workloads.choices(dense)]
    return workloads.time_training(lambda: float(step(*batch)))


def cell(lstm: nn.LSTM, state: State, x: sp.Array) -> State:
    """One step of an LSTM, as a user would write it."""
    weights = dict(lstm.named_parameters())
    h, memory = state
    gates = x @ weights["weight_ih_l0"].T + weights["bias_ih_l0"]
    gates = gates + h @ weights["weight_hh_l0"].T + weights["bias_hh_l0"]
    i, f, g, o = sp.split(gates, 4, axis=-1)
    memory = sp.sigmoid(f) * memory + sp.sigmoid(i) * sp.tanh(g)
    return sp.sigmoid(o) * sp.tanh(memory), memory


def first_state(x: sp.Array) -> State:
    zeros = sp.zeros((x.shape[0], STATE))
    return zeros, zeros


def by_layer(lstm: nn.LSTM, x: sp.Array) -> sp.Array:
    h: sp.Array = lstm(x)[1][0]
    return h[-1]


def by_scan(lstm: nn.LSTM, x: sp.Array) -> sp.Array:
    state: State = sp.scan(
        lambda state, x: (cell(lstm, state, x), None), first_state(x), x.swapaxes(0, 1)
    )[0]
    return state[0]


def by_python_loop(lstm: nn.LSTM, x: sp.Array) -> sp.Array:
    state = first_state(x)
    for t in range(x.shape[1]):
        state = cell(lstm, state, x[:, t])
    return state[0]


class Reviews:
    """An LSTM that classifies reviews. A call takes one compiled step of Adam."""

    def __init__(self, read: Reader = by_layer, state: int = STATE) -> None:
        sp.random.seed(0)
        embed, head = nn.Embedding(VOCABULARY, EMBEDDING), nn.Linear(state, 1)
        lstm, drop = nn.LSTM(EMBEDDING, state, batch_first=True), nn.Dropout(DROPOUT)
        optimizer = optim.Adam(nn.ModuleList([embed, lstm, head]).parameters(), lr=LEARNING_RATE)

        def loss(tokens: sp.Array, labels: sp.Array) -> sp.Array:
            logits = head(drop(read(lstm, drop(embed(tokens)))))[:, 0]
            return F.binary_cross_entropy_with_logits(logits, labels)

        self.step = sp.jit(lambda *batch: optimizer.minimize(loss, *batch))
        self._batch = [sp.asarray(array) for array in workloads.reviews()]

    def __call__(self) -> float:
        return float(self.step(*self._batch))


def train_lstm() -> Training:
    return workloads.time_training(Reviews())


def language_step(dtype: str, layers: int = workloads.LM_LAYERS) -> Any:
    sp.random.seed(0)
    embed, head = nn.Embedding(LM_VOCABULARY, LM_WIDTH), nn.Linear(LM_WIDTH, LM_VOCABULARY)
    blocks = workloads.language_blocks(nn, layers)
    model = nn.ModuleList([embed, blocks, head]).to(getattr(sp, dtype))
    optimizer = sp.distributed.data_parallel(optim.Adam(model.parameters(), lr=LEARNING_RATE))

    def loss(tokens: sp.Array, target: sp.Array) -> sp.Array:
        x = embed(tokens)
        for block in blocks:
            x = x + block(x)
        logits = head(x).astype(sp.float32).reshape(-1, LM_VOCABULARY)
        return F.cross_entropy(logits, target.reshape(-1))

    return sp.jit(lambda *batch: optimizer.minimize(loss, *batch))


def train_language(dtype: str) -> Training:
    step, batch = language_step(dtype), workloads.texts()
    return workloads.time_training(lambda: float(step(*batch)))


def compiled_bert() -> Any:
    sp.random.seed(0)
    return sp.jit(models.BertForQuestionAnswering(models.BertConfig()).eval())


def answer(_exported: str) -> Training:
    model = compiled_bert()
    return workloads.time_requests(lambda tokens: model(tokens).start_logits[0, 0])


def schools(effect: sp.Array, error: sp.Array) -> None:
    mu = prob.sample("mu", prob.Normal(0, 5))
    tau = prob.sample("tau", prob.HalfCauchy(5))
    z = prob.sample("z", prob.Normal(0, 1).expand([8]))
    prob.sample("y", prob.Normal(mu + tau * z, error), obs=effect)


def draw_schools(*data: object, warmup: int = 1000, draws: int = 1000) -> Any:
    return prob.nuts(schools, *data, warmup=warmup, draws=draws, seed=0, progress=False)["mu"]


def sample_schools() -> tuple[float, float]:
    return workloads.time_schools(draw_schools)


def time_expression(expression: str) -> float:
    return workloads.time_expression(expression, sp, sp.asarray)


def product_gflops(side: int, dtype: str) -> float:
    return workloads.product_gflops(side, dtype, sp.asarray)


@lru_cache(1)
def layer_passes(layer: Layer, batch: int) -> list[Callable[[], object]]:
    module = getattr(nn, layer.name)(*layer.arguments)
    x = sp.asarray(workloads.normal(batch, layer.channels, layer.side, layer.side))
    if layer.is_first:
        y, pullback = sp.vjp(lambda module: module(x), module)
    else:
        y, pullback = sp.vjp(lambda module, x: module(x), module, x)
    passes: list[Callable[[], object]] = [partial(module, x), partial(pullback, y)]
    for warm_up in passes:
        warm_up()
    return passes


def layer_seconds(layer: Layer, batch: int) -> list[float]:
    return workloads.median_seconds(*layer_passes(layer, batch))


def hmm(y: sp.Array) -> None:
    """The naive loop, with a site for each state and each observation."""
    states, tones = workloads.HIDDEN_STATES, workloads.TONES
    move = prob.sample("move", prob.Dirichlet(0.9 * sp.eye(states) + 0.1).to_event(1))
    emit = prob.sample("emit", prob.Beta(0.1, 0.9).expand([states, tones]).to_event(2))
    with prob.plate("sequences", y.shape[0]):
        state: sp.Array | int = 0
        for t in prob.markov(range(y.shape[1])):
            state = prob.sample(f"x{t}", prob.Categorical(move[state]), enumerate=True)
            prob.sample(f"y{t}", prob.Bernoulli(emit[state]).to_event(1), obs=y[:, t])


def map_step(model: Callable[[sp.Array], None], data: sp.Array) -> Callable[[], float]:
    """A step of SVI towards the model's mode."""
    sp.random.seed(0)
    svi = prob.SVI(
        model, prob.AutoDelta(model), lambda params: optim.Adam(params, workloads.HMM_LEARNING_RATE)
    )
    return lambda: float(svi.step(data))


def train_hmm(beats: int = workloads.BEATS) -> Training:
    return workloads.time_training(map_step(hmm, sp.asarray(workloads.notes(beats))))
