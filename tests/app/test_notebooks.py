"""The notebooks run, and their own assertions hold."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.support import TESTS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["arcface", "relative_attention", "gan"])
def test_a_notebook_runs_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(TESTS.parent / f"examples/{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    outputs = [x for cell in notebook.cells for x in cell.get("outputs", ())]
    assert any("image/png" in x.get("data", {}) for x in outputs)
