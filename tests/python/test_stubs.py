import ast
import inspect
import runpy
import tomllib
from pathlib import Path

import steppe as sp

SCRIPT = Path(__file__).parents[2] / "python" / "write_stubs.py"


def test_stubs_are_current():
    for file, generate in runpy.run_path(str(SCRIPT))["FILES"].items():
        assert file.read_text() == generate(), "run python/write_stubs.py"


def test_stubs_declare_every_compiled_public_name():
    tree = ast.parse((SCRIPT.parent / "steppe" / "_core.pyi").read_text())
    declared = {node.name for node in tree.body if hasattr(node, "name")}
    compiled = {name for name in sp.__all__ if inspect.isbuiltin(getattr(sp, name))}
    assert len(compiled) > 100
    assert compiled <= declared


def test_the_version_is_the_same_everywhere():
    root = SCRIPT.parents[1]
    assert (
        tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"] == sp.__version__
    )
    assert f"project(steppe VERSION {sp.__version__} " in (root / "CMakeLists.txt").read_text()
