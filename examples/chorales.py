"""Fits a hidden Markov model to Bach's chorales, and shows the states that it finds in one.

The file is JSON: {"train": [...], "test": [...]}, where a chorale is a list of beats, and a beat a
list of the MIDI pitches that sound.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import steppe as sp
from steppe import optim, prob

LOWEST_KEY, KEYS = 21, 88


def piano_rolls(chorales: list[list[list[int]]]) -> tuple[sp.Array, sp.Array]:
    """Which keys are down, as (beats, chorales, keys) and padded; and each chorale's length."""
    lengths = [len(chorale) for chorale in chorales]
    if not any(lengths):
        raise ValueError("there must be a chorale with at least one beat")
    rolls = np.zeros((max(lengths), len(chorales), KEYS), np.float32)
    for i, chorale in enumerate(chorales):
        for beat, pitches in enumerate(chorale):
            for pitch in pitches:
                if type(pitch) is not int or not 0 <= pitch - LOWEST_KEY < KEYS:
                    raise ValueError(f"a pitch must be a piano's, from 21 to 108: {pitch!r}")
                rolls[beat, i, pitch - LOWEST_KEY] = 1
    return sp.asarray(rolls), sp.asarray(lengths)


def model(rolls: sp.Array, lengths: sp.Array, states: int) -> None:
    # Concentrations above 1 keep the mode off the boundary, so that no new chord is impossible.
    move = prob.sample("move", prob.Dirichlet(1.1 + sp.eye(states)).to_event(1))
    emit = prob.sample("emit", prob.Beta(1.1, 2).expand([states, KEYS]).to_event(2))

    def step(state: sp.Array, beat: tuple[sp.Array, sp.Array]) -> tuple[sp.Array, None]:
        t, keys = beat
        with prob.mask(t < lengths):
            state = prob.sample("state", prob.Categorical(move[state]), enumerate=True)
            prob.sample("keys", prob.Bernoulli(emit[state]).to_event(1), obs=keys)
        return state, None

    with prob.plate("chorales", rolls.shape[1]):
        sp.scan(step, sp.zeros(rolls.shape[1], sp.int64), (sp.arange(rolls.shape[0]), rolls))


def fit(file: Path, states: int, steps: int) -> None:
    try:
        splits = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"it must be plain JSON: {error}") from None
    if not (isinstance(splits, dict) and {"train", "test"} <= splits.keys()):
        raise ValueError('it must be a JSON object with lists of chorales under "train" and "test"')
    train, test = piano_rolls(splits["train"]), piano_rolls(splits["test"])

    sp.random.seed(0)
    guide = prob.AutoDelta(model)
    svi = prob.SVI(model, guide, lambda params: optim.Adam(params, lr=0.1))
    seconds = []
    for step in range(1, steps + 1):
        start = time.perf_counter()
        loss = float(svi.step(*train, states))
        seconds.append(time.perf_counter() - start)
        if step == 1 or step % 100 == 0:
            print(f"loss a beat at step {step}: {loss / int(train[1].sum()):.3f}")

    fitted = guide.median()
    likelihood = prob.block(prob.substitute(model, fitted), hide=fitted)
    for name, (rolls, lengths) in {"train": train, "test": test}.items():
        total = prob.log_density(likelihood, {}, rolls, lengths, states)
        print(f"{name} log-likelihood a beat: {float(total / lengths.sum()):.3f}")
    print(f"compiles: {svi.stats.compiles}")
    print(f"first step, ms: {seconds[0] * 1e3:.1f}")
    print(f"median step, ms: {statistics.median(seconds) * 1e3:.2f}")

    path = prob.viterbi(model, fitted, *test, states)["state"][: int(test[1][0]), 0]
    print("states of the first test chorale:", *path.tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--states", type=int, default=16)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    if options.states < 2 or options.steps < 1:
        parser.error("it needs at least 2 states and 1 step")
    try:
        fit(options.file, options.states, options.steps)
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"{options.file}: {error}")


if __name__ == "__main__":
    main()
