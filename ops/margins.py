"""The margin softmax from its sums, shared by the dense loss and the tiled head."""

import dataclasses
import math

from keras import ops

from hornwork.ops import checks
from hornwork.ops.kernels.cosines import Negatives
from hornwork.ops.types import Index, Tensor

# Keeps the derivative of sin θ = √(1 − cos² θ) finite at cos θ = ±1.
_SMALLEST_SQUARED_SINE = 1e-12


def check_angle(name: str, value: float) -> float:
    angle = checks.number(name, value, at_least=0)
    if angle > math.pi / 2:
        checks.refuse(name, "in radians, at most π/2", value)
    return angle


@dataclasses.dataclass
class Margins:
    """The options of a margin softmax; `hornwork.losses.margin_softmax` has the formula."""

    angular_margin: float
    cosine_margin: float
    scale: float
    easy_margin: bool
    label_smoothing: float

    def __post_init__(self) -> None:
        self.angular_margin = check_angle("angular_margin", self.angular_margin)
        self.cosine_margin = checks.number("cosine_margin", self.cosine_margin, at_least=0)
        self.scale = checks.number("scale", self.scale, above=0)
        self.easy_margin = checks.boolean("easy_margin", self.easy_margin)
        self.label_smoothing = checks.number(
            "label_smoothing", self.label_smoothing, at_least=0, below=1
        )

    def target_logit(self, cosine: Tensor) -> Tensor:
        angle = self.angular_margin
        if angle:
            sine = ops.sqrt(ops.maximum((1 - cosine) * (1 + cosine), _SMALLEST_SQUARED_SINE))
            turned = cosine * math.cos(angle) - sine * math.sin(angle)
            if self.easy_margin:
                cosine = ops.where(cosine > 0, turned, cosine)
            else:
                past_pi = cosine < -math.cos(angle)
                cosine = ops.where(past_pi, cosine - angle * math.sin(angle), turned)
        return (cosine - self.cosine_margin) * self.scale

    def loss(self, own_cosine: Tensor, negatives: Negatives, classes: Index) -> Tensor:
        logit = self.target_logit(own_cosine)
        loss = ops.softplus(negatives.log_sum_exp - logit)
        if not self.label_smoothing:
            return loss
        mean_logit = (logit + negatives.total * self.scale) / ops.cast(classes, "float32")
        return loss + (logit - mean_logit) * self.label_smoothing
