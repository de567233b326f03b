"""cuDNN's flash attention, which takes half precision and no terms for positions or relations."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from hornwork.ops.backends import native
from hornwork.ops.kernels.scores import Attention
from hornwork.ops.types import Tensor

_GREATEST_DEPTH = 128  # On cards before Hopper.


def choose(attention: Attention) -> Callable | None:
    if not (native.on_gpu() and attention.is_plain):
        return None
    is_half = attention.queries[0].dtype in (jnp.float16, jnp.bfloat16)
    return cudnn_attention if is_half and attention.padded_depth(8) <= _GREATEST_DEPTH else None


def cudnn_attention(attention: Attention) -> Tensor:
    q, k, v = (x.swapaxes(1, 2) for x in attention.padded_floats(attention.padded_depth(8)))
    output = jax.nn.dot_product_attention(q, k, v, scale=1.0, implementation="cudnn")
    return output.swapaxes(1, 2)[..., : attention.output_depth].astype(jnp.float32)
