"""Learning rate schedules over updates, counted from 0. For a cosine, use Keras' `CosineDecay`."""

import math
from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.types import Tensor


class _Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


def _progress(step: Tensor, start: float, end: float) -> Tensor:
    """Return 0 up to `start`, 1 from `end` on, and a linear ramp between them."""
    step = ops.cast(step, "float32")
    if end <= start:
        return ops.cast(step >= end, "float32")
    return ops.clip((step - start) / (end - start), 0.0, 1.0)


@keras.saving.register_keras_serializable(package="hornwork")
class OneCycle(_Schedule):
    """Half a cosine up to `peak_rate` and half a cosine down (Smith and Topin, 2019).

    It equals PyTorch's `OneCycleLR` without momentum cycling.

    Args:
        peak_rate: the highest rate.
        steps: the number of updates.
        warmup: the fraction of the updates over which the rate rises.
        start_divisor: the first rate is `peak_rate` divided by this.
        end_divisor: the last rate is the first rate divided by this.
    """

    def __init__(
        self,
        peak_rate: float,
        steps: int,
        warmup: float = 0.3,
        start_divisor: float = 25.0,
        end_divisor: float = 1e4,
    ) -> None:
        self.peak_rate = checks.number("peak_rate", peak_rate, above=0)
        self.steps = checks.integer("steps", steps)
        self.warmup = checks.number("warmup", warmup, at_least=0, below=1)
        self.start_divisor = checks.number("start_divisor", start_divisor, above=0)
        self.end_divisor = checks.number("end_divisor", end_divisor, above=0)

    def __call__(self, step: Tensor) -> Tensor:
        first, turn = self.peak_rate / self.start_divisor, self.warmup * self.steps - 1
        last = first / self.end_divisor
        rise = ops.sin(math.pi / 2 * _progress(step, 0, turn)) ** 2
        fall = ops.cos(math.pi / 2 * _progress(step, turn, self.steps - 1)) ** 2
        return ops.where(
            ops.cast(step, "float32") <= turn,
            first + (self.peak_rate - first) * rise,
            last + (self.peak_rate - last) * fall,
        )


@keras.saving.register_keras_serializable(package="hornwork")
class Linear(_Schedule):
    """Linear warm-up from 0 to `peak_rate`, then linear decay to `final_rate` at `steps`."""

    def __init__(
        self, peak_rate: float, steps: int, warmup_steps: int = 0, final_rate: float = 0.0
    ) -> None:
        self.peak_rate = checks.number("peak_rate", peak_rate, above=0)
        self.warmup_steps = checks.integer("warmup_steps", warmup_steps, minimum=0)
        self.steps = checks.integer("steps", steps, minimum=self.warmup_steps + 1)
        self.final_rate = checks.number("final_rate", final_rate, at_least=0)

    def __call__(self, step: Tensor) -> Tensor:
        fall = (self.peak_rate - self.final_rate) * _progress(step, self.warmup_steps, self.steps)
        return self.peak_rate * _progress(step, 0, self.warmup_steps) - fall


@keras.saving.register_keras_serializable(package="hornwork")
class Noam(_Schedule):
    """`peak_rate` · min(t / w, √(w / t)) for update t − 1 and w `warmup_steps`.

    Vaswani et al., 2017, set `peak_rate` to 1 / √(width · w).
    """

    def __init__(self, peak_rate: float, warmup_steps: int) -> None:
        self.peak_rate = checks.number("peak_rate", peak_rate, above=0)
        self.warmup_steps = checks.integer("warmup_steps", warmup_steps)

    def __call__(self, step: Tensor) -> Tensor:
        ratio = (ops.cast(step, "float32") + 1) / self.warmup_steps
        return self.peak_rate * ops.minimum(ratio, ops.rsqrt(ratio))
