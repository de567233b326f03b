"""Keras layers. Importing this registers them, so that saved models load."""

from hornwork.layers.cosine_classifier import CosineClassifier
from hornwork.layers.margin_softmax_head import MarginSoftmaxHead
from hornwork.layers.non_local import NonLocal

__all__ = ["CosineClassifier", "MarginSoftmaxHead", "NonLocal"]
