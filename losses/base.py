"""What Hornwork's `keras.Loss` classes share."""

from typing import Any

import keras

MEAN = "sum_over_batch_size"


class Float32Loss(keras.Loss):
    """A loss in float32 whatever the policy, whose keyword options are its config.

    `keras.Loss` casts labels to its own dtype, and float16 would turn class 2049 into 2048.
    """

    def __init__(self, name: str | None, reduction: str | None, **options: Any) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self._options = options

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._options}
