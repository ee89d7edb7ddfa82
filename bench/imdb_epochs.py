"""Asks whether any epoch of `examples/imdb.py` is slower than another, apart from the host's noise.

It keeps the model and the optimizer as each epoch finds them, and then times their steps in turn.
"""

import argparse
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

import steppe as sp
import steppe.nn.functional as F
from report import Line, Target, Text, duration
from steppe import optim
from timing import median_ratio, seconds, take_turns


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    file = parser.parse_args().train
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    imdb = import_module("imdb")
    sizes = imdb.SIZES
    reviews = imdb.read_reviews(file)
    ids = imdb.number_words(reviews, sizes["vocabulary"])
    encoded = imdb.encode(reviews, ids, sizes["length"], "cpu")
    batches = sp.data.Batches(*encoded, batch_size=sizes["batch"])

    sp.random.seed(0)
    model = imdb.Classifier(imdb.FIRST_WORD + len(ids), sizes["embedding"], sizes["hidden"])
    optimizer = optim.Adam(model.parameters(), lr=imdb.LEARNING_RATE)

    def loss(tokens: sp.Array, labels: sp.Array) -> sp.Array:
        return F.binary_cross_entropy_with_logits(model(tokens), labels)

    step = sp.jit(lambda *batch: optimizer.minimize(loss, *batch))
    states = []
    for epoch in range(sizes["epochs"]):
        if epoch > 0:
            for batch in batches:
                step(*batch)
        states.append((model.state_dict(), optimizer.state_dict()))
    print("Trained; now timing.", flush=True)

    batch = next(iter(batches))

    def step_in(epoch: int) -> float:
        model.load_state_dict(states[epoch][0])
        optimizer.load_state_dict(states[epoch][1])
        return seconds(partial(step, *batch))

    times = take_turns([partial(step_in, epoch) for epoch in range(len(states))])
    typical = [median(turn) for turn in zip(*times)]
    shares = [median_ratio(each, typical) for each in times]
    detail = f"{duration(median(typical))} a step; " + " ".join(f"{x:.2f}" for x in shares)
    spread = max(shares) / min(shares)
    line = Line("slowest epoch over the fastest", spread, "x", Target("<=", 1.1), detail)
    print(Text.row(line))
    return int(line.verdict == "MISS")


if __name__ == "__main__":
    sys.exit(main())
