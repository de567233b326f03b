"""The base class of optimizers that wrap another optimizer."""

from typing import Any, Self

import keras

from hornwork.ops.types import Tensor


class OptimizerWrapper(keras.optimizers.Optimizer):
    """An abstract optimizer that shares `inner_optimizer`'s learning rate and variables."""

    inner_optimizer: keras.optimizers.Optimizer

    @property
    def variables(self) -> list[keras.Variable]:
        return super().variables + self.inner_optimizer.variables

    @property
    def learning_rate(self) -> Tensor:
        return self.inner_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.inner_optimizer.learning_rate = value

    def get_config(self) -> dict[str, Any]:
        inner = keras.saving.serialize_keras_object(self.inner_optimizer)
        return {"name": self.name, "inner_optimizer": inner}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        inner = keras.saving.deserialize_keras_object(config["inner_optimizer"], custom_objects)
        return cls(**{**config, "inner_optimizer": inner})


def nested_optimizers(optimizer: Any) -> list[keras.optimizers.Optimizer]:
    """Return `optimizer` and all optimizers that it wraps, such as a GAN's two."""
    if optimizer is None:
        return []
    names = ("inner_optimizer", "generator_optimizer", "discriminator_optimizer")
    inner = [getattr(optimizer, name, None) for name in names]
    inner += getattr(optimizer, "optimizers", [])  # Those of Keras' MultiOptimizer.
    return [optimizer, *(x for each in inner for x in nested_optimizers(each))]
