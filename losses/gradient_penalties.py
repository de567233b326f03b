"""Penalties on a critic's input gradients, which train the critic on every backend."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from hornwork.ops import checks, settings
from hornwork.ops.backends import native
from hornwork.ops.random import own_rows
from hornwork.ops.state import call_stateless
from hornwork.ops.sublayers import sublayers
from hornwork.ops.types import Tensor

# Keeps the norm's derivative finite for a flat critic.
_SMALLEST_SQUARED_NORM = 1e-12


def r1_penalty(
    critic: Callable, real: Tensor, condition: Any = None, training: bool = True
) -> Tensor:
    """Return ‖∇ₓ critic(x)‖² for each real sample.

    R1 is γ/2 times its mean (Mescheder et al., 2018).

    The critic's scores are averaged over patches, and then over its outputs. Samples must not
    affect each other, so a Keras critic with batch norms in training mode raises an error.
    Hornwork's layers run untiled inside the critic.

    >>> float(r1_penalty(lambda x: 3 * x, keras.ops.ones((1, 1)))[0])
    9.0

    Args:
        critic: a built Keras layer or model, whose state is not updated; or a pure function.
        real: (batch, ...).
        condition: if given, the critic is called on `[x, condition]`.
        training: passed to a Keras critic.

    Returns:
        Float32 penalties (batch,).
    """
    if training and isinstance(critic, keras.Layer):
        _refuse_batch_norms(critic)

    def score(x: Tensor) -> Tensor:
        inputs = x if condition is None else [x, condition]
        if isinstance(critic, keras.Layer):
            outputs = call_stateless(critic, inputs, training=training)
        else:
            outputs = critic(inputs)
        means = [ops.mean(_rows(ops.cast(x, "float32")), 1) for x in keras.tree.flatten(outputs)]
        return sum(means) / len(means)

    with settings.always_dense():
        gradients = native.input_gradient(score, ops.cast(real, "float32"))
    return ops.sum(ops.square(_rows(gradients)), axis=1)


def gradient_penalty(
    critic: Callable,
    real: Tensor,
    fake: Tensor,
    condition: Any = None,
    training: bool = True,
    seed: int | keras.random.SeedGenerator | None = None,
) -> Tensor:
    """Return (‖∇ₓ critic(x)‖ − 1)² at random x between real and fake (Gulrajani et al., 2017).

    The norm is taken per sample, and `fake` gets no gradient. The other arguments and the result
    are those of `r1_penalty`. In compiled code, `seed` must be a `keras.random.SeedGenerator`.

    >>> float(gradient_penalty(lambda x: 3 * x, keras.ops.ones((1, 1)), keras.ops.zeros((1, 1)))[0])
    4.0
    """
    real, fake = (ops.stop_gradient(ops.cast(x, "float32")) for x in (real, fake))
    checks.shape("fake", fake.shape, real.shape)
    ones = (1,) * (len(real.shape) - 1)
    fraction = own_rows(
        lambda rows: keras.random.uniform((rows, *ones), dtype="float32", seed=seed),
        ops.shape(real)[0],
    )
    squared = r1_penalty(critic, fake + fraction * (real - fake), condition, training)
    return ops.square(ops.sqrt(ops.maximum(squared, _SMALLEST_SQUARED_NORM)) - 1)


def _refuse_batch_norms(critic: keras.Layer) -> None:
    for layer in sublayers(critic):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            raise ValueError(
                f"A gradient penalty cannot be taken through the batch norm {layer.name!r}. It "
                "ties each sample's score to the whole batch, so the samples' gradients cancel. "
                "Use LayerNormalization or GroupNormalization in the critic."
            )


def _rows(x: Tensor) -> Tensor:
    return ops.reshape(x, (ops.shape(x)[0], -1))
