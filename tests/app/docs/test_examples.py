"""The notebooks and the script in examples/ run, and their own assertions hold."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf

from tests.support import TESTS, python


@pytest.mark.slow
@pytest.mark.parametrize("name", ["arcface", "embeddings", "relative_attention", "gan"])
def test_a_notebook_runs_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(TESTS.parent / f"examples/{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    outputs = [x for cell in notebook.cells for x in cell.get("outputs", ())]
    assert any("image/png" in x.get("data", {}) for x in outputs)


@pytest.mark.slow
def test_the_example_finds_more_of_a_crowd_with_sets(tmp_path):
    script = TESTS.parent / "examples/crowded_digits.py"
    lines = python(
        script, f"--output={tmp_path}", "--scenes=1000", "--epochs=4"
    ).stdout.splitlines()
    one_box, _, sets = (float(line.split()[-3]) for line in lines[-3:])
    assert sets > one_box + 0.1
    served = tf.saved_model.load(str(tmp_path / "saved_model"))
    assert served.serve(np.zeros((3, 48, 48, 1), "float32")).shape == (3, 10, 6)
