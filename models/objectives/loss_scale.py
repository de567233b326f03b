"""Loss scaling in which the replicas agree on whether a step overflowed."""

from collections.abc import Sequence

import keras
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class LossScale(keras.optimizers.LossScaleOptimizer):
    """Keras' `LossScaleOptimizer`, which skips a step that overflows on any replica.

    Under `MirroredStrategy`, Keras' class checks only the first replica, so an overflow on another
    replica reaches the weights. Hornwork's models use `LossScale` automatically. For your own
    model:

    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(LossScale(keras.optimizers.Adam()), "mse")
    """

    def check_finite(self, grads: Sequence[Tensor]) -> Tensor:
        overflows = 1 - ops.cast(super().check_finite(grads), "float32")
        return ops.equal(native.replica_sum(overflows), 0)
