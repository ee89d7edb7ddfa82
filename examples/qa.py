"""Answers questions about texts with a pretrained BERT, DistilBERT or RoBERTa.

Each line of the file is a JSON object with a "question" and a "context". It may have an "id", and
"answers" to be scored against, as in SQuAD. Each line of the output is the answer to one.
"""

import argparse
import json
import re
import string
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from text_file import read_lines
from tokenizers import Encoding, Tokenizer

import steppe as sp
from steppe.models import AutoModelForQuestionAnswering

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
WINDOW, OVERLAP, LONGEST_ANSWER = 384, 128, 30


@dataclass
class Question:
    id: Any
    line: int
    text: str
    context: str
    answers: list[str]
    windows: list[Encoding] = field(default_factory=list)


def parse_question(line: bytes, number: int) -> Question:
    row = json.loads(line.decode("utf-8-sig"))
    if not isinstance(row, dict):
        raise ValueError("it is not an object")
    for key in "question", "context":
        if not isinstance(row.get(key), str) or not row[key].encode().strip():
            raise ValueError(f'it has no text as its "{key}"')
    given = row.get("answers") or []
    # SQuAD has a list of objects, and its copy on the Hub an object of lists.
    given = given.get("text") if isinstance(given, dict) else given
    items = given if isinstance(given, list) else [given]
    answers = [item.get("text") if isinstance(item, dict) else item for item in items]
    if not all(isinstance(answer, str) for answer in answers):
        raise ValueError('each of its "answers" needs a "text"')
    return Question(row.get("id", number), number, row["question"], row["context"], answers)


def read_questions(file: Path) -> list[Question]:
    questions = []
    for number, line in enumerate(read_lines(file), 1):
        try:
            if line.strip():
                questions.append(parse_question(line, number))
        except (ValueError, RecursionError) as error:
            reason = str(error)
            if isinstance(error, json.JSONDecodeError):
                reason = f"{error.msg}: column {error.colno}"
            sys.exit(
                f'{file}: line {number} must be a JSON object with a "question" and a "context", '
                f"in UTF-8: {reason}"
            )
    if not questions:
        sys.exit(f"{file}: there are no questions")
    return questions


def load_tokenizer(name: str) -> Tokenizer:
    folder = Path(name)
    file = folder / "tokenizer.json" if folder.is_dir() else hf_hub_download(name, "tokenizer.json")
    tokenizer = Tokenizer.from_str(Path(file).read_text(encoding="utf-8"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def cut_windows(question: Question, tokenizer: Tokenizer, size: int, overlap: int) -> None:
    """Pairs the question with overlapping parts of its context, in `size` tokens at most."""
    asked = tokenizer.encode(question.text, add_special_tokens=False)
    room = size - len(asked) - tokenizer.num_special_tokens_to_add(is_pair=True)
    context = tokenizer.encode(question.context, add_special_tokens=False)
    if len(context) == 0:
        sys.exit(f"line {question.line}: the context has no tokens")
    if len(context) > room:
        if room <= overlap:
            sys.exit(
                f"line {question.line}: a question of {len(asked)} tokens leaves no room in a "
                f"window of {size}; shorten it, raise --window or lower --overlap"
            )
        tokenizer.enable_truncation(size, stride=overlap, strategy="only_second")
    first = tokenizer.encode(question.text, question.context)
    tokenizer.no_truncation()
    question.windows = [first, *first.overflowing]


def padded(windows: list[Encoding], padding_id: int) -> dict[str, sp.Array]:
    return {
        "input_ids": sp.data.pad([window.ids for window in windows], value=padding_id)[0],
        "attention_mask": sp.data.pad([window.attention_mask for window in windows])[0],
        "token_type_ids": sp.data.pad([window.type_ids for window in windows])[0],
    }


def logits_of(
    model: Callable[..., Any], questions: list[Question], batch: int, padding_id: int
) -> Iterator[np.ndarray]:
    """For each window, its start and end logits as two rows."""
    windows = (window for question in questions for window in question.windows)
    while some := list(islice(windows, batch)):
        output = model(**padded(some, padding_id))
        logits = np.stack([output.start_logits, output.end_logits], axis=1)
        yield from (rows[:, : len(window)] for rows, window in zip(logits, some))


def best_span(window: Encoding, logits: np.ndarray) -> tuple[float, int, int]:
    """The score of the window's best answer, and where that is in the context."""
    inside = np.flatnonzero(np.equal(window.sequence_ids, 1))
    extent = inside - inside[:, None]
    scores = logits[0, inside, None] + logits[1, inside]
    scores[(extent < 0) | (extent >= LONGEST_ANSWER)] = -np.inf
    first, last = np.unravel_index(scores.argmax(), scores.shape)
    offsets = window.offsets
    return float(scores[first, last]), offsets[inside[first]][0], offsets[inside[last]][1]


def answer(question: Question, logits: Iterator[np.ndarray]) -> dict[str, Any]:
    spans = [best_span(window, next(logits)) for window in question.windows]
    score, start, end = max(spans, key=lambda span: span[0])
    text = question.context[start:end]
    return {"id": question.id, "answer": text, "start": start, "score": round(score, 3)}


def words_of(text: str) -> list[str]:
    """As SQuAD compares answers: without case, punctuation or articles."""
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def match(found: str, right: list[str]) -> tuple[float, float]:
    """Exact match and F1, each against the nearest right answer."""
    ours, exact, f1 = words_of(found), 0.0, 0.0
    for theirs in map(words_of, right):
        shared = (Counter(ours) & Counter(theirs)).total()
        exact = max(exact, ours == theirs)
        f1 = max(f1, 2 * shared / (len(ours) + len(theirs)) if shared else exact)
    return exact, f1


def export(questions: list[Question], file: Path) -> None:
    """Writes the windows for qa.cpp. A token outside the context has no offsets."""
    with file.open("w", encoding="utf-8") as out:
        for question in questions:
            windows = [
                {
                    "input_ids": window.ids,
                    "token_type_ids": window.type_ids,
                    "offsets": [
                        offsets if part == 1 else None
                        for offsets, part in zip(window.offsets, window.sequence_ids)
                    ],
                }
                for window in question.windows
            ]
            row = {"id": question.id, "context": question.context, "windows": windows}
            print(json.dumps(row), file=out)


def run(args: argparse.Namespace) -> None:
    questions = read_questions(args.file)
    # A model with no trained head would answer at random.
    warnings.filterwarnings("error", ".*has no weights for")
    model = sp.jit(AutoModelForQuestionAnswering.from_pretrained(args.model))
    tokenizer = load_tokenizer(args.model)
    for question in questions:
        cut_windows(question, tokenizer, args.window, args.overlap)
    if args.export:
        model.save_pretrained(args.export)
        tokenizer.save(str(args.export / "tokenizer.json"))
        export(questions, args.export / "windows.jsonl")

    start = time.perf_counter()
    logits = logits_of(model, questions, args.batch, model.config.pad_token_id or 0)
    matches = []
    for question in questions:
        found = answer(question, logits)
        print(json.dumps(found), flush=True)
        if question.answers:
            matches.append(match(found["answer"], question.answers))
    each = (time.perf_counter() - start) / len(questions)
    print(f"{each * 1e3:.0f} ms a question, compiles: {model.stats.compiles}", file=sys.stderr)
    if matches:
        exact, f1 = np.mean(matches, axis=0)
        print(f"exact match {exact:.2%}, F1 {f1:.2%}, of {len(matches)}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder; default: {MODEL}")
    parser.add_argument("--window", type=int, default=WINDOW, help=f"in tokens; default: {WINDOW}")
    parser.add_argument("--overlap", type=int, default=OVERLAP, help=f"default: {OVERLAP}")
    parser.add_argument("--batch", type=int, default=1, help="windows in a call; default: 1")
    parser.add_argument("--export", type=Path, help="save the model and token ids here, for qa.cpp")
    args = parser.parse_args()
    if args.batch < 1 or not 0 <= args.overlap < args.window:
        parser.error("--batch must be positive, and --overlap from 0 to below --window")
    if not hasattr(Encoding, "offsets"):
        sys.exit("this tokenizers does not say where tokens are in a text; install 'tokenizers<1'")
    try:
        run(args)
    except (OSError, ValueError, UserWarning) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
