"""TensorFlow has no fused attention in its public API."""

from hornwork.ops.kernels.scores import Attention


def choose(attention: Attention) -> None:
    return None
