"""The non-local block."""

import math
from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.attention import Attention, attend
from hornwork.ops.kernels.linear_attention import dot_product_mean, rectified_sum_mean
from hornwork.ops.kernels.pairs import ByKey
from hornwork.ops.types import Shape, Tensor

_MODES = ("gaussian", "embedded_gaussian", "dot_product", "concatenation")
_NORMS = {"batch": keras.layers.BatchNormalization, "layer": keras.layers.LayerNormalization}
# By the number of spatial axes. A video's time axis is not pooled.
_POOLS = {1: (2,), 2: (2, 2), 3: (1, 2, 2)}


@keras.saving.register_keras_serializable(package="hornwork")
class NonLocal(WithDataFormat, keras.Layer):
    """x_i + output(Σ_j A_ij value(x_j)) over all positions (Wang et al., 2018), in linear memory.

    Takes (batch, ..., channels) with one, two or three spatial axes of any size, and keeps the
    shape. It starts as the identity, so it can be inserted into a trained network. With q =
    query(x), k = key(x), their depth I and M keys, A_ij is:

    - "embedded_gaussian": softmax_j(q_i · k_j / √I)
    - "gaussian": softmax_j(x_i · x_j)
    - "dot_product": q_i · k_j / M
    - "concatenation": relu(w · [q_i, k_j]) / M

    >>> x = keras.random.normal((2, 6, 6, 8))
    >>> bool(keras.ops.all(NonLocal()(x) == x))
    True

    Args:
        mode: one of the four above.
        reduction: I is the channel count divided by this, and at least 1.
        sub_sample: max-pool keys and values by 2, dropping an odd remainder. With three axes, the
            first (time) is not pooled.
        use_scale: divide by √I in "embedded_gaussian".
        norm: None, "batch" or "layer", applied after the output projection.
        data_format: "channels_last" or "channels_first". The default is Keras' setting.

    Call arguments:
        x: (batch, ..., channels), or (batch, channels, ...).
        mask: (batch, ...), such as Keras' padding mask. Masked positions are not used as keys, and
            do not count in M. With `sub_sample`, a key is masked if any position in its pooling
            window is masked.
    """

    def __init__(
        self,
        mode: str = "embedded_gaussian",
        reduction: int = 2,
        sub_sample: bool = False,
        use_scale: bool = True,
        norm: str | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mode = checks.choice("mode", mode, _MODES)
        self.reduction = checks.integer("reduction", reduction)
        self.sub_sample = checks.boolean("sub_sample", sub_sample)
        self.use_scale = checks.boolean("use_scale", use_scale)
        self.norm = checks.choice("norm", norm, (None, *_NORMS))
        self._set_data_format(data_format)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) - 2 not in _POOLS:
            checks.refuse("x.shape", "(batch, one to three axes, channels)", tuple(input_shape))
        axis = self._channel_axis
        channels = checks.integer(f"x.shape[{axis}]", input_shape[axis])
        depth = max(channels // self.reduction, 1)
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={axis: channels})
        if self.mode != "gaussian":
            self.query_kernel, self.query_bias = self._add_affine("query", channels, depth)
            self.key_kernel, self.key_bias = self._add_affine("key", channels, depth)
        self.value_kernel, self.value_bias = self._add_affine("value", channels, depth)
        # Exactly one factor starts at zero: with two, neither would ever get a gradient.
        start = "zeros" if self.norm is None else "glorot_uniform"
        self.output_kernel, self.output_bias = self._add_affine("output", depth, channels, start)
        if self.mode == "concatenation":
            self.concat_kernel = self.add_weight(name="concat_kernel", shape=(2 * depth, 1))
        if self.norm is not None:
            self.output_norm = _NORMS[self.norm](
                gamma_initializer="zeros", dtype=self.dtype_policy, name="output_norm"
            )
            self.output_norm.build((*[None] * (len(input_shape) - 1), channels))

    def _add_affine(
        self, name: str, inputs: int, outputs: int, initializer: str = "glorot_uniform"
    ) -> tuple[keras.Variable, keras.Variable]:
        return (
            self.add_weight((inputs, outputs), initializer, name=f"{name}_kernel"),
            self.add_weight((outputs,), "zeros", name=f"{name}_bias"),
        )

    def call(self, x: Tensor, training: bool = False, mask: Tensor | None = None) -> Tensor:
        return x + self._in_data_format(self._change(self._channels_last(x), mask, training))

    def _change(self, x: Tensor, mask: Tensor | None, training: bool) -> Tensor:
        is_key = None
        if mask is not None:
            checks.shape("mask", mask.shape, x.shape[:-1])
            is_key = ops.cast(mask, "bool")[..., None]
        queries = keys = x = tiles.masked(x, is_key)
        if self.mode != "gaussian":
            queries = ops.matmul(x, self.query_kernel) + self.query_bias
            keys = ops.matmul(x, self.key_kernel) + self.key_bias
        values = ops.matmul(x, self.value_kernel) + self.value_bias
        if self.sub_sample:
            keys, values = _pool(keys), _pool(values)
            is_key = None if is_key is None else ~_pool(~is_key)

        mixed = self._mix(*(_flatten(x) for x in (queries, keys, values, is_key) if x is not None))
        mixed = ops.reshape(mixed, (*ops.shape(x)[:-1], values.shape[-1]))
        change = ops.matmul(ops.cast(mixed, x.dtype), self.output_kernel) + self.output_bias
        if self.norm == "batch" and mask is not None:
            return self.output_norm(change, training=training, mask=mask)
        return change if self.norm is None else self.output_norm(change, training=training)

    def _mix(
        self, queries: Tensor, keys: Tensor, values: Tensor, is_key: Tensor | None = None
    ) -> Tensor:
        if "gaussian" not in self.mode:
            mean = self._mean(queries, keys, tiles.masked(values, is_key))
            if is_key is None:
                return mean
            share = ops.mean(ops.cast(is_key, "float32"), axis=1, keepdims=True)
            return ops.cast(mean, "float32") / ops.where(share > 0, share, 1.0)
        if self.mode == "embedded_gaussian" and self.use_scale:
            queries = queries * (1 / math.sqrt(queries.shape[-1]))
        queries, keys, values = (x[:, None] for x in (queries, keys, values))  # One head.
        masks = () if is_key is None else (is_key[:, None, None, :, 0],)
        return ops.squeeze(
            attend(Attention((queries,), (ByKey(keys),), (ByKey(values),), masks)), 1
        )

    def _mean(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if self.mode == "dot_product":
            return dot_product_mean(queries, keys, values)
        for_query, for_key = ops.split(ops.cast(self.concat_kernel, "float32"), 2)
        a = ops.matmul(ops.cast(queries, "float32"), for_query)[..., 0]
        b = ops.matmul(ops.cast(keys, "float32"), for_key)[..., 0]
        return rectified_sum_mean(a, b, values)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "mode": self.mode,
            "reduction": self.reduction,
            "sub_sample": self.sub_sample,
            "use_scale": self.use_scale,
            "norm": self.norm,
        }


def _pool(x: Tensor) -> Tensor:
    axes = tuple(x.shape[1:-1])
    window = _POOLS[len(axes)]
    if any(size is not None and size < step for size, step in zip(axes, window, strict=True)):
        raise ValueError(
            f"`sub_sample` needs spatial sizes of at least {window}. Received: axes={axes}"
        )
    # TensorFlow has no float16 pooling over three axes.
    pooled = ops.max_pool(ops.cast(x, "float32"), window, window, data_format="channels_last")
    return ops.cast(pooled, x.dtype)


def _flatten(x: Tensor) -> Tensor:
    batch, *axes, channels = ops.shape(x)
    return ops.reshape(x, (batch, math.prod(axes), channels))
