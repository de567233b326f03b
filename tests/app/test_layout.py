"""The rules of the layout that import-linter, which `make lint` runs, cannot state."""

import ast
import collections
import subprocess
from pathlib import Path

import pytest

from hornwork.tasks import registry
from tests.support import TESTS, python

ROOT = TESTS.parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", ["flags", "ops", "layers", "losses", "metrics", "models"])
def test_only_ops_knows_the_backends(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        for package, *_ in imports(path):
            is_backend = package in ("tensorflow", "jax", "torch")
            assert not is_backend or path.stem == f"on_{package}", path
            assert (folder, package) != ("flags", "keras"), path
        assert folder == "ops" or "backend.backend()" not in path.read_text(encoding="utf-8"), path


@pytest.mark.parametrize("folder", ["shared", *registry.TASKS])
def test_nothing_among_the_tasks_imports_another_task(folder):
    paths = list((ROOT / "app/tasks" / folder).glob("*.py"))
    assert paths
    for path in paths:
        used = {name[2] for name in imports(path) if name[:2] == ["hornwork", "tasks"]}
        assert used & set(registry.TASKS) <= {folder}, path


def test_no_folder_has_over_25_files():
    files = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    ((folder, count),) = collections.Counter(Path(x).parent for x in files).most_common(1)
    assert count <= 25, folder


@pytest.mark.slow
def test_the_library_runs_without_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = None
import keras, hornwork.losses, hornwork.metrics, hornwork.models
print(hornwork.layers.NonLocal()(keras.ops.ones((1, 600, 2))).shape)
"""
    assert python("-c", script, backend="jax").stdout == "(1, 600, 2)\n"
