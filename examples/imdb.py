"""Trains an LSTM to tell good film reviews from bad.

Each line of a file, which may be gzipped, is 0 or 1, a tab and an English text. A comma or a
semicolon may stand for the tab, and a header may name the first column label or sentiment.
"""

import argparse
import re
import sys
import time
from collections import Counter
from pathlib import Path

from rich.progress import track
from text_file import read_lines

import steppe as sp
import steppe.nn.functional as F
from steppe import nn, optim

SIZES = {"epochs": 8, "vocabulary": 10_000, "embedding": 32, "hidden": 100}
SIZES |= {"length": 500, "batch": 256}
DROPOUT = 0.15
LEARNING_RATE = 0.01
PADDING, UNKNOWN, FIRST_WORD = range(3)

Review = tuple[float, list[bytes]]


class Classifier(nn.Module):
    def __init__(self, vocabulary: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, embedding)
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        self.head = nn.Linear(hidden, 1)
        self.drop = nn.Dropout(DROPOUT)

    def forward(self, tokens: sp.Array) -> sp.Array:
        """The logit of each review's being good."""
        _, (hidden, _) = self.lstm(self.drop(self.embed(tokens)))
        return self.head(self.drop(hidden[-1]))[:, 0]


def read_reviews(file: Path) -> list[Review]:
    reviews = []
    for number, line in enumerate(read_lines(file), 1):
        label, *rest = re.split(rb"([\t,;])", line.lower(), maxsplit=1)
        label, text = label.strip(b' "'), b"".join(rest)
        # Between tabs, people write quotes as they come.
        if re.match(rb'[,;]"', text) and text.count(b'"') % 2:
            sys.exit(f"{file}: line {number}: a quote must be closed on its line")
        words = re.findall(rb"[a-z0-9]+", text)
        if label in (b"0", b"1", b"0.0", b"1.0") and words:
            reviews.append((float(label), words))
        elif line.strip(b' \t,;"') and label not in (b"label", b"sentiment"):
            sys.exit(f"{file}: line {number} must be 0 or 1, a tab and English words")
    if not reviews:
        sys.exit(f"{file}: there are no reviews")
    return reviews


def number_words(reviews: list[Review], vocabulary: int) -> dict[bytes, int]:
    """Ids below `vocabulary` for the commonest words."""
    counts = Counter(word for _, words in reviews for word in words)
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    return dict(zip(ranked, range(FIRST_WORD, vocabulary)))


def encode(
    reviews: list[Review], ids: dict[bytes, int], length: int, device: str
) -> tuple[sp.Array, sp.Array]:
    texts = [[ids.get(word, UNKNOWN) for word in words] for _, words in reviews]
    # Padded in front, so that the last state has just seen the words.
    tokens, _ = sp.data.pad(texts, length, side="left", value=PADDING)
    return tokens.to(device), sp.array([label for label, _ in reviews], device=device)


def train(args: argparse.Namespace) -> None:
    known, unseen = read_reviews(args.train), read_reviews(args.test)
    ids = number_words(known, args.vocabulary)
    training = sp.data.Batches(*encode(known, ids, args.length, args.device), batch_size=args.batch)
    test = sp.data.Batches(
        *encode(unseen, ids, args.length, args.device), batch_size=args.batch, shuffle=False
    )

    sp.random.seed(0)
    model = Classifier(FIRST_WORD + len(ids), args.embedding, args.hidden).to(args.device)
    optimizer = optim.Adam(model.parameters(), lr=LEARNING_RATE)

    def loss(tokens: sp.Array, labels: sp.Array) -> sp.Array:
        return F.binary_cross_entropy_with_logits(model(tokens), labels)

    step = sp.jit(lambda tokens, labels: optimizer.minimize(loss, tokens, labels))
    count_right = sp.jit(lambda tokens, labels: ((model(tokens) > 0) == (labels > 0)).sum())

    for epoch in range(1, args.epochs + 1):
        model.train()
        start = time.perf_counter()
        batches = track(training, f"epoch {epoch}", transient=True, disable=not sys.stdout.isatty())
        total = sum(float(step(tokens, labels)) * len(labels) for tokens, labels in batches)
        seconds = time.perf_counter() - start
        model.eval()
        right = sum(int(count_right(tokens, labels)) for tokens, labels in test)
        print(
            f"epoch {epoch}: {seconds:.2f} s, loss {total / len(known):.4f}, "
            f"test accuracy {right / len(unseen):.1%}",
            flush=True,
        )
    print(f"compiles: {step.stats.compiles} to train, {count_right.stats.compiles} to evaluate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    for name, default in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    for name in SIZES:
        if getattr(args, name) < 1:
            parser.error(f"--{name} must be a positive integer")
    try:
        train(args)
    except sp.DeviceError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
