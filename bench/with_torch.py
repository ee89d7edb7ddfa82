"""The workloads in PyTorch, with the settings that make it fastest."""

import ctypes
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, cast

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor, nn

import workloads
from workloads import (
    DROPOUT,
    EMBEDDING,
    FEATURES,
    HIDDEN,
    HIDDEN_STATES,
    HMM_LEARNING_RATE,
    LEARNING_RATE,
    LM_VOCABULARY,
    LM_WIDTH,
    STATE,
    TONES,
    VOCABULARY,
    Layer,
    Training,
)

Compiler = Callable[[Any], Any]


def eagerly(function: Any) -> Any:
    return function


def time_adam(model: nn.Module, forward: Callable[[], Tensor]) -> Training:
    torch.set_flush_denormal(True)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return workloads.time_training(step)


def train(dense: bool, compiler: Compiler = eagerly) -> Training:
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(FEATURES, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, 1),
    )

    def choice_loss(x: Tensor, won: Tensor, groups: Tensor) -> Tensor:
        score = net(x).squeeze(1)
        odds = (score - score.mean()).exp()
        total = (
            odds @ groups if dense else torch.zeros_like(odds).index_add(0, groups, odds)[groups]
        )
        return -(won * (odds / total).log()).sum()

    forward = compiler(choice_loss)
    batch = [torch.from_numpy(array) for array in workloads.choices(dense)]
    return time_adam(net, lambda: forward(*batch))


def train_compiled(dense: bool) -> Training:
    return train(dense, torch.compile)


def train_lstm(compiler: Compiler = eagerly) -> Training:
    torch.manual_seed(0)
    embed, head = nn.Embedding(VOCABULARY, EMBEDDING), nn.Linear(STATE, 1)
    lstm, drop = nn.LSTM(EMBEDDING, STATE, batch_first=True), nn.Dropout(DROPOUT)
    tokens, labels = map(torch.from_numpy, workloads.reviews())

    def loss() -> Tensor:
        _, (h, _) = lstm(drop(embed(tokens)))
        return nn.functional.binary_cross_entropy_with_logits(head(drop(h[-1]))[:, 0], labels)

    return time_adam(nn.ModuleList([embed, lstm, head]), compiler(loss))


def train_language(dtype: str, compiler: Compiler = eagerly) -> Training:
    torch.manual_seed(0)
    embed, head = nn.Embedding(LM_VOCABULARY, LM_WIDTH), nn.Linear(LM_WIDTH, LM_VOCABULARY)
    blocks = workloads.language_blocks(nn)
    tokens, target = map(torch.from_numpy, workloads.texts())

    def loss() -> Tensor:
        x = embed(tokens)
        for block in blocks:
            x = x + block(x)
        return nn.functional.cross_entropy(head(x).float().flatten(0, 1), target.flatten())

    model = nn.ModuleList([embed, blocks, head]).to(getattr(torch, dtype))
    return time_adam(model, compiler(loss))


def train_language_compiled(dtype: str) -> Training:
    return train_language(dtype, torch.compile)


def bert() -> Any:
    transformers = import_module("transformers")
    return transformers.BertForQuestionAnswering(transformers.BertConfig(return_dict=False)).eval()


def answer(_exported: str, compiler: Compiler = eagerly) -> Training:
    model = compiler(bert())
    with torch.inference_mode():
        return workloads.time_requests(lambda tokens: model(torch.from_numpy(tokens))[0][0, 0])


def train_hmm(losses: str = "pyro.infer", **options: object) -> Training:
    """With the `TraceEnum_ELBO` of this module."""
    pyro, dist = import_module("pyro"), import_module("pyro.distributions")
    pyro.enable_validation(False)
    pyro.set_rng_seed(0)

    def model(y: Tensor) -> None:
        sticky = 0.9 * torch.eye(HIDDEN_STATES) + 0.1
        move = pyro.sample("move", dist.Dirichlet(sticky).to_event(1))
        emit = pyro.sample("emit", dist.Beta(0.1, 0.9).expand([HIDDEN_STATES, TONES]).to_event(2))
        with pyro.plate("sequences", len(y)):
            state = 0
            for t in pyro.markov(range(y.shape[1])):
                moves = dist.Categorical(move[state])
                state = pyro.sample(f"x{t}", moves, infer={"enumerate": "parallel"})
                pyro.sample(f"y{t}", dist.Bernoulli(emit[state]).to_event(1), obs=y[:, t])

    guide = pyro.infer.autoguide.AutoDelta(pyro.poutine.block(model, expose=["move", "emit"]))
    elbo = import_module(losses).TraceEnum_ELBO(max_plate_nesting=1, **options)
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": HMM_LEARNING_RATE}), elbo)
    return workloads.time_training(partial(svi.step, torch.from_numpy(workloads.notes())))


def train_hmm_on_steppe(folder: str) -> Training:
    sys.path.insert(0, folder)
    return train_hmm("steppe.torch.pyro", strict=True)


def on_steppe(folder: str, workload: str, *args: object) -> Training:
    """A function of this file, with its one line changed. Steppe is imported from the folder."""
    sys.path.insert(0, folder)
    jit = partial(import_module("steppe.torch").jit, strict=True, frozen=workload == "answer")
    return cast(Training, globals()[workload](*args, jit))


def on_inductor(workload: str, *args: object) -> Training:
    compiler = partial(torch.compile, dynamic=True if workload == "answer" else None)
    return cast(Training, globals()[workload](*args, compiler))


def export_bert(file: str) -> None:
    example = (torch.from_numpy(workloads.requests()[0]),)
    axes = {"tokens": {1: "length"}}
    torch.onnx.export(bert(), example, file, input_names=[*axes], dynamic_axes=axes, dynamo=False)


def time_expression(expression: str) -> float:
    return workloads.time_expression(expression, torch, torch.from_numpy)


def product_gflops(side: int, dtype: str) -> float:
    return workloads.product_gflops(side, dtype, torch.from_numpy)


def keep_freed_memory() -> None:
    """By default glibc maps each large tensor afresh, which can take longer than computing it."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


@lru_cache(1)
def layer_passes(layer: Layer, batch: int) -> list[Callable[[], object]]:
    keep_freed_memory()
    module = getattr(nn, layer.name)(*layer.arguments)
    x = torch.from_numpy(workloads.normal(batch, layer.channels, layer.side, layer.side))
    wanted = [*module.parameters(), *([] if layer.is_first else [x.requires_grad_()])]
    y = module(x)
    passes: list[Callable[[], object]] = [
        partial(torch.no_grad()(module.forward), x),
        partial(torch.autograd.grad, y, wanted, y.detach(), retain_graph=True),
    ]
    for warm_up in passes:
        warm_up()
    return passes


def layer_seconds(layer: Layer, batch: int) -> list[float]:
    return workloads.median_seconds(*layer_passes(layer, batch))
