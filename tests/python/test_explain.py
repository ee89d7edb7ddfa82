"""Counts, lines and outputs. What depends on time is checked by bench/gallery.py."""

import json
import signal
import subprocess
import sys
import threading
from html.parser import HTMLParser

import numpy as np
import pytest

import steppe as sp
from steppe import nn
from steppe._explain import note


def next_line():
    return sys._getframe(1).f_lineno + 1


def flops_by_line(report):
    lines = report.to_dict()["lines"]
    return {line["line"]: line["flops"] for line in lines if line["file"] == __file__}


@pytest.mark.parametrize("mode", [lambda f: f, sp.jit])
@pytest.mark.parametrize("rows", [5, 20_000])  # The second is tiled.
def test_flops_match_a_hand_count_line_by_line(mode, rows):
    first = next_line() + 2

    def f(x, w):
        y = x @ w
        z = sp.tanh(y) * y
        return z.sum()

    flops = flops_by_line(sp.explain(mode(f), sp.ones((rows, 16)), sp.ones((16, 32))))
    assert [flops[first + i] for i in range(3)] == [2 * rows * 16 * 32, 2 * rows * 32, rows * 32]


@pytest.mark.parametrize("rows", [2, 256])  # The second is tiled.
def test_a_loops_body_counts_once_for_each_step(rows):
    w = sp.random.normal(size=(32, 32))
    line = next_line()
    run = sp.jit(lambda h, xs: sp.scan(lambda h, x: (h @ w + x, None), h, xs)[0])
    report = sp.explain(run, sp.ones((rows, 32)), sp.ones((7, rows, 32)))
    assert flops_by_line(report)[line] == 7 * rows * 32 * (2 * 32 + 1)


def test_a_convolution_counts_each_tap():
    x, w = sp.ones((2, 4, 9, 9)), sp.ones((6, 2, 3, 3))
    report = sp.explain(nn.functional.conv2d, x, w, groups=2)
    assert report.to_dict()["total"]["flops"] == 2 * (2 * 6 * 7 * 7) * (2 * 3 * 3)


@pytest.mark.parametrize("mode", [lambda f: f, sp.jit])
def test_modules_are_named_and_have_a_backward_pass(mode):
    net = nn.Sequential(nn.Linear(8, 16, bias=False), nn.Sequential(nn.Linear(16, 4, bias=False)))
    x = sp.random.normal(size=(10, 8))
    gradient = mode(sp.grad(lambda x: (net(x) ** 2).sum()))
    gradient(x)  # A plan that was made before the profile knows its modules too.
    modules = {module["name"]: module for module in sp.explain(gradient, x).to_dict()["modules"]}
    assert {name: module["flops"] / (2 * 2 * 10) for name, module in modules.items()} == {
        "Sequential": 8 * 16 + 16 * 4,
        "Sequential.0": 8 * 16,
        "Sequential.1": 16 * 4,
        "Sequential.1.0": 16 * 4,
    }
    assert all(module["forward"] > 0 and module["backward"] > 0 for module in modules.values())


def test_the_split_adds_up_and_the_peak_has_a_holder():
    with sp.profile() as report:
        line = next_line()
        large = sp.random.normal(size=(1024, 1024))
        for rank in (1, 2):
            sp.jit(lambda x: x.sum())(large[(0,) * (rank - 1)])
        del large
    data = report.to_dict()
    assert sum(data["split"].values()) == pytest.approx(data["seconds"], rel=1e-6)
    assert data["compiles"] == 2
    assert {holder["line"]: holder["bytes"] for holder in data["holders"]}[line] >= 4 << 20


def test_a_long_runs_timeline_is_bounded(tmp_path):
    x = sp.ones(2)
    with sp.profile() as report:
        line = next_line()
        x = sum((x for _ in range(60_000)), x)
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert 20_000 < len(events) <= 50_000
    assert {event["ph"] for event in events} == {"X"}
    assert f"add at {__file__}:{line}" in {event["name"] for event in events}
    assert flops_by_line(report)[line] == 2 * 60_000


def test_a_profile_sees_only_its_own_thread_and_not_inside_another():
    x = sp.ones(10)
    with sp.profile() as outer:
        thread = threading.Thread(target=lambda: x + x)
        thread.start()
        thread.join()
        inner = sp.explain(lambda: x + x + x)
        x + x
    assert [report.to_dict()["total"]["flops"] for report in (outer, inner)] == [10, 20]


def test_a_report_is_ready_after_its_block_even_if_that_raises():
    interval = sys.getswitchinterval()
    with pytest.raises(IndexError), sp.profile() as report:
        with pytest.raises(RuntimeError, match="after its `with` block"):
            report.to_dict()
        sp.jit(lambda x, i: x[i])(sp.ones(3), sp.asarray([5]))
    assert report.to_dict()["compiles"] == 1
    assert sys.getswitchinterval() == pytest.approx(interval)


def test_no_recompile_allows_new_sizes_and_names_what_changed():
    f = sp.jit(lambda x, n: x * float(n))
    with sp.no_recompile():
        f(sp.ones(2), 1.0)
        f(sp.ones(3), 1.0)
        with pytest.raises(sp.TraceError, match=r"test_explain.py:\d+: n changed from 1 to 2"):
            f(sp.ones(3), 2.0)
    assert f(sp.ones(1), 2.0).tolist() == [2]


def test_no_recompile_refuses_jit_in_a_loop_but_not_the_librarys_own_plans():
    def squash(x):
        return sp.jit(lambda y: sp.tanh(y))(x)

    with sp.no_recompile():
        for shape in [(2,), (2, 2), (2, 2, 2)]:
            nn.functional.softmax(sp.ones(shape), -1)
        for layer in [nn.Linear(2, 1), nn.Linear(2, 1)]:
            sp.jit(layer)(sp.ones(2))
        squash(sp.ones(2))
        with pytest.raises(sp.TraceError, match="call jit once"):
            squash(sp.ones(2))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


def test_source_text_and_names_stay_text(tmp_path):
    markup = "</td><script>alert('&amp;')</script><img src=x>"
    script = tmp_path / "<iframe>.py"
    script.write_bytes(f"y = net(x)  # {markup}\x1b[2J ".encode() + b"\xff\n")
    net = type("<video>", (nn.Linear,), {})(256, 256)
    code = compile("y = net(x)", str(script), "exec")
    with sp.profile() as report:
        exec(code, {"net": net, "x": np.ones((256, 256), np.float32)})
        for _ in range(2):
            note("<embed>", str(script), 1, 1000.0, markup, markup)
    top = report.findings[0]
    assert (top.cause, top.line, top.seconds, top.evidence) == ("<embed>", 1, 2000, markup)
    assert "\x1b" not in str(report)
    report.save_html(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert page.tags.isdisjoint({"script", "img", "iframe", "video", "embed", "src", "href"})
    assert page.text.count(markup) >= 3
    assert "<iframe>.py:1" in page.text


def command(*arguments):
    arguments = [sys.executable, "-m", "steppe", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(7)", 7),
        ("1 / 0", 1),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
        ("try: signal.raise_signal(signal.SIGTERM)\nexcept: print('caught')", -signal.SIGTERM),
        (
            "import threading\n"
            "spin = sp.jit(lambda x: sp.while_loop(lambda x: x > 0, lambda x: x + 1.0, x))\n"
            "spin(sp.zeros(()))\n"
            "threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()\n"
            "spin(sp.ones(()))",
            -signal.SIGTERM,
        ),
    ],
)
def test_a_script_gets_its_report_and_keeps_its_status(tmp_path, ending, status):
    script = tmp_path / "script.py"
    script.write_text(
        "import signal, sys, steppe as sp\nsp.ones(4) + sp.ones(4)\n"
        f"print(__name__, sys.argv[1:])\n{ending}\n"
    )
    result = command("explain", "--json", tmp_path / "report.json", script, "--json", "its own")
    assert result.returncode == status, result.stderr
    assert result.stdout == "__main__ ['--json', 'its own']\n"
    assert "Took " in result.stderr
    assert ("ZeroDivisionError" in result.stderr) == (status == 1)
    assert "_command.py" not in result.stderr
    lines = json.loads((tmp_path / "report.json").read_text())["lines"]
    assert [line["flops"] for line in lines if line["line"] == 2] == [4]


def test_a_module_runs_as_under_python():
    result = command("explain", "-m", "calendar", "2000", "2")
    assert (result.returncode, result.stdout.split()[:2]) == (0, ["February", "2000"])
    assert "Took " in result.stderr


def test_the_command_refuses_an_output_before_it_runs_the_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("print('ran')")
    (tmp_path / "config.yaml").write_text("rate: 1")
    result = command("explain", "--html", script, tmp_path / "config.yaml")
    assert (result.returncode, result.stdout, script.read_text()) == (2, "", "print('ran')")
    assert "would be overwritten" in result.stderr


def test_info_names_the_limits():
    text = command("info").stdout
    assert all(word in text for word in ["Instruction set", "quota", "FLOP/s", "B/s"])


def test_the_end_of_a_block_is_not_blamed_on_the_standard_library():
    with sp.profile() as report:
        sp.ones(4) + 1
        sum(range(100_000))
    assert "contextlib" not in str(report)
