"""A learned blend of instance and layer normalization, plain and adaptive."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Shape, Tensor


class _UnitInterval(keras.constraints.Constraint):
    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, 0.0, 1.0)


class _Blend(WithDataFormat, keras.Layer):
    """An abstract layer that holds ρ. It computes in float32, since squares overflow float16."""

    def __init__(
        self, initial_rho: float, epsilon: float, data_format: str | None, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self._set_data_format(data_format)
        self.initial_rho = checks.number("initial_rho", initial_rho, at_least=0, at_most=1)
        self.epsilon = checks.number("epsilon", epsilon, above=0)

    def _add_by_channel(self, shape: Shape, name: str, value: float, **options: Any) -> Any:
        if len(shape) < 3:
            checks.refuse("x.shape", "(batch, ..., channels), of rank 3 or more", tuple(shape))
        channels = checks.integer(f"x.shape[{self._channel_axis}]", shape[self._channel_axis])
        initializer = keras.initializers.Constant(value)
        return self.add_weight((channels,), initializer, autocast=False, name=name, **options)

    def _add_rho(self, shape: Shape) -> None:
        self.rho = self._add_by_channel(shape, "rho", self.initial_rho, constraint=_UnitInterval())

    def _normalize(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        space = tuple(range(1, len(x.shape) - 1))
        expected = self._shape_in_data_format((None, *[None] * len(space), self.rho.shape[0]))
        checks.shape("x", x.shape, expected)
        x = self._channels_last(ops.cast(x, "float32"))
        positions = ops.cast(ops.prod(ops.shape(x)[1:-1]), "float32")
        means = ops.mean(x, space, keepdims=True)
        centered = x - means
        squares = ops.sum(ops.square(centered), space, keepdims=True)
        # The layer's statistics follow from the channels', with no second pass over x.
        offsets = means - ops.mean(means, -1, keepdims=True)
        all_squares = ops.sum(squares + positions * ops.square(offsets), -1, keepdims=True)
        by_instance, by_layer = (
            gamma * share * ops.rsqrt(total / ops.maximum(count - 1, 1.0) + self.epsilon)
            for share, total, count in [
                (ops.convert_to_tensor(self.rho), squares, positions),
                (1 - self.rho, all_squares, positions * self.rho.shape[0]),
            ]
        )
        outputs = centered * (by_instance + by_layer) + (offsets * by_layer + beta)
        return self._in_data_format(ops.cast(outputs, self.compute_dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "initial_rho": self.initial_rho, "epsilon": self.epsilon}


@keras.saving.register_keras_serializable(package="hornwork")
class LayerInstanceNormalization(_Blend):
    """γ·(ρ·instance_norm(x) + (1 − ρ)·layer_norm(x)) + β (Kim et al., 2020).

    x is (batch, ..., channels). ρ, γ and β are learned for each channel, and a constraint holds ρ
    in [0, 1]. As in the authors' PyTorch code, variances divide by n − 1.

    >>> tuple(LayerInstanceNormalization()(keras.ops.ones((2, 4, 4, 3))).shape)
    (2, 4, 4, 3)

    Args:
        initial_rho: 1 starts as instance normalization, and 0 as layer normalization.
        epsilon: added to the variances.
        data_format: "channels_last" or "channels_first". The default is Keras' setting.
    """

    def __init__(
        self,
        initial_rho: float = 0.0,
        epsilon: float = 1e-5,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(initial_rho, epsilon, data_format, **kwargs)

    def build(self, x_shape: Shape) -> None:
        self._add_rho(x_shape)
        self.gamma = self._add_by_channel(x_shape, "gamma", 1.0)
        self.beta = self._add_by_channel(x_shape, "beta", 0.0)

    def call(self, x: Tensor) -> Tensor:
        return self._normalize(x, *map(ops.convert_to_tensor, (self.gamma, self.beta)))

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape


@keras.saving.register_keras_serializable(package="hornwork")
class AdaptiveLayerInstanceNormalization(_Blend):
    """`LayerInstanceNormalization` whose `gamma` and `beta` are inputs (batch, channels).

    >>> x, gamma = keras.ops.ones((2, 4, 4, 3)), keras.ops.ones((2, 3))
    >>> tuple(AdaptiveLayerInstanceNormalization()(x, gamma, 0 * gamma).shape)
    (2, 4, 4, 3)
    """

    def __init__(
        self,
        initial_rho: float = 0.9,
        epsilon: float = 1e-5,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(initial_rho, epsilon, data_format, **kwargs)

    def build(self, x_shape: Shape) -> None:
        self._add_rho(x_shape)

    def call(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        for name, value in [("gamma", gamma), ("beta", beta)]:
            checks.shape(name, value.shape, (x.shape[0], x.shape[self._channel_axis]))
        over_space = (slice(None), *[None] * (len(x.shape) - 2))
        return self._normalize(x, *(ops.cast(y, "float32")[over_space] for y in (gamma, beta)))

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape
