"""The runner around a user's own model."""

import csv
import logging
import logging.handlers
import os
import platform
import signal
import time
from unittest import mock

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hornwork import UserError, training
from hornwork.core import console
from hornwork.core.run_directory import Run
from hornwork.training import Recipe, Runtime, checkpoints
from hornwork.training.batching.batches import Batches
from hornwork.training.batching.prefetcher import BatchPrefetcher
from tests.support import assert_close, normal, python

X, Y = normal(12, 3), normal(12, 1)
EVERYTHING = {"ema_momentum": 0.8, "accumulate": 2, "clip_norm": 1.0, "log_gradient_norms": True}


def train(run_dir, recipe=None, precision="float32", x=X, **options):
    with Runtime(devices=1, precision=precision).scope():
        stack = [keras.layers.Dense(4, name="a"), keras.layers.Dropout(0.3)]
        model = keras.Sequential([*stack, keras.layers.Dense(1, name="b")], name="model")
        recipe = Recipe(**{"epochs": 2, "batch_size": 4, "learning_rate": 0.1, **(recipe or {})})
        options = {"run_dir": run_dir, "loss": "mse", "validation": (X, Y), **options}
        history = training.fit(model, x, Y, recipe=recipe, **options)
    for row in history:
        assert row.pop("examples_per_second") > 0
    return model, history


def signal_at(step, number=signal.SIGTERM):
    steps = iter(range(1, 100))
    return keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: next(steps) == step and os.kill(os.getpid(), number)
    )


def assert_equal_arrays(actual, expected):
    np.testing.assert_equal(actual, expected)


def latest(run_dir):
    return checkpoints.latest(run_dir / "checkpoints")


@pytest.mark.parametrize(
    ("precision", "step", "number"),
    [("float32", 3, signal.SIGINT), ("mixed_float16", 5, signal.SIGTERM)],
)
def test_a_stopped_run_ends_as_one_never_stopped(precision, step, number, tmp_path):
    recipe = {**EVERYTHING, "epochs": 4}
    whole, expected = train(tmp_path / "whole", recipe, precision)
    with pytest.raises(training.Stopped, match=f"{number.name}, and saved after step {step}"):
        train(tmp_path / "run", recipe, precision, callbacks=[signal_at(step, number)])
    resumed, history = train(tmp_path / "run", recipe, precision, resume=True)
    assert history == expected
    assert_equal_arrays(resumed.get_weights(), whole.get_weights())
    assert_equal_arrays(latest(tmp_path / "run").arrays, latest(tmp_path / "whole").arrays)

    rows = list(csv.DictReader((tmp_path / "run/history.csv").read_text().splitlines()))
    assert [float(row["val_loss"]) for row in rows] == [row["val_loss"] for row in expected]
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    for name in ("learning_rate", "examples_per_second", "val_loss", "gradient_norm/model/a"):
        assert [x.step for x in events.Scalars(name)] == [1, 2, 3, 4]
        assert [x.value for x in events.Scalars(name)] == pytest.approx(
            [float(x[name]) for x in rows]
        )


def scripted(*losses):
    """The first is for the check of the metric's name."""
    losses = iter([0, *losses])
    return lambda: {"loss": next(losses)}


def test_the_best_epoch_stays_the_best_over_a_restart(tmp_path):
    recipe = {"monitor": "val_loss", "schedule": "constant"}
    first, _ = train(tmp_path, {**recipe, "epochs": 1}, validation=scripted(0.2))
    second, history = train(tmp_path, recipe, validation=scripted(0.5), resume=True)
    assert [row["val_loss"] for row in history] == [0.2, 0.5]
    assert_equal_arrays(second.get_weights(), first.get_weights())
    assert (latest(tmp_path).arrays["model"]["a/kernel"] != first.get_weights()[0]).all()


def test_early_stopping_holds_over_a_restart(tmp_path):
    recipe = {"patience": 2, "epochs": 9}
    assert len(train(tmp_path, recipe, validation=scripted(3, 4, 2, 2, 5))[1]) == 5
    assert len(train(tmp_path, recipe, validation=scripted(), resume=True)[1]) == 5
    assert [x.name for x in checkpoints.saved(tmp_path / "checkpoints")] == [
        f"step-{step:08}.npz" for step in (9, 12, 15)
    ]


def test_the_average_is_validated_and_kept(tmp_path):
    model, history = train(tmp_path, {"ema_momentum": 0.9, "schedule": "constant"})
    kernel, bias, last_kernel, last_bias = model.get_weights()
    assert (kernel == model.optimizer.averages[0].numpy()).all()
    assert (kernel != latest(tmp_path).arrays["model"]["a/kernel"]).all()
    loss = np.mean(((X @ kernel + bias) @ last_kernel + last_bias - Y) ** 2)
    assert history[-1]["val_loss"] == pytest.approx(loss, rel=1e-5)


def test_every_epoch_has_its_own_order():
    orders = []
    batches = Batches(lambda rows, _: orders.append(rows) or (rows,), 9, 4, seed=0)
    for step in range(4):
        batches.part(step, 0)
    first, second = np.reshape(orders, (2, 8)).tolist()
    assert first != second
    assert len(set(first)) == len(set(second)) == 8


def test_the_parts_of_a_batch_are_joined_in_order():
    batches = Batches(lambda rows, _, part: (rows[part],), 200, 96, seed=0, in_parts=True)
    whole = Batches(lambda rows, _: (rows,), 200, 96, seed=0)
    with BatchPrefetcher(batches, range(1, 5)) as prefetcher:
        assert_equal_arrays(list(prefetcher.dataset), [whole.part(step, 0) for step in range(1, 5)])
    assert batches.parts == 3


def test_no_batch_is_still_being_made_after_an_exception():
    made = []

    def slowly(rows, rng):
        time.sleep(0.1)
        return made.append(rows) or (rows,)

    with (
        pytest.raises(ZeroDivisionError),
        BatchPrefetcher(Batches(slowly, 99, 1, 0), range(99)) as prefetcher,
    ):
        next(kept_alive := iter(prefetcher.dataset))
        1 / 0  # noqa: B018
    count = len(made)
    time.sleep(0.3)
    assert len(made) == count
    del kept_alive


def test_a_plateau_lowers_a_constant_rate_for_good(tmp_path):
    recipe = {"schedule": "constant", "epochs": 2, "warmup": 0.4}
    plain, _ = train(None, recipe, "mixed_float16")

    def with_callback(epochs, **options):
        halve = keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1)
        options |= {"validation": lambda: {"loss": 1.0}, "callbacks": [halve]}
        return train(tmp_path, {**recipe, "epochs": epochs}, "mixed_float16", **options)

    model, _ = with_callback(2)
    for actual, expected in zip(model.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)  # So it has warmed up alike.
    _, history = with_callback(5, resume=True)
    assert [x["learning_rate"] for x in history[1:]] == pytest.approx([0.1, 0.05, 0.05, 0.025])
    assert len(train(tmp_path, {**recipe, "epochs": 6}, "mixed_float16", resume=True)[1]) == 6


def test_backup_and_restore_goes_on_from_its_epoch(tmp_path):
    def fit(*callbacks, is_backed_up=True):
        backup = [keras.callbacks.BackupAndRestore(tmp_path)] if is_backed_up else []
        model = keras.Sequential(
            [keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="ones")]
        )
        recipe = Recipe(epochs=5, batch_size=4, patience=9)
        options = {"loss": "mse", "validation": (X, Y), "callbacks": [*backup, *callbacks]}
        return training.fit(model, X, Y, recipe=recipe, **options)

    with pytest.raises(KeyboardInterrupt):
        fit(signal_at(8))
    history, whole = fit(), fit(is_backed_up=False)
    assert [row["epoch"] for row in history] == [3, 4, 5]
    assert [x["val_loss"] for x in history] == pytest.approx([x["val_loss"] for x in whole[2:]])


ALLOCATE_AFTER_BATCHES = """
import resource
from hornwork.training.batching.batches import Batches
from hornwork.training.batching.prefetcher import BatchPrefetcher

with BatchPrefetcher(Batches(lambda rows, _: (rows,), 8, 4, seed=0), range(2)) as feed:
    list(feed.dataset)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(100):
    b"x" * 8_000_000
print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is about glibc's malloc.")
@pytest.mark.slow
def test_freed_memory_is_still_reused_after_reading_batches():
    fresh_bytes = int(python("-c", ALLOCATE_AFTER_BATCHES).stdout)
    assert fresh_bytes < 10 * 8_000_000


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, capsys):
    whole, _ = train(tmp_path, {"checkpoint_steps": 1})
    *_, before, newest = checkpoints.saved(tmp_path / "checkpoints")
    newest.write_bytes(newest.read_bytes()[:500])
    kernel = np.load(before)["model/a/kernel"].tobytes()
    before.write_bytes(before.read_bytes().replace(kernel, bytes(len(kernel))))
    assert_equal_arrays(train(tmp_path, resume=True)[0].get_weights(), whole.get_weights())
    messages = capsys.readouterr().err
    assert messages.count("which is damaged") == 2
    assert "Resuming after step 4" in messages


def two_branches(*names):
    x = keras.Input((3,))
    branches = [keras.layers.Dense(1, name=name)(x) for name in names]
    return keras.Model(x, keras.layers.Dense(1)(keras.layers.Add()(branches)))


def test_a_checkpoint_finds_variables_by_name_and_names_those_that_differ(tmp_path):
    def fit(model, epochs, folder):
        recipe = Recipe(epochs=epochs, batch_size=4, schedule="constant", warmup=0)
        with Runtime(devices=1).scope():
            model = model()
            training.fit(
                model, X, Y, recipe=recipe, loss="mse", run_dir=tmp_path / folder, resume=True
            )
        return {name: model.get_layer(name).get_weights() for name in "ab"}

    expected = fit(lambda: two_branches("a", "b"), 2, "whole")
    fit(lambda: two_branches("a", "b"), 1, "run")
    with pytest.raises(UserError, match=r"Missing from it: c/kernel, c/bias\. Extra in it: b/bias"):
        fit(lambda: two_branches("a", "c"), 2, "run")
    assert_close(fit(lambda: two_branches("b", "a"), 2, "run"), expected)


def test_the_logger_silences_or_redirects_everything(tmp_path, capfd):
    logger, handler = logging.getLogger("hornwork"), logging.handlers.BufferingHandler(99)
    with mock.patch.object(logger, "handlers", [handler]):
        train(tmp_path / "redirected")
    assert sum(x.getMessage().startswith("Epoch") for x in handler.buffer) == 2
    logger.setLevel(logging.WARNING)
    try:
        with mock.patch.object(console, "_SECONDS_BETWEEN_LINES", 0):
            train(tmp_path / "silent")
    finally:
        logger.setLevel(logging.INFO)
    assert "Epoch" not in "".join(capfd.readouterr())


def test_a_pickle_in_a_checkpoint_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.savez(tmp_path / "step-1.npz", record=np.array(Trap(), object))
    with pytest.raises(UserError, match="can be read"):
        checkpoints.latest(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_a_loss_that_is_not_finite_spoils_no_checkpoint(tmp_path):
    train(tmp_path)
    before = latest(tmp_path)
    with pytest.raises(UserError, match="loss is not finite at step 7"):
        train(tmp_path, {"epochs": 3, "checkpoint_steps": 1}, x=X * np.nan, resume=True)
    with pytest.raises(UserError, match=r"weights .* not finite at step 7"):
        train(
            tmp_path,
            {"epochs": 3, "checkpoint_steps": 1},
            loss=lambda y, output: keras.ops.sqrt(output - output)[:, 0],
            resume=True,
        )
    assert_equal_arrays(latest(tmp_path).arrays, before.arrays)


def test_mistakes(tmp_path):
    with pytest.raises(UserError, match=r"cannot watch 'los'.*Did you mean loss"):
        train(tmp_path, {"monitor": "los"})
    with pytest.raises(UserError, match=r"one length.*\[5, 12\]"):
        train(tmp_path, x=X[:5])
    assert not list(tmp_path.iterdir())
    train(tmp_path, {"epochs": 1})
    with pytest.raises(UserError, match="resume=True"):
        train(tmp_path)
    with pytest.raises(UserError, match="optimizer was 'adamw' and is 'sgd'; seed was 0 and is 1"):
        train(tmp_path, {"optimizer": "sgd"}, seed=1, resume=True)
    with pytest.raises(UserError, match="another model"):
        train(tmp_path, x=X[:, :2], validation=None, resume=True)
    with Run(tmp_path).locked(), pytest.raises(UserError, match="Another run is writing"):
        train(tmp_path, resume=True)


def test_a_convolution_with_one_filter_trains_on_one_image():
    x, recipe = normal(1, 4, 4, 3), Recipe(epochs=1, optimizer="sgd", schedule="constant", warmup=0)
    model = keras.Sequential([keras.layers.Conv2D(1, 4, kernel_initializer="zeros")])
    training.fit(model, x, np.ones((1, 1, 1, 1)), recipe=recipe, loss="mse")
    np.testing.assert_allclose(model.get_weights()[0][..., 0], 2 * 0.003 * x[0], 1e-5)
