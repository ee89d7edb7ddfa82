"""Runs the Python examples of a page of the manual, in order, as one script."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
IMPORTS = """\
import steppe as sp
import steppe.nn.functional as F
from steppe import nn, optim, prob
sp.random.seed(0)
"""


def examples(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_examples(page, folder, given):
    """`given` has the code that makes what an example takes for granted, by a phrase of it."""
    parts, unused = [IMPORTS], dict(given)
    for example in examples(page):
        parts += [textwrap.dedent(unused.pop(key)) for key in list(unused) if key in example]
        parts.append(example)
    assert not unused, "no example has these phrases"
    (folder / "page.py").write_text("\n".join(parts), encoding="utf-8")
    command = [sys.executable, "page.py"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
