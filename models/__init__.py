"""Networks, and objectives that train under a plain `fit`."""

# The private modules are imported so that Keras knows their classes when it loads a file.
from hornwork.models.backbones import vision_transformer  # noqa: F401
from hornwork.models.images import stylizer, ugatit  # noqa: F401
from hornwork.models.objectives.gan import GAN
from hornwork.models.objectives.loss_scale import LossScale
from hornwork.models.objectives.margin_classifier import MarginClassifier
from hornwork.models.tabular import deep_match, diffnet, periodic, trees  # noqa: F401
from hornwork.models.text import pinyin, transformer_xl, translator  # noqa: F401

__all__ = ["GAN", "LossScale", "MarginClassifier"]
