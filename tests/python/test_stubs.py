import ast
import inspect
import runpy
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


def test_the_manual_lists_every_array_function():
    manual = (SCRIPT.parents[1] / "docs" / "arrays.md").read_text().replace("`", " ").split()
    compiled = {name for name in sp.__all__ if inspect.isbuiltin(getattr(sp, name))}
    assert compiled - set(manual) == set()
