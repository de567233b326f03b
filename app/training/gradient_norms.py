"""A callback that logs each layer's gradient norm."""

import collections
import math

import keras

from hornwork.training.optimizer import exact_optimizers


class GradientNorms(keras.callbacks.Callback):
    """Adds `gradient_norm/LAYER` to each epoch's logs, for later callbacks and the history.

    The norms are those of the epoch's last update, over the global batch, without loss scaling and
    before clipping. The model's optimizer must be an `ExactOptimizer`, which records them.
    """

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._optimizers = exact_optimizers(model.optimizer)
        if not self._optimizers:
            raise ValueError("GradientNorms needs `model.compile(ExactOptimizer(optimizer), …)`.")
        for optimizer in self._optimizers:
            if not optimizer.records_norms:
                optimizer.records_norms = True
                model.train_function = None  # It was traced without the norms.

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        totals: dict[str, float] = collections.defaultdict(float)
        for optimizer in self._optimizers:
            squares = optimizer.squared_norms.numpy().tolist()
            for weight, square in zip(optimizer.model_variables, squares, strict=True):
                totals[weight.path.rpartition("/")[0] or weight.name] += square
        logs.update({f"gradient_norm/{layer}": math.sqrt(x) for layer, x in totals.items()})
