"""Measures Steppe against its targets, and exits with 1 if it misses any.

PY_TORCH, PY_JAX, PY_KERAS and PY_ONNX name interpreters that have the peers, and PY_FLAX_BERT one
with Flax and `transformers` 4.x. BENCH_ROUNDS (5) is the number of turns that each side of a
comparison gets. STEPPE_BUILD is the CMake build folder if not `build`.
CMDSTAN is the folder of CmdStan, and POSTERIORDB that of the reference posteriors.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator

import cliffs
import compile_time
import convolutions
import eager
import flatness.cases
import gallery
import jax_jit
import large
import posteriordb.cases
import products
import profile_cost
import race
import ranks
import scaling
import torch_jit
from report import Case, Line, Markdown, Text
from worker import WorkerError

SECTIONS = {
    "race": race.CASES,
    "scaling": scaling.CASES,
    "torch_jit": torch_jit.CASES,
    "large": large.CASES,
    "jax_jit": jax_jit.CASES,
    "posteriordb": posteriordb.cases.CASES,
    "ranks": ranks.CASES,
    "compile": compile_time.CASES,
    "eager": eager.CASES,
    "matmul": products.CASES,
    "conv": convolutions.CASES,
    "cliffs": cliffs.CASES,
    "gallery": gallery.CASES,
    "profile": profile_cost.CASES,
    "flatness": flatness.cases.CASES,
}
CASES = {
    f"{section}/{name}": case for section, cases in SECTIONS.items() for name, case in cases.items()
}


def lines_of(name: str, case: Case) -> Iterator[Line]:
    """A case that fails is a miss, and the others still run."""
    try:
        yield from case()
    except WorkerError as error:
        yield Line(name, detail=str(error), failed=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "chosen", nargs="*", metavar="SECTION[/CASE]", help=f"{', '.join(SECTIONS)}; all by default"
    )
    parser.add_argument("--list", action="store_true", help="name the cases and run nothing")
    parser.add_argument("--markdown", action="store_true", help="print Markdown tables")
    options = parser.parse_args()

    names: list[str] = []
    for choice in options.chosen or SECTIONS:
        matches = [name for name in CASES if name == choice or name.startswith(f"{choice}/")]
        if not matches:
            parser.error(f"no section or case is called '{choice}'; see --list")
        names += matches
    if options.list:
        print(*names, sep="\n")
        return 0

    style = Markdown() if options.markdown else Text()
    verdicts: Counter[str] = Counter()
    current = None
    for name in names:
        section = name.partition("/")[0]
        if section != current:
            print(style.heading(current := section), flush=True)
        for line in lines_of(name, CASES[name]):
            print(style.row(line), flush=True)
            verdicts[line.verdict] += 1
    print(f"\n{verdicts['pass']} passed, {verdicts['MISS']} missed, {verdicts['skip']} skipped.")
    return 1 if verdicts["MISS"] else 0


if __name__ == "__main__":
    sys.exit(main())
