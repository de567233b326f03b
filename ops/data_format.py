"""Images whose channels come first or last, as in Keras' own layers."""

from typing import Any, Self

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.types import Shape, Tensor


class WithDataFormat:
    """A mixin for a layer, loss or metric that takes `data_format` and computes channels last."""

    data_format: str

    def _set_data_format(self, data_format: str | None) -> None:
        checks.choice("data_format", data_format, (None, "channels_last", "channels_first"))
        self.data_format = data_format or keras.config.image_data_format()

    @property
    def _channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else -1

    def _channels_last(self, x: Tensor) -> Tensor:
        return x if self._channel_axis == -1 else ops.moveaxis(x, 1, -1)

    def _in_data_format(self, x: Tensor) -> Tensor:
        return x if self._channel_axis == -1 else ops.moveaxis(x, -1, 1)

    def _channels_last_shape(self, shape: Shape) -> Shape:
        return tuple(shape) if self._channel_axis == -1 else (shape[0], *shape[2:], shape[1])

    def _shape_in_data_format(self, shape: Shape) -> Shape:
        return tuple(shape) if self._channel_axis == -1 else (shape[0], shape[-1], *shape[1:-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "data_format": self.data_format}  # type: ignore[misc]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Default to channels last if a stored config has no format, whatever Keras' setting."""
        return super().from_config({"data_format": "channels_last", **config})  # type: ignore[misc]
