import pytest

import hornwork
from hornwork.tasks import Classify, Identify
from tests.app.examples import TINY, write_classes


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_classes(root / "train", 8)
    write_classes(root / "val", 3, seed=1)
    return root


@pytest.fixture(scope="session")
def runs(data, tmp_path_factory):
    """A function from a task's name to a tiny finished run of it, which tests must not change."""
    tasks = {
        "identify": Identify(data=data, non_local_after=(1,), embedding_size=8, **TINY),
        "classify": Classify(data=data, **TINY),
    }
    root = tmp_path_factory.mktemp("runs")

    def run(name):
        if not (root / name).exists():
            hornwork.train(tasks[name], root / name)
        return root / name

    return run


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run the command in this process, and return its status, output and error text."""
    from hornwork.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")

    def run(*arguments):
        capsys.readouterr()
        return main([str(x) for x in arguments]), *capsys.readouterr()

    return run
