"""`steppe explain` on scripts that know nothing of Steppe."""

import importlib.util
import json
import subprocess
import sys

import pytest


def explain(tmp_path, library, source):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    script, report = tmp_path / "script.py", tmp_path / "report.json"
    script.write_text(source)
    command = [sys.executable, "-m", "steppe", "explain", "--json", report, script]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stderr.lstrip().startswith("Took ")
    return json.loads(report.read_text()), result.stdout


def test_pytorch_is_counted_by_line_forward_and_backward(tmp_path):
    source = """import torch
x, w = torch.ones(8, 16), torch.ones(16, 32, requires_grad=True)
y = x @ w
z = torch.conv2d(y.view(1, 4, 8, 8), torch.ones(6, 4, 3, 3))
z.sum().backward()
torch.eye(2).to_sparse() @ torch.ones(2, 2), torch.ones(2, device="meta") + 1
print(w.grad.sum().item())
"""
    report, output = explain(tmp_path, "torch", source)
    assert float(output) == 6 * 6 * 6 * 4 * 9 * 16
    lines = {line["line"]: line for line in report["lines"] if line["file"].endswith("script.py")}
    assert lines[3]["flops"] == 2 * (2 * 8 * 16 * 32)
    assert lines[4]["flops"] == 2 * (2 * 6 * 6 * 6 * 4 * 9)
    assert lines[3]["backward"] > 0


def test_pytorchs_wasteful_work_is_found_and_unknown_work_is_not_judged(tmp_path):
    # A clock that jumps on each reading makes every operation take a second.
    source = """import itertools, torch, steppe._explain_torch as watcher
from steppe._core import _profile
seen = []
watcher.perf_counter, watcher._GAUGE_EVERY = itertools.count().__next__, 1 << 30
_profile.add_operation = lambda _, name, *rest: seen.append((name, rest[2][0], rest[4]))
column, eye = torch.ones(512, 1), torch.eye(512)
layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False)
tokens = torch.ones(3, 5, 8)
del seen[:]
pairs = column - column[:, 0] * 2
pairs + column, eye @ column, pairs @ column, torch.linalg.eigvalsh(eye[:4, :4]), layer(tokens)
print([(name, mark) for name, _, mark in seen if mark], seen[-1][1])
"""
    _, output = explain(tmp_path, "torch", source)
    marks = [("sub", "outer"), ("mm", "sparse"), ("_linalg_eigh", "uncounted")]
    assert output == f"{marks} {2 * 15 * (4 * 8 * 8 + 2 * 8 * 16) + 4 * 15 * 5 * 8}\n"


def test_work_is_repeated_only_on_the_same_values_and_a_clone_is_fresh(tmp_path):
    source = """import torch
from steppe._core import _profile
_profile.note = lambda line, cause, seconds, evidence, remedy: print(cause, evidence.split()[0])
x = torch.ones(3)
x.clone(), x.clone(), x.exp().sum(), x.exp().sum(), x.sin(), x.add_(1).sin()
"""
    _, output = explain(tmp_path, "torch", source)
    assert output == "repeated_work exp\nrepeated_work sum\n"


def test_denormals_are_blamed_only_for_what_a_run_without_them_saves(tmp_path):
    # On this made-up processor, denormals take any operation but an addition four times as long.
    source = """import itertools, torch, steppe._explain_torch as watcher
import steppe._explain_torch_denormals as denormals
def seconds(operation, args, kwargs):
    results = watcher.tensors_in([operation(*args, **kwargs)])
    return 4 if "add" not in str(operation) and any(map(denormals._has_denormals, results)) else 1
x, y = torch.full((512,), 1e-40), torch.ones(512)
torch.manual_seed(0)
lstm, words = torch.nn.LSTM(4, 4), torch.randn(500, 1, 4, requires_grad=True)
denormals._seconds = seconds
watcher.perf_counter, watcher._GAUGE_EVERY = itertools.count().__next__, 1 << 30
x.mul_(2)
x + x
y.mul_(2)
last = lstm(words)[1][0]
last.sum().backward()
print(round(x[0].item() * 1e40), bool(y[0] * 1e-40 > 0))
"""
    report, output = explain(tmp_path, "torch", source)
    assert output == "2 True\n"  # The script's tensors and its mode are as it left them.
    found = {f["line"]: f["seconds"] for f in report["findings"] if f["cause"] == "denormals"}
    assert found.keys() == {11, 14}
    assert found[11] == pytest.approx(0.75, abs=0.01)


def test_a_loop_that_torchscript_unrolled_is_named_and_torch_compiles_guard_is_quoted(tmp_path):
    source = """import torch, steppe._explain_torch_script as watcher
from steppe._core import _profile
def loop(x, steps: int = 60):
    for _ in range(steps):
        x = x.sin() + 1
    return x
x, notes = torch.ones(2), set()
watcher._LEAST_PAUSE = 0
_profile.note = lambda *note: notes.add((note[0], note[3])) if note[1] == "unrolled_loop" else None
torch.jit.script(loop)(x)
assert not notes
assert torch.jit.trace(loop, x, check_trace=False)(x).equal(loop(x))
[(line, evidence)] = notes
assert line == watcher.source_id(__file__, 5) and "about 60 times" in evidence
_profile.add_compile = lambda _, function, seconds, reason, anew: print(reason)
scale = torch.compile(lambda x, how: x * len(how), backend="eager")
scale(x, "a"), scale(x, "a"), scale(x, "bc")
"""
    _, output = explain(tmp_path, "torch", source)
    first, second = output.splitlines()
    assert first == "None"
    assert "how == 'a'" in second


def test_jax_compiles_are_counted_and_its_log_stays_quiet(tmp_path):
    source = """import jax, numpy as np
f = jax.jit(lambda x: x * 2)
for size in (1, 2, 3, 3): f(np.ones(size, np.float32))
"""
    report, _ = explain(tmp_path, "jax", source)
    assert report["compiles"] == 3
    assert [line["line"] for line in report["lines"] if line["compiling"] > 0] == [3]
    assert "jax compiled is not broken down" in report["caveats"][0]


def test_two_jax_calls_on_one_line_are_no_recompile(tmp_path):
    source = "import jax.numpy as jnp\njnp.ones((4, 4)), jnp.eye(4), jnp.ones(3)\n"
    report, _ = explain(tmp_path, "jax", source)
    assert report["compiles"] > 2
    assert "recompile" not in [finding["cause"] for finding in report["findings"]]
