"""Holds real checkpoints against `transformers`, and exits with 1 if they differ.

Run it with an interpreter that can import Steppe and `transformers`. It downloads 1.2 GB.
"""

import argparse
import runpy
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import steppe as sp
from report import Line, Target, Text
from steppe import models

torch, transformers = import_module("torch"), import_module("transformers")
EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))
QA = argparse.Namespace(**runpy.run_path(str(EXAMPLES / "qa.py")))
ENCODERS = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"]
CLOSE = Target("<=", 1e-3)


def tensors(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: torch.tensor(np.asarray(array)) for name, array in inputs.items()}


def distance(ours: Any, theirs: Any) -> float:
    return float(
        np.max([np.abs(np.asarray(a) - np.asarray(b)).max() for a, b in zip(ours, theirs)])
    )


def scores(title: str, questions: list[Any], answers: list[str]) -> Iterator[Line]:
    matches = [QA.match(found, question.answers) for found, question in zip(answers, questions)]
    exact, f1 = 100 * np.mean(matches, axis=0)
    yield Line(f"{title}: exact match", exact, "%", detail=f"{exact:.2f}, and F1 {f1:.2f}")


def question_answering(questions: list[Any]) -> Iterator[Line]:
    tokenizer = QA.load_tokenizer(QA.MODEL)
    for question in questions:
        QA.cut_windows(question, tokenizer, QA.WINDOW, QA.OVERLAP)
    lengths = [len(window) for question in questions for window in question.windows]
    yield Line("windows", len(lengths), detail=f"of {len(set(lengths))} lengths")

    def answers_from(logits: list[Any]) -> list[str]:
        each = iter(logits)
        return [QA.answer(question, each)["answer"] for question in questions]

    peer = transformers.AutoModelForQuestionAnswering.from_pretrained(QA.MODEL)
    with torch.no_grad():
        expected = list(QA.logits_of(lambda **inputs: peer(**tensors(inputs)), questions, 1, 0))
    right = answers_from(expected)
    yield from scores("transformers", questions, right)

    model = sp.jit(models.AutoModelForQuestionAnswering.from_pretrained(QA.MODEL))
    for title, batch in ("singly", 1), ("in padded batches of 8", 8):
        logits = list(QA.logits_of(model, questions, batch, 0))
        answers = answers_from(logits)
        yield from scores(title, questions, answers)
        differing = sum(a != b for a, b in zip(answers, right))
        yield Line(f"{title}: answers that differ", differing, target=Target("<=", 0))
        yield Line(f"{title}: error of logits", distance(logits, expected), target=CLOSE)
    yield Line("compiles, for both", model.stats.compiles, target=Target("<=", 1))


def encoder(name: str, questions: list[Any]) -> Iterator[Line]:
    """Every layer's states for a padded batch, then a step of SGD on a new head."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pairs = [(question.text, question.context[:250]) for question in questions[:4]]
    inputs = dict(tokenizer(pairs, padding=True, truncation=True, return_tensors="np"))
    inputs["labels"] = np.arange(len(pairs)) % 3
    title = name.partition("/")[2]

    # Both stay in evaluation mode, since they would draw different dropouts.
    ours = models.AutoModelForSequenceClassification.from_pretrained(name, num_labels=3)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=3)
    before = {key: value.clone() for key, value in theirs.state_dict().items()}
    ours.load_state_dict({key: x for key, x in before.items() if "classifier" in key}, strict=False)

    output = theirs(**tensors(inputs), output_hidden_states=True)
    states = sp.jit(ours)(**inputs, output_hidden_states=True).hidden_states
    error = distance(states, [state.detach() for state in output.hidden_states])
    yield Line(f"{title}: error of hidden states", error, target=CLOSE)

    output.loss.backward()
    torch.optim.SGD(theirs.parameters(), lr=0.1).step()
    optimizer = sp.optim.SGD(ours.parameters(), lr=0.1)
    loss = sp.jit(lambda batch: optimizer.minimize(lambda: ours(**batch).loss))(inputs)
    yield Line(f"{title}: error of the loss", abs(float(loss) - output.loss.item()), target=CLOSE)
    after, expected = ours.state_dict(), theirs.state_dict()
    error = distance([after[key] for key in expected], expected.values())
    step = distance(before.values(), expected.values())
    yield Line(f"{title}: error of a step, over its size", error / step, target=CLOSE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="questions with answers, as for examples/qa.py")
    parser.add_argument("--rows", type=int, help="use only the first so many")
    args = parser.parse_args()
    questions = QA.read_questions(args.file)[: args.rows]
    missed = False
    for lines in question_answering(questions), *(encoder(name, questions) for name in ENCODERS):
        for line in lines:
            print(Text.row(line), flush=True)
            missed |= line.verdict == "MISS"
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
