"""Imports point one way, and only ops knows the backends."""

import ast

import pytest

from tests.support import TESTS, python

MAY_IMPORT = {
    "flags": {"flags"},
    "ops": {"ops"},
    "layers": {"ops", "layers"},
    "losses": {"ops", "losses"},
    "metrics": {"ops", "metrics"},
    "models": {"ops", "layers", "losses", "metrics", "models"},
}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    paths = list((TESTS.parent / folder).rglob("*.py"))
    assert paths
    for path in paths:
        source = path.read_text(encoding="utf-8")
        for package, *rest in imports(source):
            assert package != "hornwork" or (rest and rest[0] in MAY_IMPORT[folder]), path
            assert package not in ("tensorflow", "jax", "torch") or path.stem == f"on_{package}", (
                path
            )
            assert (folder, package) != ("flags", "keras"), path
        assert folder == "ops" or "backend.backend()" not in source, path


def test_the_library_runs_without_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = None
import keras, hornwork.losses, hornwork.metrics, hornwork.models
print(hornwork.layers.NonLocal()(keras.ops.ones((1, 600, 2))).shape)
"""
    assert python("-c", script, backend="jax").stdout == "(1, 600, 2)\n"
