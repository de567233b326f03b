"""Unpaired image-to-image translation: U-GAT-IT (Kim et al., 2020).

Pixels are from −1 to 1. The networks are those of the paper's light form, without spectral norms,
and a generator gives a gain and an offset for each of its input's values.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from hornwork.layers import (
    AdaptiveLayerInstanceNormalization,
    ClassActivationAttention,
    LayerInstanceNormalization,
)
from hornwork.losses import gan_loss
from hornwork.models.objectives.adversarial import Adversarial
from hornwork.ops.state import call_stateless
from hornwork.ops.types import Tensor

STRIDE = 4
# The number of downsampling steps in the local and in the global critic.
_CRITIC_DEPTHS = (2, 4)
_LOGGED = ("discriminator_loss", "generator_loss", "cycle_loss", "identity_loss", "cam_loss")


def _convolve(x: Tensor, filters: int, name: str, stride: int = 1) -> Tensor:
    return layers.Conv2D(filters, 3, stride, "same", use_bias=False, name=name)(x)


def _normed(x: Tensor, filters: int, name: str, stride: int = 1, rho: float = 1.0) -> Tensor:
    norm = LayerInstanceNormalization(rho, name=f"{name}_norm")
    return norm(_convolve(x, filters, name, stride))


def _generator(size: int, width: int, blocks: int, name: str) -> keras.Model:
    """Build a generator that outputs the translation, source-domain logits and attention map."""
    pixels, wide = keras.Input((size, size, 3)), STRIDE * width
    x = ops.relu(_normed(pixels, width, f"{name}_stem"))
    for level in (1, 2):
        x = ops.relu(_normed(x, width * 2**level, f"{name}_down{level}", stride=2))
    for block in (f"{name}_encoder{n}" for n in range(blocks)):
        x = x + _normed(ops.relu(_normed(x, wide, f"{block}_first")), wide, f"{block}_second")
    x, logits = ClassActivationAttention(name=f"{name}_attention")(x, return_logits=True)
    attention, code = ops.mean(x, axis=-1), layers.GlobalAveragePooling2D()(x)
    for level in (1, 2):
        code = layers.Dense(wide, "relu", name=f"{name}_code{level}")(code)
    gamma = layers.Dense(wide, bias_initializer="ones", name=f"{name}_scale")(code)
    beta = layers.Dense(wide, name=f"{name}_shift")(code)

    def adapted(x: Tensor, name: str) -> Tensor:
        norm = AdaptiveLayerInstanceNormalization(name=f"{name}_norm")
        return norm(_convolve(x, wide, name), gamma, beta)

    for block in (f"{name}_decoder{n}" for n in range(blocks)):
        x = x + adapted(ops.relu(adapted(x, f"{block}_first")), f"{block}_second")
    for level in (1, 0):
        x = layers.UpSampling2D()(x)
        x = ops.relu(_normed(x, width * 2**level, f"{name}_up{level}", rho=0.0))
    # Generating each image from scratch, as the paper does, loses the content in a short run.
    x = layers.Conv2D(6, 3, padding="same", kernel_initializer="zeros", name=f"{name}_pixels")(x)
    x = ops.tanh(x[..., :3] + (1 + x[..., 3:]) * pixels)
    return keras.Model(pixels, [ops.cast(y, "float32") for y in (x, logits, attention)], name=name)


def _critic(size: int, width: int, name: str) -> keras.Model:
    """Build the local and global critics, which each output patch scores and attention logits."""
    pixels, outputs = keras.Input((size, size, 3)), []
    for depth in _CRITIC_DEPTHS:
        x, prefix = pixels, f"{name}_depth{depth}"
        for level in range(depth):
            options = {"activation": "leaky_relu", "name": f"{prefix}_down{level}"}
            x = layers.Conv2D(width * 2 ** min(level + 1, 2), 4, 2, "same", **options)(x)
        attention = ClassActivationAttention("leaky_relu", name=f"{prefix}_attention")
        x, logits = attention(x, return_logits=True)
        outputs += [layers.Conv2D(1, 3, padding="same", name=f"{prefix}_scores")(x), logits]
    return keras.Model(pixels, outputs, name=name)


def _distance(x: Tensor, y: Tensor) -> Tensor:
    return ops.mean(ops.abs(x - y), axis=(1, 2, 3))


def _least_squares(outputs: Sequence[Tensor], is_real: Tensor) -> Tensor:
    return sum(gan_loss(is_real, x, "lsgan") for x in outputs)


@keras.saving.register_keras_serializable(package="hornwork")
class UGATIT(Adversarial):
    """Trains with `fit((a, b))`. The generators are `to_b` and `to_a`."""

    def __init__(
        self,
        size: int,
        width: int,
        blocks: int,
        cycle_weight: float,
        identity_weight: float,
        cam_weight: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size, self.width, self.blocks = size, width, blocks
        self.cycle_weight, self.identity_weight = cycle_weight, identity_weight
        self.cam_weight = cam_weight
        self.to_b, self.to_a = (_generator(size, width, blocks, x) for x in ("to_b", "to_a"))
        self.critic_b, self.critic_a = (_critic(size, width, x) for x in ("critic_b", "critic_a"))
        self._trackers = [keras.metrics.Mean(name=name) for name in _LOGGED]
        self.built = True

    def _sides(self) -> tuple[Sequence[keras.Layer], Sequence[keras.Layer]]:
        return (self.to_b, self.to_a), (self.critic_b, self.critic_a)

    def call(self, inputs: Sequence[Tensor], training: bool = False) -> list[Tensor]:
        a, b = inputs
        there = self._terms(a, b, self.to_b, self.to_a, self.critic_b)
        back = self._terms(b, a, self.to_a, self.to_b, self.critic_a)
        return [x + y for x, y in zip(there, back, strict=True)]

    def _terms(
        self,
        source: Tensor,
        target: Tensor,
        forward: keras.Model,
        backward: keras.Model,
        critic: keras.Model,
    ) -> list[Tensor]:
        """Return one direction's part of the losses that `_LOGGED` names.

        No layer mixes examples, so two batches can be concatenated into one call.
        """
        ones = ops.ones_like(source[:, 0, 0, 0])
        is_first_half = ops.concatenate([ones, 0 * ones])

        def of_both(losses: Tensor) -> Tensor:
            return sum(ops.split(losses, 2))

        translated, logits, _ = forward(ops.concatenate([source, target]))
        fake, same = ops.split(translated, 2)
        judged = critic(ops.concatenate([target, ops.stop_gradient(fake)]))
        return [
            of_both(_least_squares(judged, is_first_half)),
            _least_squares(call_stateless(critic, fake, frozen=True), ones),
            self.cycle_weight * _distance(backward(fake)[0], source),
            self.identity_weight * _distance(same, target),
            self.cam_weight * of_both(gan_loss(is_first_half, logits, "vanilla")),
        ]

    def get_config(self) -> dict[str, Any]:
        names = ("size", "width", "blocks", "cycle_weight", "identity_weight", "cam_weight")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
