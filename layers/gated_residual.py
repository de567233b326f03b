"""A residual block that each example may skip."""

from typing import Any, Self

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.random import own_rows
from hornwork.ops.selection import global_mean
from hornwork.ops.types import Shape, Tensor

# A block that is closed from the start gets no gradient, and so would never learn.
_OPENING_BIAS = 3.0


@keras.saving.register_keras_serializable(package="hornwork")
class GatedResidual(keras.Layer):
    """shortcut(x) + g · block(x), with a gate g of 0 or 1 for each example (Wang et al., 2018).

    The gate's probability p is a logistic function of the mean of x over all axes but the batch
    and the channels. In training, g is drawn with probability p and has p's gradient, and the layer
    adds the loss alpha · mean(p). Otherwise g is 1 where p > ½, and the block is not run if the
    whole batch skips it. With `return_gate=True`, the layer also returns the float32 g (batch,).

    >>> layer = GatedResidual(keras.layers.Dense(3), alpha=0.01)
    >>> outputs, gate = layer(keras.ops.ones((2, 3)), return_gate=True)
    >>> float(keras.ops.mean(gate))  # The share computed. Gates start open.
    1.0

    Args:
        block: a layer with one input.
        alpha: the weight of the sparsity penalty.
        shortcut: a layer that maps x to the block's output shape. None means the identity.
        seed: the random seed for sampling the gate in training.
    """

    def __init__(
        self,
        block: keras.Layer,
        alpha: float = 0.0,
        shortcut: keras.Layer | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(block, keras.Layer):
            checks.refuse("block", "a Keras layer or model", block)
        if not isinstance(shortcut, keras.Layer | None):
            checks.refuse("shortcut", "a Keras layer or model, or None", shortcut)
        self.block, self.shortcut, self.seed = block, shortcut, seed
        self.alpha = checks.number("alpha", alpha, at_least=0)
        self._seeds = keras.random.SeedGenerator(seed)

    def build(self, x_shape: Shape) -> None:
        x = keras.KerasTensor(x_shape)
        kept = x if self.shortcut is None else self.shortcut(x)
        checks.shape("block(x)", self.block(x).shape, kept.shape)
        channels = checks.integer("x.shape[-1]", x_shape[-1])
        self.gate_kernel = self.add_weight((channels,), "zeros", autocast=False, name="gate_kernel")
        opening = keras.initializers.Constant(_OPENING_BIAS)
        self.gate_bias = self.add_weight((), opening, autocast=False, name="gate_bias")

    def call(self, x: Tensor, training: bool = False, return_gate: bool = False) -> Any:
        pooled = ops.mean(ops.cast(x, "float32")[:, None], tuple(range(1, len(x.shape))))
        probability = ops.sigmoid(ops.sum(pooled * self.gate_kernel, axis=-1) + self.gate_bias)
        is_open = probability > (self._draw(ops.shape(x)[0]) if training else 0.5)
        gate = ops.cast(is_open, "float32") + (probability - ops.stop_gradient(probability))
        kept = x if self.shortcut is None else self.shortcut(x, training=training)

        def with_block() -> Tensor:
            change = ops.cast(self.block(x, training=training), kept.dtype)
            by_example = ops.reshape(gate, (-1, *[1] * (len(kept.shape) - 1)))
            return kept + ops.cast(by_example, kept.dtype) * change

        if training and self.alpha:
            mean = global_mean(probability, ops.ones_like(is_open))
            native.add_loss(self, self.alpha * mean)
        outputs = with_block() if training else ops.cond(ops.any(is_open), with_block, lambda: kept)
        outputs = ops.cast(outputs, self.compute_dtype)
        return (outputs, gate) if return_gate else outputs

    def _draw(self, batch: Any) -> Tensor:
        return own_rows(
            lambda rows: keras.random.uniform((rows,), dtype="float32", seed=self._seeds), batch
        )

    def compute_output_spec(
        self, x: Tensor, training: bool = False, return_gate: bool = False
    ) -> Any:
        kept = x if self.shortcut is None else self.shortcut.compute_output_spec(x)
        outputs = keras.KerasTensor(kept.shape, self.compute_dtype)
        return (outputs, keras.KerasTensor(x.shape[:1], "float32")) if return_gate else outputs

    def get_config(self) -> dict[str, Any]:
        parts = {"block": self.block, "shortcut": self.shortcut}
        options = {"alpha": self.alpha, "seed": self.seed}
        return {**super().get_config(), **options, **keras.saving.serialize_keras_object(parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = ("block", "shortcut")
        return cls(**config | {x: keras.saving.deserialize_keras_object(config[x]) for x in names})
