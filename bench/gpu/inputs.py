"""The sizes and data of the workloads, the same for every framework."""

import json
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Settings(NamedTuple):
    """What `check.py` tells a worker."""

    device: str
    small: bool
    profile: bool
    timeout: int
    folder: str


SETTINGS = Settings(**json.loads(os.environ["GPU_CHECK"]))
DEVICE = SETTINGS.device


def size(full: int, small: int) -> int:
    return small if SETTINGS.small else full


class Tabular:
    rows, features, hidden, group = size(6000, 60), size(100, 12), size(40, 8), 10


class Lstm:
    batch, length, vocabulary = size(256, 8), size(500, 6), size(10_000, 50)
    embedding, hidden, dropout = size(32, 4), size(100, 8), 0.15


class Qa:
    layers, width, heads, inner = size(12, 2), size(768, 16), size(12, 2), size(3072, 32)
    vocabulary, positions = size(30_522, 50), 512
    requests, shortest, longest = size(8, 3), size(24, 4), size(256, 16)


class Hmm:
    sequences, length, states, tones = size(32, 3), size(128, 7), size(16, 4), size(51, 5)


class Lm:
    layers, width, vocabulary = size(24, 2), size(1024, 16), size(50_000, 50)
    batch, length, dropout = size(8, 2), size(512, 8), 0.1
    # The model has no last normalisation, so at the usual rate a deep one diverges.
    learning_rate = 1e-2 if SETTINGS.small else 1e-4


LEARNING_RATE = 1e-2 if SETTINGS.small else 1e-3

Batch = tuple[NDArray[Any], ...]


def tabular_batch() -> Batch:
    """Features, a 1 for each group's winner, and each row's group."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((Tabular.rows, Tabular.features), np.float32)
    winners = rng.integers(Tabular.group, size=Tabular.rows // Tabular.group)
    won = np.eye(Tabular.group, dtype=np.float32)[winners].ravel()
    return features, won, np.arange(Tabular.rows) // Tabular.group


def lstm_batch() -> Batch:
    """Tokens, and whether the last is the commonest."""
    tokens = np.random.default_rng(0).zipf(1.3, (Lstm.batch, Lstm.length)) % Lstm.vocabulary
    return tokens, (tokens[:, -1] == 1).astype(np.float32)


def qa_requests() -> list[NDArray[Any]]:
    """Token ids for a batch of one, each of another length."""
    rng = np.random.default_rng(0)
    lengths = rng.choice(np.arange(Qa.shortest, Qa.longest), Qa.requests, replace=False)
    return [rng.integers(Qa.vocabulary, size=(1, length)) for length in lengths]


def hmm_batch() -> NDArray[Any]:
    """Which tones sound at each step."""
    shape = Hmm.sequences, Hmm.length, Hmm.tones
    return (np.random.default_rng(0).random(shape) < 0.08).astype(np.float32)


def lm_batch() -> Batch:
    """Tokens, and those that follow them."""
    tokens = np.random.default_rng(0).integers(1, Lm.vocabulary, (Lm.batch, Lm.length + 1))
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()
