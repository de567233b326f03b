import pytest

import hornwork
from hornwork.tasks import (
    Classify,
    DetectText,
    Generate,
    Identify,
    Keypoints,
    Segment,
    Stylize,
    TranslateImages,
)
from tests.app import records, texts
from tests.app.examples import (
    TINY,
    write_classes,
    write_domains,
    write_pages,
    write_poses,
    write_segments,
)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_classes(root / "train", 8)
    write_classes(root / "val", 3, seed=1)
    return root


@pytest.fixture(scope="session")
def tiny_tasks(data, tmp_path_factory):
    segments, poses, domains, pages = (
        write(tmp_path_factory.mktemp("data"))
        for write in (write_segments, write_poses, write_domains, write_pages)
    )
    dense = {**TINY, "blocks": (1, 1), "decoder_width": 8}
    heatmaps = {"image_size": 16, "heatmap_stride": 1, "sigma": 1.0, "repeats": 2}
    gan = {"image_size": 8, "generator_width": 4, "noise_size": 4, "epochs": 12, "batch_size": 6}
    painting = {"generator_width": 4, "generator_blocks": 1, "learning_rate": 0.01, "repeats": 2}
    style = {
        "style": domains / "testB/<i>0.png",
        "style_size": 8,
        "backbone": "resnet",
        "stages": 1,
    }
    return {
        "identify": Identify(data=data, non_local_after=(1,), embedding_size=8, **TINY),
        "classify": Classify(data=data, **TINY),
        "segment": Segment(data=segments, **dense),
        "keypoints": Keypoints(data=poses, **{**dense, **heatmaps}),
        "generate": Generate(data=data, conditional=True, repeats=8, learning_rate=0.005, **gan),
        "translate_images": TranslateImages(
            data=domains, image_size=8, epochs=12, batch_size=6, **painting
        ),
        "stylize": Stylize(data=data, **{**TINY, **painting, **style}),
        "detect_text": DetectText(data=pages, **{**dense, "image_size": 16, "repeats": 3}),
        **{
            name: make(tmp_path_factory.mktemp(name))
            for name, make in (texts.TASKS | records.TASKS).items()
        },
    }


@pytest.fixture(scope="session")
def runs(tiny_tasks, tmp_path_factory):
    """A function from a task's name to a tiny finished run of it, which tests must not change."""
    root = tmp_path_factory.mktemp("runs")

    def run(name):
        if not (root / name).exists():
            hornwork.train(tiny_tasks[name], root / name)
        return root / name

    return run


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
