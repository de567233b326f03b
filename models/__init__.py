"""Networks, and objectives that train under a plain `fit`."""

from hornwork.models import (  # noqa: F401
    deep_match,
    diffnet,
    pinyin,
    stylizer,
    transformer_xl,
    translator,
    ugatit,
)
from hornwork.models.gan import GAN
from hornwork.models.loss_scale import LossScale
from hornwork.models.margin_classifier import MarginClassifier

__all__ = ["GAN", "LossScale", "MarginClassifier"]
