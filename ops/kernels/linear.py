"""An output layer's weights, with the products that its kernels need."""

from typing import NamedTuple, Self

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.types import Tensor


class Linear(NamedTuple):
    """A kernel (width, classes), or (classes, width) if it `is_embedding`, and a float32 bias.

    The products are in the precision of their rows `x`.
    """

    kernel: Tensor
    bias: Tensor | None = None
    is_embedding: bool = False

    @property
    def axes(self) -> str:
        return "vd" if self.is_embedding else "dv"

    @property
    def class_axis(self) -> int:
        return self.axes.index("v")

    @property
    def classes(self) -> int:
        return self.kernel.shape[self.class_axis]

    def with_weights(self, kernel: Tensor, bias: Tensor) -> Self:
        return self._replace(kernel=kernel, bias=None if self.bias is None else bias)

    def part(self, classes: tiles.Tile) -> Self:
        bias = None if self.bias is None else tiles.read(self.bias, {0: classes})
        return self.with_weights(tiles.read(self.kernel, {self.class_axis: classes}), bias)

    def logits(self, x: Tensor) -> Tensor:
        logits = native.product(f"rd,{self.axes}->rv", x, ops.cast(self.kernel, x.dtype))
        if self.bias is not None:
            logits += self.bias
        return logits

    def gradients(self, x: Tensor, d_logits: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the float32 gradients of `x`, of the kernel and of any bias."""
        d_bias = None if self.bias is None else ops.sum(d_logits, axis=0)
        d_logits = ops.cast(d_logits, x.dtype)
        d_x = native.product(f"rv,{self.axes}->rd", d_logits, ops.cast(self.kernel, x.dtype))
        if self.is_embedding:
            return d_x, native.product("rv,rd->vd", d_logits, x), d_bias
        return d_x, native.product("rd,rv->dv", x, d_logits), d_bias
