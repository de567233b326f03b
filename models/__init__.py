"""Networks, and objectives that train under a plain `fit`."""

from hornwork.models import pinyin, stylizer, transformer_xl, translator, ugatit  # noqa: F401
from hornwork.models.gan import GAN
from hornwork.models.margin_classifier import MarginClassifier

__all__ = ["GAN", "MarginClassifier"]
