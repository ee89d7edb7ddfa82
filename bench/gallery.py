"""`steppe explain` on the programs in examples/slow.

Each marks its slow line with a comment that names the cause, and takes `--fixed` for the remedy.
The top finding must name both, and predict the time that the remedy saves within a factor of two.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import steppe as sp
from report import Case, Line, Target, duration
from timing import take_turns
from worker import WorkerError, interpreter, why_absent

GALLERY = Path(__file__).parents[1] / "examples" / "slow"
# Times a program, without the import of its library. PyTorch's optimizers import its compiler.
TIMER = """
import contextlib, importlib, io, runpy, sys, time
_, library, script, *arguments = sys.argv
importlib.import_module("torch._dynamo" if "torch.optim" in open(script).read() else library)
sys.argv = [script, *arguments]
with contextlib.redirect_stdout(io.StringIO()):
    start = time.perf_counter()
    runpy.run_path(script, run_name="__main__")
print(time.perf_counter() - start)
"""


def output_of(*command: object) -> str:
    environment = os.environ | {"PYTHONPATH": str(Path(sp.__file__).parents[1])}
    result = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise WorkerError(result.stderr)
    return result.stdout


def marked_mistake(script: Path) -> str:
    [mistake] = [
        f"{match[1]} at line {number}"
        for number, text in enumerate(script.read_text().splitlines(), 1)
        if (match := re.search(r"  # (\w+)$", text))
    ]
    return mistake


def top_finding(python: str, script: Path) -> tuple[str, float]:
    with tempfile.NamedTemporaryFile() as file:
        output_of(python, "-m", "steppe", "explain", "--json", file.name, script)
        findings = json.loads(Path(file.name).read_text())["findings"]
    if not findings:
        return "nothing", 0
    return f"{findings[0]['cause']} at line {findings[0]['line']}", findings[0]["seconds"]


def check(script: Path) -> Iterator[Line]:
    name = f"{script.stem}: error of the prediction"
    library = next((peer for peer in ("torch", "jax") if script.stem.startswith(peer)), "steppe")
    python = interpreter(library)
    if python is None:
        yield Line(name, detail=why_absent(library))
        return

    def turn() -> tuple[str, float, float, float]:
        run = partial(output_of, python, "-c", TIMER, library, script)
        return *top_finding(python, script), float(run()), float(run("--fixed"))

    named, *times = zip(*take_turns([turn])[0])
    predicted, slow, fixed = map(median, times)
    saved, mistake = slow - fixed, marked_mistake(script)
    wrong = set(named) - {mistake}
    detail = f"predicted {duration(predicted)}, saved {duration(saved)} of {duration(slow)}"
    if mistake.startswith("denormals") and saved < slow / 10 and mistake not in named:
        yield Line(name, detail="denormals cost this processor little, and none were blamed")
    elif wrong or saved <= 0:
        yield Line(name, detail=f"found {', '.join(set(named))}; {detail}", failed=True)
    else:
        yield Line(name, max(predicted / saved, saved / predicted), "x", Target("<=", 2), detail)


CASES: dict[str, Case] = {path.stem: partial(check, path) for path in sorted(GALLERY.glob("*.py"))}
