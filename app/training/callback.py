"""The callback that validates, logs, checkpoints and stops training."""

import math
import time
from collections.abc import Callable
from typing import Any

import keras

from hornwork.core.console import logger
from hornwork.core.errors import BadFile, UserError
from hornwork.core.run_directory import Run
from hornwork.training import checkpoints, devices, rates, state, variable_names
from hornwork.training.batching.prefetcher import BatchPrefetcher, BatchSource
from hornwork.training.checkpoints import Checkpoint, NamedArrays
from hornwork.training.history import HistoryWriter, as_scalars
from hornwork.training.progress import EpochProgress
from hornwork.training.recipe import Recipe
from hornwork.training.selection import Selection
from hornwork.training.signals import Stopped

# Processes must stop at the same step, and agreeing on a stop costs a round trip.
_STEPS_BETWEEN_VOTES = 10
_RATE = "learning_rate"


class Restored(Exception):
    """Another callback, such as `BackupAndRestore`, has moved the training to another epoch."""


class TrainingCallback(keras.callbacks.Callback):
    """Continues training from `start`. `signals` is the list that receives stop signals."""

    prefetcher: BatchPrefetcher

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        batches: BatchSource,
        validate: Callable[[], dict[str, float]],
        run: Run | None,
        start: Checkpoint,
        signals: list[int],
    ) -> None:
        super().__init__()
        self.set_model(model)
        self._recipe, self._batches, self._validate = recipe, batches, validate
        self._run, self._settings, self._signals = run, start.settings, signals
        self.step, self.history = start.step, list(start.history)
        self._variables = variable_names.of_model(model)
        self._weight_names = list(variable_names.of_weights(model))
        self._optimizer_state = rates.optimizer_state(model)
        best, rate = start.arrays.get("best"), start.arrays.get("rate")
        self.best_weights = best.in_order(self._weight_names) if best else []
        self._metrics_so_far = start.arrays.get("metrics")
        self._devices, self._selection = devices.current(), Selection(recipe)
        schedule = recipe.build_schedule(recipe.epochs * batches.steps)
        self._rate = rates.Rate(
            lambda: self.model, schedule, rate.in_order([_RATE]) if rate else []
        )
        self._saved_step, self._saved_rate = start.step, self._rate.to_store()
        self._writer = HistoryWriter(run, self.history) if run and self._devices.is_chief else None
        self._progress: EpochProgress | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch != self.step // self._batches.steps:
            self.step = self._saved_step = epoch * self._batches.steps
            raise Restored
        if self._metrics_so_far:  # The run was stopped in this epoch.
            if len(self.model.metrics_variables) < len(self._metrics_so_far):
                self.model.test_on_batch(*self.prefetcher.first)  # TensorFlow builds metrics late.
            state.restore(variable_names.of_metrics(self.model), self._metrics_so_far)
            self._metrics_so_far = None
        if self._devices.is_chief:
            self._progress = EpochProgress(
                epoch + 1, self._recipe.epochs, self._batches.steps, self.step % self._batches.steps
            )
        self._first_step, self._started = self.step, time.perf_counter()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        try:
            self.prefetcher.wait_for(self.step)
        except Exception:
            if self.step > self._saved_step:
                self._save_before_failing(with_metrics=True)
            raise
        self._rate.warm_up()
        self._devices.begin_step(self._batches.seed, self.step)

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        self.step += 1
        if not math.isfinite(logs["loss"]):
            raise self._diverged("The loss is")
        if not self.step % self._batches.steps:
            return  # `on_epoch_end` runs next, and saves.
        if self._progress:
            self._progress.step(float(logs["loss"]))
        is_vote = self._devices.processes == 1 or self.step % _STEPS_BETWEEN_VOTES == 0
        signal = self._agreed_signal() if is_vote else 0
        every = self._recipe.checkpoint_steps
        if signal or (every and self.step % every == 0):
            self._save(self._snapshot(with_metrics=True), signal)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        if self.step % self._batches.steps:
            return  # Another callback has ended the training within the epoch.
        logs.update(self.finish_epoch(self._with_speed(logs)))

    def finish_epoch(self, row: dict[str, float]) -> dict[str, float]:
        """Validate, log and save. Return `row`, the training metrics, plus the validation ones."""
        epoch, arrays = self.step // self._batches.steps, self._snapshot(with_metrics=False)
        try:
            with state.evaluating(self.model):
                scores = self._validate()
        except BadFile:
            self._save_before_failing(with_metrics=False, unvalidated=row)
            raise
        row = {**row, **as_scalars({f"val_{name}": x for name, x in scores.items()})}
        self.history.append({"epoch": epoch, **row})
        if self._selection.metric and self._selection.best_epoch(self.history) == epoch:
            self.best_weights = []  # Free the old copy before reading the new one.
            self.best_weights += state.read(state.evaluated_variables(self.model))
        if self._progress:
            self._progress.finish(self._shown(row, scores))
        if self._writer:
            self._writer.write(self.history)
        self._save(arrays, self._agreed_signal())
        if self._selection.should_stop(self.history):
            self.model.stop_training = True
        return row

    def _shown(self, row: dict[str, float], scores: dict[str, float]) -> dict[str, float]:
        """Return the losses and the deciding scores, or all of `row` if it has no headline."""
        if not (headline := getattr(scores, "headline", None)):
            return row
        names = ["loss", "val_loss", f"val_{headline.name}", f"val_{self._selection.metric}"]
        return {name: row[name] for name in names if name in row}

    def save_a_new_rate(self, *_: Any) -> None:
        """Save again if a later callback changed the learning rate after the epoch's checkpoint."""
        if self.step == self._saved_step and self._rate.to_store() != self._saved_rate:
            self._save(self._snapshot(with_metrics=False), signal=0)

    def _with_speed(self, logs: dict) -> dict[str, float]:
        seconds = time.perf_counter() - self._started
        update = max(self.step // self._recipe.accumulate - 1, 0)
        return {
            **as_scalars(logs),
            "learning_rate": self._rate.at(update),
            "examples_per_second": (self.step - self._first_step) * self._batches.size / seconds,
        }

    def _agreed_signal(self) -> int:
        return max(self._devices.gather(max(self._signals, default=0)))

    def _snapshot(self, with_metrics: bool) -> dict[str, NamedArrays]:
        model = self.model  # On JAX, this syncs the step's values back to the variables.
        arrays = {
            "model": state.named_snapshot(self._variables),
            "optimizer": state.named_snapshot(self._optimizer_state),
            "metrics": state.named_snapshot(
                variable_names.of_metrics(model) if with_metrics else {}
            ),
        }
        # The loss is computed before the update, so a finite loss does not imply finite weights.
        if not all(
            map(state.is_finite, [*arrays["model"].values(), *arrays["optimizer"].values()])
        ):
            raise self._diverged("The weights or the optimizer's state are")
        return arrays

    def _save_before_failing(self, with_metrics: bool, unvalidated: dict | None = None) -> None:
        if self._run and self._devices.processes == 1:  # Other processes would not join the save.
            self._save(self._snapshot(with_metrics), 0, unvalidated)
            logger.info(f"Saved a checkpoint after step {self.step:,}, so the run can resume.")

    def _save(
        self, arrays: dict[str, NamedArrays], signal: int, unvalidated: dict | None = None
    ) -> None:
        self._saved_step, self._saved_rate = self.step, self._rate.to_store()
        if self._run and self._devices.is_chief:
            best = NamedArrays(zip(self._weight_names, self.best_weights, strict=False))
            rate = NamedArrays(zip([_RATE], self._saved_rate, strict=False))
            arrays = {**arrays, "best": best, "rate": rate}
            checkpoint = Checkpoint(self.step, self.history, self._settings, arrays, unvalidated)
            checkpoints.save(self._run.checkpoints, checkpoint, self._recipe.keep_checkpoints)
        elif self._run:
            checkpoints.send_to_writer(arrays)
        if signal:
            self._devices.gather(0)  # A launcher may kill the writer once another process is gone.
            raise Stopped(signal, self.step) if self._run else KeyboardInterrupt

    def _diverged(self, subject: str) -> UserError:
        return UserError(
            f"{subject} not finite at step {self.step:,}; earlier checkpoints are intact. Try a "
            "lower --learning_rate, or --clip_norm."
        )
