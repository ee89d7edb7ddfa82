"""The workloads in Steppe. `check.py` runs this file with the name of one."""

import math
import sys
from collections.abc import Callable
from functools import partial

import inputs
import measure
import steppe as sp
import steppe.nn.functional as F
from inputs import DEVICE, LEARNING_RATE, Batch, Hmm, Lm, Lstm, Qa, Tabular
from measure import Answer, Step
from steppe import nn, optim, prob
from steppe._core import _cuda

State = tuple[sp.Array, sp.Array]


def training(
    model: nn.Module, loss: Callable[..., sp.Array], batch: Batch, lr: float = LEARNING_RATE
) -> Step:
    optimizer = optim.Adam(model.to(DEVICE).parameters(), lr=lr)
    step = sp.jit(lambda *arrays: optimizer.minimize(loss, *arrays))
    arrays = [sp.asarray(array, device=DEVICE) for array in batch]
    sp.synchronize()
    return lambda: float(step(*arrays))


def tabular() -> Step:
    features, hidden = Tabular.features, Tabular.hidden
    layers = [nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    net = nn.Sequential(*layers, nn.Linear(hidden, 1))

    def loss(x: sp.Array, won: sp.Array, groups: sp.Array) -> sp.Array:
        # It repeats the network and `exp`, which the peers do not.
        score: sp.Array = net(x)[:, 0] - net(x).mean()
        total = sp.segment_sum(sp.exp(score), groups, x.shape[0])[groups]
        return -(won * sp.log(sp.exp(score) / total)).sum()

    return training(net, loss, inputs.tabular_batch())


def lstm(by_hand: bool = False) -> Step:
    embed, head = nn.Embedding(Lstm.vocabulary, Lstm.embedding), nn.Linear(Lstm.hidden, 1)
    rnn, drop = nn.LSTM(Lstm.embedding, Lstm.hidden, batch_first=True), nn.Dropout(Lstm.dropout)
    w_input, w_hidden, b_input, b_hidden = rnn.parameters()

    def cell(state: State, x: sp.Array) -> tuple[State, None]:
        hidden, memory = state
        gates = x @ w_input.T + b_input + hidden @ w_hidden.T + b_hidden
        i, f, g, o = sp.split(gates, 4, axis=-1)
        memory = sp.sigmoid(f) * memory + sp.sigmoid(i) * sp.tanh(g)
        return (sp.sigmoid(o) * sp.tanh(memory), memory), None

    def loss(tokens: sp.Array, labels: sp.Array) -> sp.Array:
        x = drop(embed(tokens))
        if by_hand:
            start = sp.zeros((x.shape[0], Lstm.hidden))
            (hidden, _), _ = sp.scan(cell, (start, start), sp.moveaxis(x, 1, 0))
        else:
            hidden = rnn(x)[1][0][-1]
        return F.binary_cross_entropy_with_logits(head(drop(hidden))[:, 0], labels)

    return training(nn.ModuleList([embed, drop, rnn, head]), loss, inputs.lstm_batch())


class BertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (
            nn.Linear(Qa.width, Qa.width) for _ in range(4)
        )
        self.up, self.down = nn.Linear(Qa.width, Qa.inner), nn.Linear(Qa.inner, Qa.width)
        self.first_norm, self.second_norm = (nn.LayerNorm(Qa.width, 1e-12) for _ in range(2))

    def forward(self, x: sp.Array) -> sp.Array:
        depth = Qa.width // Qa.heads
        q, k, v = (
            project(x).reshape(*x.shape[:2], Qa.heads, depth).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = F.softmax(q @ k.mT / math.sqrt(depth)) @ v
        x = self.first_norm(x + self.mix(attended.swapaxes(1, 2).reshape(x.shape)))
        output: sp.Array = self.second_norm(x + self.down(F.gelu(self.up(x))))
        return output


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions, self.segments = (
            nn.Embedding(rows, Qa.width) for rows in (Qa.vocabulary, Qa.positions, 2)
        )
        self.norm = nn.LayerNorm(Qa.width, 1e-12)
        self.layers = nn.Sequential(*(BertLayer() for _ in range(Qa.layers)))
        self.head = nn.Linear(Qa.width, 2)

    def forward(self, tokens: sp.Array) -> State:
        """The logits of the answer's start and end."""
        x = self.words(tokens) + self.segments(sp.zeros_like(tokens))
        x = self.norm(x + self.positions(sp.arange(tokens.shape[1])))
        logits = self.head(self.layers(x))
        return logits[..., 0], logits[..., 1]


def qa() -> Answer:
    model = sp.jit(Bert().eval().to(DEVICE))
    sp.synchronize()
    return lambda tokens: float(model(tokens)[0][0, 0])


def hmm() -> Step:
    def model(y: sp.Array) -> None:
        move = prob.sample("move", prob.Dirichlet(0.9 * sp.eye(Hmm.states) + 0.1).to_event(1))
        emit = prob.sample("emit", prob.Beta(0.1, 0.9).expand([Hmm.states, Hmm.tones]).to_event(2))
        with prob.plate("sequences", y.shape[0]):
            state: sp.Array | int = 0
            for t in prob.markov(range(y.shape[1])):
                state = prob.sample(f"x{t}", prob.Categorical(move[state]), enumerate=True)
                prob.sample(f"y{t}", prob.Bernoulli(emit[state]).to_event(1), obs=y[:, t])

    svi = prob.SVI(model, prob.AutoDelta(model), lambda params: optim.Adam(params, lr=0.05))
    y = sp.asarray(inputs.hmm_batch(), device=DEVICE)
    return lambda: float(svi.step(y))


def lm() -> Step:
    d = Lm.width
    blocks = nn.ModuleList()
    for _ in range(Lm.layers):
        mix: list[nn.Module] = [nn.Linear(d, 3 * d), nn.Linear(3 * d, d), nn.Linear(d, d)]
        feed = [nn.Linear(d, 4 * d), nn.ReLU(), nn.Linear(4 * d, d)]
        for part in (mix, feed):
            blocks.append(nn.Sequential(nn.LayerNorm(d), *part, nn.Dropout(Lm.dropout)))
    embed, head = nn.Embedding(Lm.vocabulary, d, padding_idx=0), nn.Linear(d, Lm.vocabulary)

    def loss(tokens: sp.Array, targets: sp.Array) -> sp.Array:
        x = embed(tokens)
        for block in blocks:
            x = x + block(x)
        logits = head(x).astype(sp.float32)
        return F.cross_entropy(logits.reshape(-1, Lm.vocabulary), targets.reshape(-1))

    model = nn.ModuleList([embed, blocks, head]).to(sp.bfloat16)
    return training(model, loss, inputs.lm_batch(), Lm.learning_rate)


def main(workload: str) -> None:
    sp.random.seed(0)
    if workload == "qa":
        measure.time_requests(qa, compiles_long=False)
    else:
        makers: dict[str, Callable[[], Step]]
        makers = {"tabular": tabular, "lstm": lstm, "hmm": hmm, "lm": lm}
        makers["cell"] = partial(lstm, by_hand=True)
        measure.time_training(makers[workload], compiles_long=False)
    if DEVICE == "cuda":
        counts = _cuda.statistics()
        measure.report(
            {
                "kernels": counts["kernels_compiled"],
                "NVRTC ms": counts["kernel_ms"],
                "peak MB": counts["peak_bytes"] / 2**20,
                "replays": counts["graphs_replayed"],
            }
        )


if __name__ == "__main__":
    main(sys.argv[1])
