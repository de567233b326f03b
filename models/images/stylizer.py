"""Feed-forward style transfer (Johnson et al., 2016; Ulyanov et al., 2016)."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import layers, ops

from hornwork.layers import LayerInstanceNormalization
from hornwork.losses import style_loss
from hornwork.models.objectives.objective import SumOfTerms
from hornwork.ops.types import Tensor

STRIDE = 4
LOGGED = ("content_loss", "style_loss", "variation_loss")


def painter(width: int, blocks: int) -> keras.Model:
    """Build the transformation network, from pixels of 0 to 255 to float32 pixels.

    The image's sides must be multiples of `STRIDE`.
    """

    def convolve(x: Tensor, filters: int, name: str, stride: int = 1) -> Tensor:
        x = layers.Conv2D(filters, 3, stride, "same", use_bias=False, name=f"painter_{name}")(x)
        return LayerInstanceNormalization(1.0, name=f"painter_{name}_norm")(x)

    pixels, wide = keras.Input((None, None, 3)), STRIDE * width
    scaled = layers.Rescaling(1 / 127.5, offset=-1, dtype="float32")(pixels)
    x = ops.relu(convolve(scaled, width, "stem"))
    for level in (1, 2):
        x = ops.relu(convolve(x, width * 2**level, f"down{level}", stride=2))
    for name in (f"block{n}" for n in range(blocks)):
        x = x + convolve(ops.relu(convolve(x, wide, f"{name}_first")), wide, f"{name}_second")
    for level in (1, 0):
        x = ops.relu(convolve(layers.UpSampling2D()(x), width * 2**level, f"up{level}"))
    # It starts near the identity. From noise, a short run settles on a texture with no content.
    options = {"kernel_initializer": "zeros", "dtype": "float32", "name": "painter_pixels"}
    change = layers.Conv2D(3, 3, padding="same", **options)(x)
    return keras.Model(pixels, 127.5 * (ops.tanh(scaled + change) + 1), name="painter")


@keras.saving.register_keras_serializable(package="hornwork")
class Stylizer(SumOfTerms):
    """Trains `painter` with `fit(pixels)`, on the features of the frozen loss network `judge`.

    The weight `style` is the style image. Each loss is relative to its target's magnitude, so one
    `style_weight` suits any loss network.
    """

    def __init__(
        self,
        painter: keras.Model,
        judge: keras.Model,
        style_size: int,
        style_weight: float,
        variation_weight: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.painter, self.judge, self.style_size = painter, judge, style_size
        self.style_weight, self.variation_weight = style_weight, variation_weight
        self.judge.trainable = False
        shape = (1, style_size, style_size, 3)
        self.style = self.add_weight(shape, "zeros", trainable=False, autocast=False, name="style")
        self._trackers = [keras.metrics.Mean(name=name) for name in LOGGED]
        self.built = True

    def _maps(self, pixels: Tensor) -> list[Tensor]:
        """Return the pixels and the judge's maps. A classifier's features partly ignore color."""
        maps = keras.tree.flatten(self.judge(pixels, training=False))
        return [pixels / 127.5 - 1, *(ops.cast(x, "float32") for x in maps)]

    def terms(self, content: Tensor, painted: Tensor) -> list[Tensor]:
        """Return the losses (batch,) that `LOGGED` names."""

        def mean_square(x: Tensor) -> Tensor:
            return ops.mean(ops.square(x), axis=(1, 2, 3))

        def shading(pixels: Tensor) -> Tensor:
            gray = ops.mean(pixels, axis=-1, keepdims=True)
            mean, variance = ops.moments(gray, (1, 2), keepdims=True)
            return (gray - mean) * ops.rsqrt(variance + 1)

        # Without AVX-512, TensorFlow's oneDNN convolves one image far more slowly than two.
        twice = ops.repeat(ops.convert_to_tensor(self.style), 2, axis=0)
        maps, styles = self._maps(painted), [x[:1] for x in self._maps(twice)]
        target, colors = ops.stop_gradient(self._maps(content)[1]), maps[0]
        by_level = [style_loss(*pair, relative=True) for pair in zip(styles, maps, strict=True)]
        of_features = mean_square(maps[1] - target) / ops.maximum(mean_square(target), 1e-12)
        return [
            # On features alone, painting over half of the image would cost too little.
            of_features + mean_square(shading(painted) - shading(content)),
            sum(by_level) / len(by_level),
            mean_square(ops.diff(colors, axis=1)) + mean_square(ops.diff(colors, axis=2)),
        ]

    def total(self, terms: Sequence[Tensor]) -> Tensor:
        content, style, variation = terms
        return content + self.style_weight * style + self.variation_weight * variation

    def call(self, pixels: Tensor, training: bool = False) -> list[Tensor]:
        return self.terms(pixels, self.painter(pixels, training=training))

    def get_config(self) -> dict[str, Any]:
        networks = keras.saving.serialize_keras_object(
            {"painter": self.painter, "judge": self.judge}
        )
        names = ("style_size", "style_weight", "variation_weight")
        return {**super().get_config(), **networks, **{x: getattr(self, x) for x in names}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = ("painter", "judge")
        return cls(**config | {x: keras.saving.deserialize_keras_object(config[x]) for x in names})
