"""The code in the docstrings and the README runs."""

import doctest
import importlib
import pkgutil
import re

import pytest

from tests.support import TESTS


@pytest.mark.parametrize("package", ["layers", "losses", "metrics", "models"])
def test_docstring_examples(package):
    root = importlib.import_module(f"hornwork.{package}")
    found = pkgutil.walk_packages(root.__path__, f"{root.__name__}.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in found]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 0


def test_readme_example_learns():
    readme = (TESTS.parent / "README.md").read_text(encoding="utf-8")
    example, names = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0], {}
    exec(example, names)
    assert names["model"].history.history["top1"][-1] > 0.8
    assert names["embeddings"].shape == (1797, 32)
