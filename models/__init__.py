"""Networks, and objectives that train under a plain `fit`."""

from hornwork.models.margin_classifier import MarginClassifier

__all__ = ["MarginClassifier"]
