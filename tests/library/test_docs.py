"""The code in the docstrings, the README and the manual runs."""

import doctest
import importlib
import pkgutil

import pytest

from tests.support import BACKEND, TESTS, code_blocks


@pytest.mark.skipif(BACKEND == "jax", reason="JAX would compile each operation on its own")
@pytest.mark.parametrize("package", ["layers", "losses", "metrics", "models"])
def test_docstring_examples(package):
    root = importlib.import_module(f"hornwork.{package}")
    found = pkgutil.walk_packages(root.__path__, f"{root.__name__}.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in found]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 0


def test_readme_example_learns():
    names = {}
    exec(code_blocks(TESTS.parent / "README.md")[0], names)
    assert names["model"].history.history["top1"][-1] > 0.8
    assert names["embeddings"].shape == (1797, 32)


def test_tutorial_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(code_blocks(TESTS.parent / "docs/tutorial-fit.md")), names)
    assert names["scores"]["recall_at_1"] > 0.9
    assert names["restored"].count_params() == names["model"].count_params()


def test_own_model_learns_and_own_backbone_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = code_blocks(TESTS.parent / "docs/own-code.md"), {}
    exec("\n".join(x for x in blocks if not x.startswith("# KERAS_BACKEND")), names)
    assert names["scores"]["accuracy"] > 0.8
    assert (tmp_path / "mine.keras").exists()


@pytest.mark.skipif(BACKEND == "tensorflow", reason="the manual's own loops are in torch and JAX")
def test_own_loop_learns():
    blocks, names = code_blocks(TESTS.parent / "docs/own-code.md"), {}
    (block,) = (x for x in blocks if x.startswith(f"# KERAS_BACKEND={BACKEND}"))
    exec(block, names)
    assert names["history"][-1] < 0.8 * names["history"][0]


def test_layer_examples_run():
    blocks = code_blocks(TESTS.parent / "docs/layers.md")
    assert blocks
    exec("\n".join(blocks), {})
