"""The workloads in plain JAX, with the whole step compiled and its state donated."""

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax  # type: ignore[import-not-found, unused-ignore]
import jax.numpy as jnp  # type: ignore[import-not-found, unused-ignore]

import workloads
from workloads import (
    DROPOUT,
    EMBEDDING,
    FEATURES,
    HEADS,
    HIDDEN,
    LAYERS,
    LEARNING_RATE,
    LM_DROPOUT,
    LM_LAYERS,
    LM_VOCABULARY,
    LM_WIDTH,
    POSITIONS,
    STATE,
    TOKENS,
    VOCABULARY,
    WIDTH,
    Training,
)

Layers = list[tuple[jax.Array, ...]]
Loss = Callable[..., jax.Array]
"""Takes the layers, the number of steps so far, and a batch."""


class Adam(NamedTuple):
    layers: Layers
    mean: Layers
    square: Layers
    steps: jax.Array


def linear(rows: int, columns: int) -> tuple[jax.Array, ...]:
    return jnp.asarray(workloads.normal(rows, columns) / (3 * rows) ** 0.5), jnp.zeros(columns)


def choice_loss(
    layers: Layers, _: jax.Array, x: jax.Array, won: jax.Array, groups: jax.Array
) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    weight, bias = layers[-1]
    score = (x @ weight + bias)[:, 0]
    odds = jnp.exp(score - score.mean())
    if groups.ndim == 2:
        total = odds @ groups
    else:
        total = jax.ops.segment_sum(odds, groups, len(odds))[groups]
    return -(won * jnp.log(odds / total)).sum()


def review_loss(layers: Layers, steps: jax.Array, tokens: jax.Array, label: jax.Array) -> jax.Array:
    (table,), (from_input, bias), (from_state,), (weight, offset) = layers
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0), steps.astype(int)))

    def drop(key: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.where(jax.random.bernoulli(key, DROPOUT, x.shape), 0, x / (1 - DROPOUT))

    def cell(state: tuple[jax.Array, ...], x: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        h, memory = state
        i, f, g, o = jnp.split(x @ from_input + h @ from_state + bias, 4, axis=-1)
        memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(memory), memory), None

    zeros = jnp.zeros((len(tokens), STATE))
    (h, _), _ = jax.lax.scan(cell, (zeros, zeros), drop(keys[0], table[tokens.T]))
    logits = (drop(keys[1], h) @ weight + offset)[:, 0]
    return (jax.nn.softplus(logits) - label * logits).mean()


def update(loss_of: Loss, state: Adam, *batch: jax.Array) -> tuple[Adam, jax.Array]:
    loss, grads = jax.value_and_grad(loss_of)(state.layers, state.steps, *batch)
    steps = state.steps + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, grads)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, state.square, grads)

    def descend(value: jax.Array, m: jax.Array, s: jax.Array) -> jax.Array:
        scale = jnp.sqrt(s / (1 - 0.999**steps)) + 1e-8
        return value - LEARNING_RATE * m / (1 - 0.9**steps) / scale

    return Adam(jax.tree.map(descend, state.layers, mean, square), mean, square, steps), loss


def time_adam(loss_of: Loss, layers: Layers, arrays: Iterable[Any]) -> Training:
    batch = jax.block_until_ready([jnp.asarray(array) for array in arrays])
    compiled = jax.jit(partial(update, loss_of), donate_argnums=0)
    mean, square = (jax.tree.map(jnp.zeros_like, layers) for _ in range(2))
    state = Adam(layers, mean, square, jnp.zeros(()))

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, *batch))
        return float(loss)

    return workloads.time_training(step)


def train(dense: bool) -> Training:
    layers = [linear(*sizes) for sizes in pairwise([FEATURES, HIDDEN, HIDDEN, 1])]
    return time_adam(choice_loss, layers, workloads.choices(dense))


def sample_schools() -> tuple[float, float]:
    numpyro = importlib.import_module("numpyro")
    numpyro.enable_x64()
    numpyro.set_host_device_count(4)
    dist = numpyro.distributions

    def model(effect: jax.Array, error: jax.Array) -> None:
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfCauchy(5))
        z = numpyro.sample("z", dist.Normal(0, 1).expand([8]))
        numpyro.sample("y", dist.Normal(mu + tau * z, error), obs=effect)

    options = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4, "progress_bar": False}
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), **options)
    return workloads.time_schools(
        lambda *data: mcmc.run(jax.random.key(0), *data) or mcmc.get_samples()["mu"]
    )


def train_lstm() -> Training:
    table = jnp.asarray(workloads.normal(VOCABULARY, EMBEDDING))
    layers = [
        (table,),
        linear(EMBEDDING, 4 * STATE),
        linear(STATE, 4 * STATE)[:1],
        linear(STATE, 1),
    ]
    return time_adam(review_loss, layers, workloads.reviews())


def language_loss(
    layers: Layers, steps: jax.Array, tokens: jax.Array, target: jax.Array
) -> jax.Array:
    (table,), *blocks, (weight, bias) = layers
    key = jax.random.fold_in(jax.random.key(0), steps.astype(int))
    x = table[tokens]
    for number, (gain, shift, *linears) in enumerate(blocks):
        y = jax.nn.standardize(x) * gain + shift
        for i in range(0, len(linears), 2):
            y = y @ linears[i] + linears[i + 1]
            y = jax.nn.relu(y) if number % 2 == 1 and i == 0 else y
        dropped = jax.random.bernoulli(jax.random.fold_in(key, number), LM_DROPOUT, y.shape)
        x = x + jnp.where(dropped, 0, y / (1 - LM_DROPOUT))
    scores = jax.nn.log_softmax(x @ weight + bias)
    return -jnp.take_along_axis(scores, target[..., None], -1).mean()


def train_language(_dtype: str) -> Training:
    def block(*widths: int) -> tuple[jax.Array, ...]:
        linears = (linear(a * LM_WIDTH, b * LM_WIDTH) for a, b in pairwise(widths))
        return sum(linears, (jnp.ones(LM_WIDTH), jnp.zeros(LM_WIDTH)))

    blocks = [block(*widths) for widths in [(1, 3, 1, 1), (1, 4, 1)] * LM_LAYERS]
    table = jnp.asarray(workloads.normal(LM_VOCABULARY, LM_WIDTH))
    layers = [(table,), *blocks, linear(LM_WIDTH, LM_VOCABULARY)]
    return time_adam(language_loss, layers, workloads.texts())


def bert(tables: Layers, blocks: list[Layers], tokens: jax.Array) -> jax.Array:
    def dense(x: jax.Array, layer: tuple[jax.Array, ...]) -> jax.Array:
        return x @ layer[0] + layer[1]

    def norm(x: jax.Array, layer: tuple[jax.Array, ...]) -> jax.Array:
        return jax.nn.standardize(x, epsilon=1e-12) * layer[0] + layer[1]

    (words, places), first_norm, head = tables
    x = norm(words[tokens] + places[: tokens.shape[1]], first_norm)
    for *projections, mix, mix_norm, up, down, down_norm in blocks:
        heads = [dense(x, layer).reshape(*tokens.shape, HEADS, -1) for layer in projections]
        x = norm(x + dense(jax.nn.dot_product_attention(*heads).reshape(x.shape), mix), mix_norm)
        x = norm(x + dense(jax.nn.gelu(dense(x, up), approximate=False), down), down_norm)
    return dense(x, head)


def answer(_exported: str) -> Training:
    def norm() -> tuple[jax.Array, ...]:
        return jnp.ones(WIDTH), jnp.zeros(WIDTH)

    def block() -> Layers:
        attention = [linear(WIDTH, WIDTH) for _ in range(4)]
        return [*attention, norm(), linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH), norm()]

    embeddings = tuple(jnp.asarray(workloads.normal(rows, WIDTH)) for rows in (TOKENS, POSITIONS))
    weights = [embeddings, norm(), linear(WIDTH, 2)], [block() for _ in range(LAYERS)]
    compiled = jax.jit(bert)
    return workloads.time_requests(
        lambda tokens: jax.device_get(compiled(*weights, tokens))[0, 0, 0]
    )


def hmm_svi() -> Any:
    """In NumPyro, with one product for all emissions, and the states summed by hand."""
    import numpyro  # type: ignore[import-not-found, import-untyped, unused-ignore]

    states, tones, dist = workloads.HIDDEN_STATES, workloads.TONES, numpyro.distributions

    def model(y: jax.Array) -> None:
        move = numpyro.sample("move", dist.Dirichlet(0.9 * jnp.eye(states) + 0.1).to_event(1))
        emit = numpyro.sample("emit", dist.Beta(0.1, 0.9).expand([states, tones]).to_event(2))
        silent, log_move = jnp.log1p(-emit), jnp.log(move)
        seen = y.swapaxes(0, 1) @ (jnp.log(emit) - silent).T + silent.sum(1)

        def forward(alpha: jax.Array, now: jax.Array) -> tuple[jax.Array, None]:
            return jax.nn.logsumexp(alpha[:, :, None] + log_move, 1) + now, None

        alpha, _ = jax.lax.scan(forward, log_move[0] + seen[0], seen[1:])
        numpyro.factor("y", jax.nn.logsumexp(alpha, 1).sum())

    guide, adam = numpyro.infer.autoguide.AutoDelta(model), numpyro.optim.Adam
    return numpyro.infer.SVI(
        model, guide, adam(workloads.HMM_LEARNING_RATE), numpyro.infer.Trace_ELBO()
    )


def train_hmm() -> Training:
    svi, y = hmm_svi(), jnp.asarray(workloads.notes())
    state, compiled = svi.init(jax.random.key(0), y), jax.jit(svi.update)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, y))
        return float(loss)

    return workloads.time_training(step)
