"""keras-nlp's ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2024), for any image size.

keras-nlp's ViT accepts only the image size it was trained at. Its DINOv2 accepts only square
images, and does not save position embeddings learned at another size. So this module runs their
layers directly, and interpolates the position embeddings in each call.
"""

from typing import Any, NamedTuple, Self

import keras
from keras import ops

from hornwork.ops.types import Shape, Tensor

STAGES = 4
# The coefficient of PyTorch's bicubic resize, which both networks' authors use for positions.
_CUBIC = -0.75


class _Parts(NamedTuple):
    patching: keras.layers.Conv2D
    tokens: list[keras.Variable]  # The class token, if any, and then the registers.
    positions: keras.Variable  # Those of the class token and then of the patches.
    grid: tuple[int, int]
    embedding: keras.Layer
    blocks: list[keras.Layer]
    norm: keras.Layer


def _of_vit(network: Any) -> _Parts:
    embedding, encoder = network.layers[1:3]
    rows, columns = (embedding.image_size[n] // embedding.patch_size[n] for n in (0, 1))
    tokens = [embedding.class_token] if network.use_class_token else []
    inputs = embedding.patch_embedding, tokens, embedding.position_embedding.embeddings
    return _Parts(*inputs, (rows, columns), embedding, encoder.encoder_layers, encoder.layer_norm)


def _of_dinov2(network: Any) -> _Parts:
    embedding = network.embeddings
    rows, columns = (x // network.patch_size for x in embedding.position_embedding_shape)
    registers = [embedding.register_tokens] if network.num_register_tokens else []
    tokens = [embedding.cls_token, *registers]
    inputs = embedding.patch_embeddings.projection, tokens, embedding.position_embeddings
    return _Parts(*inputs, (rows, columns), embedding, network.encoder.layers, network.layernorm)


_FAMILIES = {"ViTBackbone": _of_vit, "DINOV2Backbone": _of_dinov2}


def is_vision_transformer(network: keras.Model) -> bool:
    return type(network).__name__ in _FAMILIES


def _parts(network: keras.Model) -> _Parts:
    return _FAMILIES[type(network).__name__](network)


def patch_size(network: keras.Model) -> int:
    return _parts(network).patching.kernel_size[0]


def _cubic_weights(old: Any, new: Any) -> Tensor:
    """Return the matrix (new, old) that resamples an axis. Either length may be a tensor."""
    step = ops.cast(old, "float32") / ops.cast(new, "float32")
    places = (ops.cast(ops.arange(new), "float32") + 0.5) * step - 0.5
    taps = ops.floor(places)[:, None] + ops.arange(-1, 3, dtype="float32")
    distances = ops.abs(places[:, None] - taps)
    near = ((_CUBIC + 2) * distances - (_CUBIC + 3)) * distances**2 + 1
    far = _CUBIC * (((distances - 5) * distances + 8) * distances - 4)
    inside = ops.clip(ops.cast(taps, "int32"), 0, old - 1)
    is_tap = ops.cast(inside[..., None] == ops.arange(old), "float32")
    return ops.sum(ops.where(distances <= 1, near, far)[..., None] * is_tap, axis=1)


def resized(maps: Tensor, height: Any, width: Any) -> Tensor:
    """Resize bicubically. Unlike Keras' resize, this can be traced with dynamic sizes."""
    _, rows, columns, _ = ops.shape(maps)
    if all(isinstance(x, int) for x in (rows, columns, height, width)) and (
        (rows, columns) == (height, width)
    ):
        return maps
    down, across = _cubic_weights(rows, height), _cubic_weights(columns, width)
    tall = ops.einsum("yr,brcd->bycd", down, ops.cast(maps, "float32"))
    return ops.cast(ops.einsum("xc,bycd->byxd", across, tall), maps.dtype)


@keras.saving.register_keras_serializable(package="hornwork")
class VisionTransformer(keras.Layer):
    """Returns a patch feature map after each quarter of the blocks, and then the class token.

    The image is resized so that one patch covers `stride` pixels of the original. The class token
    is returned as a 1 × 1 map. A network without one returns the mean of the patches instead.
    """

    def __init__(self, network: keras.Model, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network, self.stride = network, stride
        for name in ("mask_token", "interpolated_position_embeddings"):
            if (unused := getattr(_parts(network).embedding, name, None)) is not None:
                unused.trainable = False

    def build(self, input_shape: Shape) -> None:
        """Do nothing, because the wrapped network is already built."""

    def stages(self) -> list[list[keras.Layer]]:
        """Return the layers in each quarter of the network."""
        parts = _parts(self.network)
        ends = self._stage_ends()
        stages = [list(parts.blocks[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
        return [[parts.embedding, *stages[0]], *stages[1:-1], [*stages[-1], parts.norm]]

    def _stage_ends(self) -> list[int]:
        return [-(-n * len(_parts(self.network).blocks) // STAGES) for n in range(1, STAGES + 1)]

    def _patches_in(self, side: Any) -> Any:
        return (side + self.stride - 1) // self.stride

    def call(self, images: Tensor) -> list[Tensor]:
        parts, (count, height, width, _) = _parts(self.network), ops.shape(images)
        rows, columns = self._patches_in(height), self._patches_in(width)
        down, across = parts.patching.kernel_size
        x, channels = resized(images, rows * down, columns * across), parts.patching.filters
        # Use a matmul: on some CPUs, oneDNN takes seconds to run this convolution on one image.
        x = ops.swapaxes(ops.reshape(x, (count * rows, down, columns, across * 3)), 1, 2)
        x = ops.cast(ops.reshape(x, (count, rows, columns, down * across * 3)), self.compute_dtype)
        x = ops.matmul(x, ops.reshape(parts.patching.kernel, (-1, channels)))
        x = x + parts.patching.bias if parts.patching.use_bias else x

        positions = ops.reshape(ops.cast(parts.positions, x.dtype), (1, -1, channels))
        grid = ops.reshape(positions[:, min(len(parts.tokens), 1) :], (1, *parts.grid, channels))
        x = ops.reshape(x + resized(grid, rows, columns), (count, rows * columns, channels))
        tokens = [ops.cast(token, x.dtype) for token in parts.tokens]
        tokens[:1] = [token + positions[:, :1] for token in tokens[:1]]
        x = ops.concatenate([*(ops.tile(token, (count, 1, 1)) for token in tokens), x], axis=1)

        after = [x := block(x) for block in parts.blocks]
        states = [parts.norm(after[end - 1]) for end in self._stage_ends()]
        leading = sum(token.shape[1] for token in parts.tokens)
        maps = [ops.reshape(x[:, leading:], (count, rows, columns, channels)) for x in states]
        summary = states[-1][:, :1] if leading else ops.mean(states[-1], axis=1, keepdims=True)
        return [*maps, summary[:, None]]

    def compute_output_spec(self, images: Tensor) -> list[keras.KerasTensor]:
        count, height, width, _ = images.shape
        grid = [side and self._patches_in(side) for side in (height, width)]
        channels = _parts(self.network).patching.filters
        shapes = [(count, *sides, channels) for sides in [*[grid] * STAGES, (1, 1)]]
        return [keras.KerasTensor(shape, self.compute_dtype) for shape in shapes]

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return {**super().get_config(), "network": network, "stride": self.stride}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            **{**config, "network": keras.saving.deserialize_keras_object(config["network"])}
        )
