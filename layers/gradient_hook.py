"""An identity layer for inspecting or changing the gradient."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class GradientHook(keras.Layer):
    """Passes its input on unchanged, and the gradient back as `scale · function(gradient)`.

    `function` receives the backend's raw gradient. In compiled code that is a traced tensor, which
    `tf.print` or `jax.debug.print` can show. Under mixed_float16 it includes the loss scale.

    >>> reversal = GradientHook(scale=-1.0)  # Ganin and Lempitsky, 2015
    >>> float(reversal(keras.ops.ones(())))
    1.0

    Args:
        function: takes the gradient and returns a new one, or None to leave it unchanged. To save
            the model, register the function with `keras.saving.register_keras_serializable`.
        scale: multiplies the gradient.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor | None] | None = None,
        scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        if function is not None and not callable(function):
            checks.refuse("function", "a function of the gradient", function)
        self.function, self.scale = function, checks.number("scale", scale)
        self.supports_masking = True

    def call(self, x: Tensor) -> Tensor:
        return with_backward(lambda x: (ops.copy(x),), self._backward, x)[0]

    def _backward(self, x: Tensor, outputs: Sequence[Tensor], grads: Sequence[Tensor]) -> Tensor:
        changed = None if self.function is None else self.function(grads[0])
        if changed is None:
            return self.scale * grads[0]
        checks.shape("function(gradient)", changed.shape, x.shape)
        return self.scale * changed

    def compute_output_spec(self, x: Tensor) -> Tensor:
        return keras.KerasTensor(x.shape, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        function = keras.saving.serialize_keras_object(self.function)
        return {**super().get_config(), "function": function, "scale": self.scale}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        function = keras.saving.deserialize_keras_object(config["function"])
        return cls(**{**config, "function": function})
