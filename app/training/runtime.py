"""Where and how a run computes. Keras is imported late, since this names its backend."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Self

from hornwork.errors import UserError
from hornwork.flags.fields import Flags, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runtime(Flags):
    """The flags that are the same for every task."""

    backend: str = flag(
        "",
        "By default Keras' own setting, which is tensorflow unless you have changed it.",
        choices=("", "tensorflow", "jax", "torch"),
        also_for=("evaluate", "predict", "export"),
    )
    precision: str = flag(
        "float32",
        "Of training. The stored model is float32.",
        choices=("float32", "mixed_float16", "mixed_bfloat16"),
    )
    seed: int = flag(0, "For weights, splits, order and augmentation.", at_least=0, below=2**31)

    def resolved(self) -> Self:
        """The same runtime, with what was left to defaults filled in."""
        import keras

        backend = keras.backend.backend()
        if self.backend not in ("", backend):
            raise UserError(
                f"Keras already runs on {backend}. To use {self.backend}, set the environment "
                f"variable KERAS_BACKEND={self.backend} before Keras is imported."
            )
        return dataclasses.replace(self, backend=backend)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Build and train models inside this."""
        import keras

        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.precision)
        keras.utils.set_random_seed(self.seed)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(previous)
