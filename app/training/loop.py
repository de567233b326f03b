"""Runs `model.fit` by a recipe, from a checkpoint if there is one, for tasks and custom models."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.flags.fields import changes, fixed_values
from hornwork.losses import WeightedSum
from hornwork.losses.base import Float32Loss
from hornwork.models.objectives.adversarial import Adversarial
from hornwork.models.objectives.loss_scale import LossScale
from hornwork.models.objectives.objective import Objective
from hornwork.ops.backends import native
from hornwork.ops.sublayers import sublayers
from hornwork.training import checkpoints, devices, rates, signals, state, variable_names
from hornwork.training.batching.prefetcher import BatchPrefetcher, BatchSource
from hornwork.training.callback import Restored, TrainingCallback
from hornwork.training.checkpoints import Checkpoint
from hornwork.training.gradient_norms import GradientNorms
from hornwork.training.recipe import Recipe
from hornwork.training.selection import Selection


def compile_model(
    model: keras.Model,
    recipe: Recipe,
    batches: BatchSource,
    callbacks_set_rate: bool = False,
    **options: Any,
) -> None:
    steps = recipe.epochs * batches.steps
    if recipe.accumulate > steps:
        raise UserError(f"--accumulate={recipe.accumulate} is more than the run's {steps} steps.")
    options = {**devices.current().compile_options, **options}
    if isinstance(model, Adversarial):
        generator = recipe.build_optimizer(max(steps // model.critic_steps, 1))
        model.compile(generator, recipe.build_optimizer(steps), **options)
    else:
        optimizer = recipe.build_optimizer(steps)
        if native.replica_count(model) > 1 and "loss" in options:
            options["loss"] = keras.tree.map_structure(_over_global_batch, options["loss"])
        if callbacks_set_rate:
            optimizer = rates.with_rate_in_a_variable(optimizer, recipe.learning_rate)
        is_half = any(layer.compute_dtype == "float16" for layer in sublayers(model))
        model.compile(LossScale(optimizer) if is_half else optimizer, **options)
    model.optimizer.build(model.trainable_variables)


def _over_global_batch(loss: Any) -> keras.Loss | None:
    """Wrap a Keras loss, which would otherwise average over its mask within each replica."""
    if loss is None or isinstance(loss, Float32Loss):
        return loss
    return WeightedSum([loss], name=loss if isinstance(loss, str) else getattr(loss, "name", None))


def starting_point(
    model: keras.Model, recipe: Recipe, batches: BatchSource, run: Run | None, resume: bool
) -> Checkpoint:
    """Return the checkpoint to start from. When resuming, also restore the model from it."""
    settings = {
        **fixed_values(recipe, Recipe),
        "monitor": Selection(recipe).metric,
        "batch_size": batches.size,
        "seed": batches.seed,
        "training examples": batches.count,
    }
    checkpoint = checkpoints.latest(run.checkpoints) if run and resume else None
    devices.current().check_same(
        [settings, checkpoint and checkpoint.step],
        "The processes differ in their flags, data or checkpoints. To resume, all of them must "
        "see the same --run_dir.",
    )
    if checkpoint is None:
        return Checkpoint(0, [], settings, {})
    if changed := changes(checkpoint.settings, settings):
        raise UserError(f"Cannot resume with other settings: {changed}.")
    state.restore(variable_names.of_model(model), checkpoint.arrays.pop("model"))
    state.restore(rates.optimizer_state(model), checkpoint.arrays.pop("optimizer"))
    logger.info(f"Resuming after step {checkpoint.step:,}.")
    return checkpoint


def is_over(recipe: Recipe, batches: BatchSource, start: Checkpoint) -> bool:
    """Return whether training from `start` would take no step."""
    is_last_step = start.step >= recipe.epochs * batches.steps
    return is_last_step or Selection(recipe).should_stop(start.history)


def train(
    model: keras.Model,
    recipe: Recipe,
    batches: BatchSource,
    validate: Callable[[], dict[str, float]],
    run: Run | None,
    start: Checkpoint,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> list[dict[str, float]]:
    """Return a row of metrics for each epoch, and leave the model with the chosen weights."""
    selection, steps = Selection(recipe), batches.steps
    with signals.deferred() as received, devices.current().training(model):
        callback = TrainingCallback(model, recipe, batches, validate, run, start, received)
        norms = [GradientNorms()] if recipe.log_gradient_norms else []
        last = keras.callbacks.LambdaCallback(on_epoch_end=callback.save_a_new_rate)
        all_callbacks = [*norms, callback, *callbacks, last]
        fit = functools.partial(model.fit, callbacks=all_callbacks, shuffle=False, verbose=0)
        if isinstance(model, Objective):
            fit = functools.partial(fit, even_batches=True)
        model.stop_training = selection.should_stop(start.history)
        if start.unvalidated:
            callback.finish_epoch(start.unvalidated)
        # Keras' epochs have a fixed length, so finishing an interrupted one takes a separate call.
        while (step := callback.step) < recipe.epochs * steps and not model.stop_training:
            epoch, done = divmod(step, steps)
            end = epoch + 1 if done else recipe.epochs
            callback.prefetcher = prefetcher = BatchPrefetcher(batches, range(step, end * steps))
            with prefetcher, contextlib.suppress(Restored):
                fit(
                    prefetcher.dataset,
                    initial_epoch=epoch,
                    epochs=end,
                    steps_per_epoch=steps - done,
                )
            if callback.step == step:  # A callback has restored a finished training.
                break

    history = callback.history
    if callback.best_weights:
        state.write(model.weights, callback.best_weights)
    else:
        state.use_evaluated_weights(model)
    if selection.should_stop(history):
        logger.info(f"Stopped early: no better {selection.metric} in {recipe.patience} epoch(s).")
    if callback.best_weights:
        extreme = "lowest" if selection.mode == "min" else "highest"
        logger.info(
            f"Keeping epoch {selection.best_epoch(history)}, with the {extreme} {selection.metric}."
        )
    return history


def check_monitor(recipe: Recipe, validate: Callable[[], dict[str, float]]) -> None:
    """Refuse a mistyped metric before training, at the cost of one validation."""
    selection = Selection(recipe)
    if selection.metric:
        selection.check(validate())
