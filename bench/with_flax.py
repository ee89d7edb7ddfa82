"""The workloads as a Flax, Optax or NumPyro user writes them, given either library's `jit`."""

from collections.abc import Callable
from importlib import import_module
from statistics import mean
from typing import Any

import numpy as np

import workloads
from jax_jit import Run
from timing import peak_megabytes, seconds
from workloads import Training

jax, jnp, nn, optax = map(import_module, ["jax", "jax.numpy", "flax.linen", "optax"])
Module: Any = nn.Module

# Rounding makes the two sides' later losses drift apart.
COMPARED_STEPS = 3


def finish(compiled: Any, timing: Training, values: list[float], novelty: float = 0) -> Run:
    if not hasattr(compiled, "stats"):
        return Run(timing, values)
    stats = compiled.stats
    counts = stats.compiles, stats.fallbacks, stats.trace_ms, stats.compile_ms
    return Run(timing, values, novelty, *counts)


def time_updates(update: Any, state: Any, *batch: Any) -> Run:
    losses: list[float] = []
    jax.block_until_ready((state, batch))

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(update(state, *batch))
        losses.append(float(loss))
        return losses[-1]

    timing = workloads.time_training(step)
    return finish(update, timing, losses[:COMPARED_STEPS])


def train(library: str, model: Any, loss_of: Callable[..., Any], *arrays: Any) -> Run:
    batch = [jnp.asarray(array) for array in arrays]
    optimizer = optax.adam(workloads.LEARNING_RATE)
    params = model.init(jax.random.key(0), batch[0][:2, ...])

    def update(state: Any, x: Any, *rest: Any) -> Any:
        params, moments, key = state
        key, dropout = jax.random.split(key)
        loss, grads = jax.value_and_grad(
            lambda p: loss_of(model.apply(p, x, rngs={"dropout": dropout}), *rest)
        )(params)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates), moments, key), loss

    compiled = import_module(library).jit(update, donate_argnums=0)
    return time_updates(compiled, (params, optimizer.init(params), jax.random.key(1)), *batch)


def tabular(library: str) -> Run:
    def loss(score: Any, won: Any, groups: Any) -> Any:
        odds = jnp.exp(score[:, 0] - score.mean())
        total = jnp.zeros_like(odds).at[groups].add(odds)[groups]
        return -(won * jnp.log(odds / total)).sum()

    hidden = workloads.HIDDEN
    net = nn.Sequential([nn.Dense(hidden), nn.relu, nn.Dense(hidden), nn.relu, nn.Dense(1)])
    return train(library, net, loss, *workloads.choices(dense=False))


class Reader(Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, tokens: Any) -> Any:
        drop = nn.Dropout(workloads.DROPOUT, deterministic=False)
        x = drop(nn.Embed(workloads.VOCABULARY, workloads.EMBEDDING)(tokens))
        (_, h), _ = nn.RNN(nn.OptimizedLSTMCell(workloads.STATE), return_carry=True)(x)
        return nn.Dense(1)(drop(h))[:, 0]


def lstm(library: str) -> Run:
    def loss(logits: Any, label: Any) -> Any:
        return optax.sigmoid_binary_cross_entropy(logits, label).mean()

    return train(library, Reader(), loss, *workloads.reviews())


class LanguageModel(Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, tokens: Any) -> Any:
        d, drop = workloads.LM_WIDTH, nn.Dropout(workloads.LM_DROPOUT, deterministic=False)
        x = nn.Embed(workloads.LM_VOCABULARY, d)(tokens)
        for _ in range(workloads.LM_LAYERS):
            y = nn.LayerNorm()(x)
            for width in (3 * d, d, d):
                y = nn.Dense(width)(y)
            x = x + drop(y)
            y = nn.relu(nn.Dense(4 * d)(nn.LayerNorm()(x)))
            x = x + drop(nn.Dense(d)(y))
        return nn.Dense(workloads.LM_VOCABULARY)(x)


def lm(library: str) -> Run:
    def loss(logits: Any, target: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(logits, target).mean()

    return train(library, LanguageModel(), loss, *workloads.texts())


def hmm(library: str) -> Run:
    svi, y = import_module("with_jax").hmm_svi(), jnp.asarray(workloads.notes())
    return time_updates(import_module(library).jit(svi.update), svi.init(jax.random.key(0), y), y)


class Bert(Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, tokens: Any) -> Any:
        d = workloads.WIDTH
        places = nn.Embed(workloads.POSITIONS, d)(jnp.arange(tokens.shape[1]))
        x = nn.LayerNorm()(nn.Embed(workloads.TOKENS, d)(tokens) + places)
        for _ in range(workloads.LAYERS):
            x = nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(workloads.HEADS)(x))
            x = nn.LayerNorm()(x + nn.Dense(d)(nn.gelu(nn.Dense(4 * d)(x), False)))
        return nn.Dense(2)(x)


def random_weights(init: Callable[..., Any], *inputs: Any) -> Any:
    """Of the shapes that `init` gives, without its many compiles."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: jnp.array((rng.random(x.shape, np.float32) - 0.5) * 0.1 + (x.ndim == 1)),
        jax.eval_shape(init, jax.random.key(0), *inputs),
    )


def time_answers(compiled: Any, params: Any, requests: list[tuple[Any, ...]]) -> Run:
    """A step is the mean request of the better later pass, and the first call is the first two."""
    logits: list[float] = []

    def answer(request: tuple[Any, ...]) -> float:
        return seconds(lambda: logits.append(float(np.asarray(compiled(params, *request)).flat[0])))

    jax.block_until_ready((params, requests))
    new, *known = ([answer(request) for request in requests] for _ in range(3))
    timing = Training(min(map(mean, known)), sum(new[:2]), peak_megabytes())
    novelty = mean(new[2:]) / min(mean(times[2:]) for times in known)
    return finish(compiled, timing, logits, novelty)


def qa(library: str) -> Run:
    requests = [(jnp.asarray(tokens),) for tokens in workloads.requests()]
    params = random_weights(Bert().init, *requests[0])
    return time_answers(import_module(library).jit(Bert().apply), params, requests)


def transformers_qa(library: str) -> Run:
    """Every other request of `qa`, with a mask and token types."""
    bert = import_module("transformers.models.bert.modeling_flax_bert")
    module = bert.FlaxBertForQuestionAnsweringModule(bert.BertConfig())

    def request(tokens: Any) -> tuple[Any, ...]:
        places = np.arange(tokens.shape[1])[None]
        inputs = tokens, places < tokens.shape[1] - 3, places > 9, places
        return *(jnp.asarray(x.astype(np.int32)) for x in inputs), None

    def answer(params: Any, *inputs: Any) -> Any:
        result = module.apply(params, *inputs)
        return jnp.stack([result.start_logits, result.end_logits])

    requests = [request(tokens) for tokens in workloads.requests()[::2]]
    params = random_weights(module.init, *requests[0])
    return time_answers(import_module(library).jit(answer), params, requests)
