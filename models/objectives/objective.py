"""The base class of models that compute their own loss."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from hornwork.losses.base import batch_mean
from hornwork.models.devices import batches
from hornwork.models.devices.replicas import as_one_device
from hornwork.models.objectives.loss_scale import LossScale
from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.state import copy_shared_buffers
from hornwork.ops.types import Tensor


class Objective(keras.Model):
    """An abstract model whose `compute_loss` holds its loss and its metrics.

    On several devices, `fit`, `evaluate` and `predict` give the results of one device.
    """

    _is_jit_automatic = True

    def __init__(self, **kwargs: Any) -> None:
        # Each inner network's own policy decides how its inputs are cast.
        super().__init__(**{**kwargs, "autocast": False})

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        for name, value in {**kwargs, "loss": loss}.items():
            if name in ("loss", "metrics", "weighted_metrics") and value:
                raise ValueError(
                    f"{type(self).__name__} computes its own loss and metrics, so compile it "
                    f"without `{name}`. Received: {name}={value!r}"
                )
        self._is_jit_automatic = kwargs.get("jit_compile", "auto") == "auto"
        scales_loss = kwargs.pop("auto_scale_loss", True)
        if optimizer is not None:
            optimizer = self._wrapped(keras.optimizers.get(optimizer), scales_loss)
        super().compile(optimizer, auto_scale_loss=False, **kwargs)

    def fit(self, *arguments: Any, even_batches: bool = False, **options: Any) -> Any:
        """Train as `keras.Model.fit` does, with the same arguments.

        `even_batches` promises that every batch splits evenly over the devices. On JAX, that saves
        sending every device a copy of the whole batch.
        """
        given = _by_name(super().fit, arguments, options)
        # Keras' callbacks know which way is better only for the metrics that `compile` was given.
        for callback in keras.tree.flatten(given.get("callbacks")):
            if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
                callback.mode = self._monitor_mode(callback.monitor.removeprefix("val_"))
        sizes = set() if even_batches else _batch_sizes(given)
        batches.refuse_uneven_processes(self, sizes)
        with self._running(sizes):
            return super().fit(*arguments, **options)

    def evaluate(self, *arguments: Any, **options: Any) -> Any:
        with self._running(_batch_sizes(_by_name(super().evaluate, arguments, options))):
            return super().evaluate(*arguments, **options)

    def predict(self, *arguments: Any, **options: Any) -> Any:
        with self._running(_batch_sizes(_by_name(super().predict, arguments, options))):
            return super().predict(*arguments, **options)

    @contextlib.contextmanager
    def _running(self, batch_sizes: set[int] | None) -> Iterator[None]:
        with batches.allowing_uneven(batch_sizes), as_one_device(self):
            yield
        if (optimizer := getattr(self, "optimizer", None)) is not None:
            copy_shared_buffers([*self.trainable_variables, *optimizer.variables])

    # The batch is the last argument of a step. On JAX the model's state comes before it.
    def train_step(self, *arguments: Any) -> Any:
        return super().train_step(*arguments[:-1], sharding.split_batch(arguments[-1]))

    def test_step(self, *arguments: Any) -> Any:
        return super().test_step(*arguments[:-1], sharding.split_batch(arguments[-1]))

    def predict_step(self, *arguments: Any) -> Any:
        return super().predict_step(*arguments[:-1], sharding.split_batch(arguments[-1]))

    def _monitor_mode(self, name: str) -> str:
        return "auto"

    def _wrapped(self, optimizer: keras.optimizers.Optimizer, scales_loss: bool) -> Any:
        """Return the optimizer, under `LossScale` wherever Keras' loss scaling would be wrong."""
        if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            is_half = self.dtype_policy.name == "mixed_float16"
            if scales_loss and is_half:
                return LossScale(optimizer, name="loss_scale_optimizer")
            return optimizer
        is_stock = type(optimizer) is keras.optimizers.LossScaleOptimizer
        if is_stock and native.replica_count(self) > 1 and not optimizer.built:
            options = ("inner_optimizer", "initial_scale", "dynamic_growth_steps", "name")
            return LossScale(**{name: getattr(optimizer, name) for name in options})
        return optimizer

    def get_compile_config(self) -> dict[str, Any]:
        # Keras stores what "auto" resolved to on this backend and these devices.
        config = super().get_compile_config()
        return {**config, "jit_compile": "auto"} if config and self._is_jit_automatic else config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # A stored True may be JAX's "auto", and would cost minutes of `torch.compile`.
        jit_compile = config.get("jit_compile", "auto") and "auto"
        self.compile(**keras.saving.deserialize_keras_object(config) | {"jit_compile": jit_compile})
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _regularization(self) -> Tensor:
        """Return the sum of the regularizers and added losses, scaled like `batch_mean`."""
        terms = [ops.sum(ops.cast(loss, "float32")) for loss in self.losses]
        return batch_mean(sum(terms)) if terms else 0.0


def _by_name(method: Callable, arguments: tuple, options: dict[str, Any]) -> dict[str, Any]:
    return inspect.signature(method).bind(*arguments, **options).arguments


def _batch_sizes(given: dict[str, Any]) -> set[int] | None:
    x, batch_size = given.get("x"), given.get("batch_size")
    if batch_size is None and (given.get("steps_per_epoch") or given.get("steps")):
        return batches.known_sizes(x, None) if hasattr(x, "element_spec") else None
    return batches.known_sizes(x, batch_size, given.get("validation_split") or 0.0)


class SumOfTerms(Objective):
    """An abstract model whose `call` gives losses (batch,). `_trackers` has a mean for each."""

    _trackers: list[keras.metrics.Mean]

    def _monitor_mode(self, name: str) -> str:
        return "min" if name in (x.name for x in self._trackers) else "auto"

    def total(self, terms: Sequence[Tensor]) -> Tensor:
        return sum(terms)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        for tracker, term in zip(self._trackers, y_pred, strict=True):
            tracker.update_state(term, sample_weight)
        return batch_mean(self.total(y_pred), sample_weight) + self._regularization()
