"""The inputs and the timing that Steppe and its peers share. It needs only NumPy."""

import math
import timeit
from collections.abc import Callable
from functools import lru_cache
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timing import peak_megabytes, seconds

ROWS, FEATURES, HIDDEN, GROUP_SIZE = 6000, 100, 40, 10
LEARNING_RATE = 1e-3
BATCH, LENGTH, VOCABULARY, EMBEDDING, STATE, DROPOUT = 256, 500, 10_000, 32, 100, 0.15
# BERT-base.
TOKENS, POSITIONS, WIDTH, LAYERS, HEADS = 30522, 512, 768, 12, 12

# The language model.
LM_LAYERS, LM_WIDTH, LM_VOCABULARY, LM_DROPOUT = 2, 1024, 8000, 0.1
SEQUENCES, BEATS, HIDDEN_STATES, TONES = 32, 128, 16, 51
HMM_LEARNING_RATE = 0.05
# Each school's effect, and its error.
SCHOOLS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

Convert = Callable[[NDArray[Any]], Any]


class Training(NamedTuple):
    step_seconds: float
    first_seconds: float
    peak_megabytes: float


class Layer(NamedTuple):
    """A module of `nn`, and the square images that it is given."""

    name: str
    arguments: tuple[int, ...]
    channels: int
    side: int
    is_first: bool = False


def normal(*shape: int, dtype: str = "float32") -> NDArray[Any]:
    return np.random.default_rng(shape).standard_normal(shape, np.dtype(dtype))


def choices(dense: bool) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Features, a 1 for each group's winner, and the groups: as ids, or as a 0/1 matrix."""
    count = ROWS // GROUP_SIZE
    winners = np.random.default_rng(0).integers(GROUP_SIZE, size=count)
    won = np.eye(GROUP_SIZE, dtype=np.float32)[winners].ravel()
    ids = np.repeat(np.arange(count), GROUP_SIZE)
    groups = np.equal.outer(ids, ids).astype(np.float32) if dense else ids
    return normal(ROWS, FEATURES), won, groups


def reviews() -> tuple[NDArray[Any], NDArray[Any]]:
    """Words as unevenly common as real ones, and a label that can be learnt from the last."""
    tokens = np.random.default_rng(0).zipf(1.3, (BATCH, LENGTH)) % VOCABULARY
    return tokens, (tokens[:, -1] == 1).astype(np.float32)


def texts() -> tuple[NDArray[Any], NDArray[Any]]:
    """Two texts of 256 tokens, and the token after each."""
    tokens = np.random.default_rng(0).integers(LM_VOCABULARY, size=(2, 257))
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()


def language_blocks(nn: Any, layers: int = LM_LAYERS) -> Any:
    """The residual blocks, from Steppe's `nn` or PyTorch's."""
    d, blocks = LM_WIDTH, nn.ModuleList()
    for _ in range(layers):
        mix = [nn.Linear(d, 3 * d), nn.Linear(3 * d, d), nn.Linear(d, d)]
        for part in mix, [nn.Linear(d, 4 * d), nn.ReLU(), nn.Linear(4 * d, d)]:
            blocks.append(nn.Sequential(nn.LayerNorm(d), *part, nn.Dropout(LM_DROPOUT)))
    return blocks


def notes(beats: int = BEATS) -> NDArray[Any]:
    """Which tones sound, as sparsely as in a chorale."""
    chance = np.random.default_rng(0).random((SEQUENCES, beats, TONES), np.float32)
    return (chance < 0.08).astype(np.float32)


def time_training(step: Callable[[], float]) -> Training:
    """Times the first step and up to 200 more. `step` returns the loss."""
    losses: list[float] = []
    first = seconds(lambda: losses.append(step()))
    times: list[float] = []
    while len(times) < 5 or (len(times) < 200 and sum(times) < 1):
        times.append(seconds(lambda: losses.append(step())))
    if not (math.isfinite(losses[-1]) and losses[-1] < losses[0]):
        raise ArithmeticError(f"the loss did not fall: {losses[0]}, then {losses[-1]}")
    return Training(median(times), first, peak_megabytes())


def requests() -> list[NDArray[Any]]:
    """Twelve inputs of one text each, all of different lengths."""
    generator = np.random.default_rng(0)
    lengths = generator.choice(np.arange(24, 256), 12, replace=False)
    return [generator.integers(TOKENS, size=(1, length)) for length in lengths]


def time_requests(answer: Callable[[NDArray[Any]], Any]) -> Training:
    """The mean time of a request, as a step, and while every length is new, as the first call.

    `answer` returns a logit.
    """
    batches, logits = requests(), list[float]()
    passes = [
        seconds(lambda: logits.extend(float(answer(tokens)) for tokens in batches)) / len(batches)
        for _ in range(3)
    ]
    if not all(map(math.isfinite, logits)):
        raise ArithmeticError("a logit is not finite")
    return Training(min(passes[1:]), passes[0], peak_megabytes())


def time_schools(sample_mu: Callable[[NDArray[Any], NDArray[Any]], Any]) -> tuple[float, float]:
    """The seconds and peak megabytes of a whole run on the eight schools' effects and errors."""
    draws: list[NDArray[Any]] = []
    taken = seconds(lambda: draws.append(np.asarray(sample_mu(*SCHOOLS))))
    [mu] = draws
    if mu.size != 4000 or abs(mu.mean() - 4.41) > 0.4 or abs(mu.std() - 3.31) > 0.4:
        raise ArithmeticError(f"{mu.size} draws of mu have mean {mu.mean()} and sd {mu.std()}")
    return taken, peak_megabytes()


def time_expression(expression: str, library: object, convert: Convert) -> float:
    """Seconds to evaluate an expression in `xp`, the 4 x 4 arrays `a` and `b`, and the ids `i`."""
    a, b = normal(2, 4, 4)
    names = {"xp": library, "a": convert(a), "b": convert(b), "i": convert(np.array([2, 0]))}
    timer = timeit.Timer(expression, globals=names)
    timer.timeit(100)
    return timer.timeit(5000) / 5000


@lru_cache(maxsize=1)
def _factors(side: int, dtype: str, convert: Convert) -> list[Any]:
    return [convert(matrix) for matrix in normal(2, side, side, dtype=dtype)]


def product_gflops(side: int, dtype: str, convert: Convert) -> float:
    """The median speed of a square product, over a quarter of a second or one run."""
    a, b = _factors(side, dtype, convert)
    times: list[float] = []
    while sum(times) < 0.25:
        times.append(seconds(lambda: a @ b))
    return 2 * side**3 / median(times) / 1e9


def median_seconds(*programs: Callable[[], object]) -> list[float]:
    """The median seconds of each program, over 20 ms or one run."""
    medians = []
    for program in programs:
        times: list[float] = []
        while sum(times) < 0.02:
            times.append(seconds(program))
        medians.append(median(times))
    return medians
