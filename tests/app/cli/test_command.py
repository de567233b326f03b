import json
import shutil

import numpy as np
import pytest

import hornwork
from hornwork.core.run_directory import Run
from hornwork.tasks import Classify, stored
from tests.app.examples import TINY, TINY_FLAGS
from tests.support import python

SERVE_ALONE = """
import json, sys
sys.modules.update(hornwork=None, jax=None, torch=None)
import numpy, PIL.Image, tensorflow
pixels = numpy.asarray(PIL.Image.open(sys.argv[2]))[None]
model = tensorflow.saved_model.load(sys.argv[1])
print(json.dumps(model.serve(pixels).numpy()[0].tolist()))
"""


@pytest.mark.parametrize(
    ("backend", "precision"), [("jax", "mixed_bfloat16"), ("torch", "mixed_float16")]
)
@pytest.mark.slow
def test_other_backends_write_a_saved_model_for_plain_tensorflow(
    backend, precision, data, tmp_path
):
    flags = [f"--data={data}", f"--run_dir={tmp_path}", f"--backend={backend}", *TINY_FLAGS]
    result = python(
        "-m", "hornwork", "train", "--task=identify", f"--precision={precision}", "--json", *flags
    )
    assert json.loads(result.stdout) == json.loads((tmp_path / "metrics.json").read_text())
    assert all(word in result.stderr for word in ("loss: ", "val_recall_at_1: ", "95% interval"))
    assert backend in json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))["packages"]
    image = next((data / "val").glob("*/*.png"))
    served = json.loads(python("-c", SERVE_ALONE, tmp_path / "saved_model", image).stdout)
    np.testing.assert_allclose(served, hornwork.predict(tmp_path, image)[0]["embedding"], atol=1e-5)


@pytest.mark.slow
def test_a_mistake_is_one_line_with_no_framework_noise(tmp_path):
    result = python(
        "-m", "hornwork", "train", "--task=classify", "--data=nope", cwd=tmp_path, check=False
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"hornwork: {tmp_path / 'nope'} does not exist.\n"
    # Only the task can refuse an empty folder, so the frameworks have started by then.
    result = python(
        "-m",
        "hornwork",
        "train",
        "--task=classify",
        "--width=4",
        "--data=.",
        cwd=tmp_path,
        check=False,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines() == [
        f"Reading {tmp_path} as class folders.",
        f"hornwork: {tmp_path} has no class folders. Give each class its own subfolder.",
    ]


def test_help_and_tasks_import_no_framework():
    script = """
import sys
from hornwork.cli import main
for arguments in (["--help"], ["tasks"], ["train", "--help"], ["predict", "--help"]):
    assert main(arguments) == 0
assert not {"keras", "tensorflow", "numpy"} & set(sys.modules)
"""
    text = python("-c", script).stdout
    assert all(x in text for x in ("--preset=digits", "DATA/{train,val}", "--epochs=", "--output="))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train", "Give --task or --preset"),
        ("train --task=segmnt", "identify, classify"),
        ("train --preset=digit", "digits"),
        ("train --preset=omniglot", "--data is required"),
        ("train --preset=digits --epoch=3", "Did you mean --epochs?"),
        ("train --preset=digits --epochs=many", "--epochs=many"),
        ("train --preset=digits --epochs=0", "at least 1, not 0"),
        ("train --preset=digits --learning_rate=nan", "finite"),
        ("train --preset=digits --blocks=1,x", "--blocks"),
        ("train --preset=digits --flip false", "Unexpected argument 'false'"),
        ("train --preset=digits --backend=theano", "tensorflow, jax, torch"),
        ("train --preset=digits --model_parallel=2", "needs --backend=jax"),
        ("train --preset=digits --num_processes=2", "--coordinator_address"),
        ("train --preset=digits --process_id=1", "below --num_processes=1"),
        ("train --preset=digits --resume --overwrite", "not both"),
        ("train --resume --run_dir=nope", "not a run directory"),
        ("train --flagfile=nope.flags", "nope.flags"),
        ("train --preset=digits -0.5", "Put -- before"),
        ("evaluate", "--run_dir is required"),
        ("evaluate --run_dir=.", "not a run directory"),
    ],
)
def test_mistakes(command, arguments, message, tmp_path):
    status, output, error = command(*arguments.split())
    assert status != 0
    assert (output, error.count("\n")) == ("", 1)
    assert message in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("backend", "message"), [("torch", "pip install '.[torch]'"), ("pytorch", "KERAS_BACKEND")]
)
def test_a_missing_backend_is_one_line(backend, message):
    script = "import sys, hornwork.cli; sys.modules['torch'] = None; sys.exit(hornwork.cli.main())"
    result = python("-c", script, "train", "--preset=digits", backend=backend, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_a_run_that_comes_second_does_not_take_the_directory(runs, data, tmp_path, monkeypatch):
    first, read = runs("classify"), Classify.read_training

    def read_slowly(task, seed):
        shutil.copytree(first, tmp_path / "run")
        return read(task, seed)

    monkeypatch.setattr(Classify, "read_training", read_slowly)
    with pytest.raises(hornwork.UserError, match="already holds a run"):
        hornwork.train(Classify(data=data, **{**TINY, "epochs": 1}), tmp_path / "run")
    assert stored.read(Run(tmp_path / "run"))[0].epochs == TINY["epochs"]


def test_another_programs_run_is_not_overwritten(command, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    assert "not Hornwork's" in command("train", "--preset=digits", "--run_dir=.", "--overwrite")[2]


def test_run_flags_repeat_a_run_and_nothing_is_overwritten_unasked(command, runs, tmp_path):
    original = runs("classify")
    run = shutil.copytree(original, tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    again = ["train", f"--flagfile={original / 'run.flags'}", "--json"]
    assert "--overwrite" in command(*again, "--run_dir=run")[2]
    assert "is not a run" in command(*again, "--run_dir=.", "--overwrite")[2]
    assert "does not exist" in command(*again, "--run_dir=run", "--overwrite", "--data=nope")[2]
    assert (run / "model.keras").exists()
    assert (
        "not finite" in command(*again, "--run_dir=run", "--overwrite", "--learning_rate=1e30")[2]
    )
    assert (run / "replaced.run/model.keras").read_bytes() == (
        original / "model.keras"
    ).read_bytes()

    status, output, _ = command(*again, "--run_dir=run", "--overwrite")
    assert status == 0
    assert json.loads(output) == pytest.approx(
        json.loads((original / "metrics.json").read_text()), abs=1e-5
    )
    assert (run / "notes.txt").read_text() == "mine"
    assert not (run / "replaced.run").exists()


def test_command_line_overrides_preset_and_new_runs_get_new_folders(command, monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(
        hornwork, "train", lambda *a, **_: calls.append(a) or {"x": 1}, raising=False
    )
    (tmp_path / "runs/digits").mkdir(parents=True)
    command("train", "--image_size=9", "--preset", "digits")
    ((task, run_dir),) = calls
    assert (task.image_size, task.data, run_dir) == (9, "builtin:digits", "runs/digits-2")


def test_evaluate_predict_and_export(command, runs, data, tmp_path):
    run = f"--run_dir={shutil.copytree(runs('classify'), tmp_path / 'run')}"
    assert "top1           1.0000" in command("evaluate", run)[1]
    assert json.loads(command("evaluate", run, "--json")[1])["top5"] == 1
    lines = command("predict", run, "--top_k=1", data / "val")[1]
    assert [len(json.loads(line)["classes"]) for line in lines.splitlines()] == [1] * 9
    assert command("predict", run, "--top_k=1", "--output=out.jsonl", data / "val")[:2] == (0, "")
    assert "exists" in command("predict", run, "--output=out.jsonl", data / "val")[2]
    assert (tmp_path / "out.jsonl").read_text() == lines
    assert "Unknown flag --gallery" in command("predict", run, "--gallery=x", data / "val")[2]
    shutil.rmtree(tmp_path / "run/saved_model")
    assert command("export", run)[:2] == (0, f"{tmp_path / 'run/saved_model'}\n")
    assert (tmp_path / "run/saved_model/saved_model.pb").exists()
