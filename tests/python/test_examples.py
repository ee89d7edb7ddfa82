import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data" / "tabular"
BUILD = Path(os.environ.get("STEPPE_BUILD", ROOT / "build"))

# Three of four groups prefer the row whose x is greater by 1, so the coefficient is log(3).
SAMPLE = "case,choice,x\n1,1,1\n1,0,0\n2,0,2\n2,1,3\n3,1,1.5\n4,1,0\n3,0,0.5\n4,0,1\n5,1,9\n"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def report(result):
    """The last word of each line, by the words before it."""
    assert result.returncode == 0, result.stderr
    lines = (line.replace(": ", " ").strip().rpartition(" ") for line in result.stdout.splitlines())
    return {name.strip(): float(value) for name, _, value in lines}


def program(name, language):
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    if language == "c++":
        command = [BUILD / "examples" / name]
        if not command[0].exists():
            pytest.skip(f"{command[0]} is not built")
    return lambda *arguments: run(*command, *arguments)


@pytest.fixture(params=["python", "c++"])
def choice(request):
    return program("choice", request.param)


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} may not be redistributed, and is not in {DATA}")
    return DATA / name


def test_digits():
    pytest.importorskip("sklearn")
    result = run(sys.executable, ROOT / "examples" / "digits.py")
    assert "compiles: 1," in result.stdout, result.stderr
    assert float(result.stdout.partition("test accuracy: ")[2].partition("%")[0]) > 95


@pytest.mark.parametrize("language", ["python", "c++"])
def test_schools(language):
    result = program("schools", language)()
    assert result.returncode == 0, result.stderr
    rows = {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines()}
    # The means and deviations are posteriordb's.
    for name, moments in {"mu": [4.41, 3.31], "theta[0]": [6.15, 5.62]}.items():
        assert [float(cell) for cell in rows[name][:2]] == pytest.approx(moments, abs=0.4)
    assert 0.05 < float(rows["chance"][-1]) < 0.95


def test_choice_reaches_the_published_fit(choice):
    found = report(choice(shared("modecanada_long.csv")))
    assert (found["groups"], found["compiles"]) == (2769, 1)
    assert found["log-likelihood"] == pytest.approx(-1951.34, abs=0.05)
    assert found["cost"] == pytest.approx(-0.02849715, rel=0.02)


def test_choice_takes_other_columns(choice):
    optimize, special = pytest.importorskip("scipy.optimize"), pytest.importorskip("scipy.special")
    file = shared("electricity_long.csv")
    table = np.loadtxt(file, delimiter=",", skiprows=1).reshape(-1, 4, 10)
    won, x = table[..., 0], table[..., 3:9]
    best = optimize.minimize(lambda w: -(won * special.log_softmax(x @ w, 1)).sum(), np.zeros(6))
    found = report(choice(file, "--group", "chid", "--features", "pf,cl,loc,wk,tod,seas"))
    assert found["log-likelihood"] == pytest.approx(-best.fun, abs=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SAMPLE.upper().replace("1.5", '"1.5"').replace(",", ", ") + ",,\n\n",
        "Survey, 2024;;\n;;\n" + SAMPLE.replace(",", ";").replace(".", ","),
        SAMPLE.replace(",", "\t").replace("\n", "\r"),
    ],
    ids=["commas", "semicolons", "tabs"],
)
def test_choice_reads_a_file_as_a_spreadsheet_saves_it(choice, tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8", newline="\r\n")
    found = report(choice(tmp_path / "a.csv", "--features", "x"))
    assert (found["groups"], found["x"]) == (5, pytest.approx(np.log(3), abs=1e-4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,choice,x\n", "no group"),
        (SAMPLE.replace(",", "|"), "no header names 'case', among commas, semicolons or tabs"),
        (SAMPLE.encode("utf-16-le").decode(), "save it as text in UTF-8"),
        (
            SAMPLE.replace(",", ";").replace("0.5", "0,5"),
            "line 6: 'x' must be a number such as 1234,5",
        ),
        ("case;choice;x\n1;1;840\n1;0;1.110\n", "line 3: 'x' may have thousands separators"),
        ('case,choice,x\n1,"1,7\n1,0,8\n1,0,9\n', "line 2"),
        (
            'case,choice,x,note\n1,1,7,\n1,0,8,"see\n2,1,7,\n2,0,9,\n',
            "line 3: a quote must be closed",
        ),
        (SAMPLE.replace("1.5", "1,5"), "line 6 has 4 cells"),
        (SAMPLE.replace("1.5", "nan"), "line 6: 'x' must be a number"),
        (SAMPLE.replace("1.5", ""), "line 6: 'x' is empty"),
        (SAMPLE.replace("2,0,2", "2,1,2"), "in group '2'"),
        ("case,choice,x\n1,1,7\n1,0,7\n", "'x' does not vary"),
    ],
)
def test_choice_explains_a_bad_file(choice, tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    result = choice(tmp_path / "a.csv", "--features", "x")
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_choice_takes_a_decimal_mark_and_checks_what_to_drop(choice, tmp_path):
    file = tmp_path / "a.csv"
    rows = [f"{i};{int(i % 4 == 0)};a;1,000\n{i};{int(i % 4 > 0)};b;2,000\n" for i in range(4)]
    file.write_text("case;choice;alt;x\n" + "".join(rows))
    flags = file, "--features", " x", "--decimal", ","
    assert report(choice(*flags))["x"] == pytest.approx(np.log(3), abs=1e-4)
    assert "--drop names 'c'" in choice(*flags, "--drop", "c").stderr


# One word decides each label. The last batch of 16 has a single review.
REVIEWS = "".join(
    f"{i % 2}\t{'Well, ' * (i % 5)}it's {['AWFUL', 'superb'][i % 2]}{' film' * (i % 3)}!\n"
    for i in range(81)
).encode()


def imdb(language, file, content, *flags):
    """The result of training and testing a tiny model on `content`."""
    if language == "python":
        pytest.importorskip("rich")
    if content is not None:
        file.write_bytes(content)
    sizes = "--epochs 6 --vocabulary 8 --embedding 8 --hidden 8 --length 6 --batch 16".split()
    return program("imdb", language)(file, file, *sizes, *flags)


def figures(result):
    """Each epoch's loss and accuracy."""
    assert result.returncode == 0, result.stderr
    return np.array(re.findall(r"loss (\S+), test accuracy (\S+)%", result.stdout), float)


@pytest.mark.parametrize("language", ["python", "c++"])
def test_imdb_learns_from_a_file_however_it_was_saved(language, tmp_path):
    plain = imdb(language, tmp_path / "a.tsv", REVIEWS)
    assert figures(plain)[5, 1] == 100
    assert "compiles: 1 to train, 1 to evaluate" in plain.stdout
    quoted = re.sub(rb"(.)\t(.*)", rb'"\1";"\2"\r', REVIEWS)
    saved = gzip.compress(b"\xef\xbb\xbflabel;text\r\n" + quoted + b";\r\n\r\n")
    assert figures(imdb(language, tmp_path / "a.gz", saved)).tolist() == figures(plain).tolist()


def test_imdb_is_the_same_model_in_both_languages(tmp_path):
    python, cpp = (figures(imdb(name, tmp_path / "a.tsv", REVIEWS)) for name in ["python", "c++"])
    np.testing.assert_allclose(python, cpp, atol=2e-4)


@pytest.mark.parametrize("language", ["python", "c++"])
@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "cannot be read"),
        (gzip.compress(REVIEWS)[:-20], [], "cannot be read"),
        (b"\n", [], "there are no reviews"),
        (b"1\tgood\r\n\r\n2\tbad\r\n", [], "line 3 must be 0 or 1, a tab and"),
        (b"NaN\tgood\n0\tbad\n", [], "line 1 must be"),
        (b"1\t\n", [], "line 1 must be"),
        (b'1,"good\tfilm"\n1,"good\n0,really"\n', [], "line 2: a quote must be closed"),
        (REVIEWS, ["--batch", "0"], "--batch must be a positive integer"),
    ],
    ids=["missing", "cut short", "empty", "label", "not a header", "no text", "quote", "flag"],
)
def test_imdb_explains_bad_input(language, tmp_path, content, flags, message):
    result = imdb(language, tmp_path / "a.tsv", content, *flags)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("options", [[], ["--dtype=float16", "--recompute", "--parts=2"]])
def test_the_language_model_learns(options):
    sizes = ["--width=32", "--vocabulary=50", "--length=32", "--steps=40", "--lr=0.01"]
    result = program("language_model", "python")(*sizes, *options)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+),.*tokens/s, \d+% of", result.stdout)]
    assert len(losses) == 40
    assert losses[-1] < losses[0] / 4


def test_a_language_model_too_large_is_refused():
    result = program("language_model", "python")("--layers=1000000")
    assert result.returncode == 1
    assert "the model needs 251,658.5 GB" in result.stderr


def test_chorales():
    file = DATA.parent / "jsb" / "jsb-chorales-quarter.json"
    if not file.exists():
        pytest.skip(f"{file.name} may not be redistributed, and is not in {file.parent}")
    found = report(program("chorales", "python")(file, "--steps", "200"))
    assert found["compiles"] == 1
    # Keys that are independent of each other and of the past reach -11.1.
    assert found["test log-likelihood a beat"] > -9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"train": [[[60]]]}', 'under "train" and "test"'),
        ('{"train": [[[5]]], "test": []}', "from 21 to 108: 5"),
        ('{"train": [], "test": []}', "at least one beat"),
    ],
)
def test_chorales_explains_a_bad_file(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    result = program("chorales", "python")(tmp_path / "bad.json")
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
