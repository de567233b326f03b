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
    batch, _, queries, keys = attention.shape
    floats = [x.swapaxes(1, 2) for x in attention.padded_floats(attention.padded_depth(8))]
    lengths = {}
    if queries % 2 or keys % 2:  # The backward pass takes only even lengths, and a padding mask.
        floats = [jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)]) for x in floats]
        # The padded query stays a real one, so that no part of the output is left undefined.
        lengths["key_value_seq_lengths"] = jnp.full((batch,), keys, jnp.int32)
    output = jax.nn.dot_product_attention(
        *floats,
        scale=1.0,
        is_causal=attention.causal_offset is not None,
        implementation="cudnn",
        **lengths,
    )
    return output[:, :queries, :, : attention.output_depth].swapaxes(1, 2).astype(jnp.float32)
