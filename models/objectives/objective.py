"""The base of models that work out their own loss."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.losses.base import batch_mean
from hornwork.models.objectives.loss_scale import LossScale
from hornwork.ops.types import Tensor


class Objective(keras.Model):
    """An abstract model whose `compute_loss` holds its loss and its metrics."""

    def __init__(self, **kwargs: Any) -> None:
        # Each inner network's own policy decides how its inputs are cast.
        super().__init__(**{**kwargs, "autocast": False})

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        for name, value in {**kwargs, "loss": loss}.items():
            if name in ("loss", "metrics", "weighted_metrics") and value:
                raise ValueError(
                    f"{type(self).__name__} works out its own loss and metrics, so compile it "
                    f"without `{name}`. Received: {name}={value!r}"
                )
        scales_loss = kwargs.pop("auto_scale_loss", True)
        if optimizer is not None:
            optimizer = self._wrapped(keras.optimizers.get(optimizer), scales_loss)
        super().compile(optimizer, auto_scale_loss=False, **kwargs)

    def fit(self, *arguments: Any, **options: Any) -> Any:
        """As Keras' own, whose arguments it takes."""
        # Keras' callbacks know which way is better only for the metrics that `compile` was given.
        for callback in keras.tree.flatten([options.get("callbacks"), arguments[5:6]]):
            if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
                callback.mode = self._monitor_mode(callback.monitor.removeprefix("val_"))
        return super().fit(*arguments, **options)

    def _monitor_mode(self, name: str) -> str:
        return "auto"

    def _wrapped(self, optimizer: keras.optimizers.Optimizer, scales_loss: bool) -> Any:
        """The optimizer under `LossScale`, wherever Keras' own loss scale would go wrong."""
        if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            is_half = self.dtype_policy.name == "mixed_float16"
            if scales_loss and is_half:
                return LossScale(optimizer, name="loss_scale_optimizer")
            return optimizer
        is_stock = type(optimizer) is keras.optimizers.LossScaleOptimizer
        replicas = getattr(getattr(self, "distribute_strategy", None), "num_replicas_in_sync", 1)
        if is_stock and replicas > 1 and not optimizer.built:
            options = ("inner_optimizer", "initial_scale", "dynamic_growth_steps", "name")
            return LossScale(**{name: getattr(optimizer, name) for name in options})
        return optimizer

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _regularization(self) -> Tensor:
        """The sum of the regularisers and added losses, scaled as `batch_mean` scales."""
        terms = [ops.sum(ops.cast(loss, "float32")) for loss in self.losses]
        return batch_mean(ops.reshape(sum(terms), (1,))) if terms else 0.0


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
