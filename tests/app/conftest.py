import pytest

import hornwork
from hornwork.core import extras
from tests.app.examples import tiny, write_splits


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_splits(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def tiny_tasks(tmp_path_factory):
    """Each task by its name, on made-up data that is written at its first use."""

    class Tasks(dict):
        def __missing__(self, name):
            return self.setdefault(name, tiny(name).make(tmp_path_factory.mktemp(name)))

    return Tasks()


@pytest.fixture(scope="session")
def runs(tiny_tasks, tmp_path_factory):
    """A function from a task's name to a tiny finished run of it, which tests must not change."""
    root = tmp_path_factory.mktemp("runs")

    def run(name):
        if not (root / name).exists():
            hornwork.train(tiny_tasks[name], root / name)
        return root / name

    return run


@pytest.fixture(autouse=True)
def download_preset(monkeypatch):
    """Keep the default recipes from the network. The fixture's value is the real function."""
    real = extras.download_preset
    monkeypatch.setattr(extras, "download_preset", lambda flag, preset: None)
    return real


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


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
