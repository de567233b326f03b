"""Keras layers. Importing this registers them, so that saved models load."""

from hornwork.layers.adaptive_softmax import AdaptiveSoftmax
from hornwork.layers.cosine_classifier import CosineClassifier
from hornwork.layers.gradient_hook import GradientHook
from hornwork.layers.heatmap_decoder import HeatmapDecoder
from hornwork.layers.heatmap_encoder import HeatmapEncoder
from hornwork.layers.margin_softmax_head import MarginSoftmaxHead
from hornwork.layers.non_local import NonLocal
from hornwork.layers.relational_attention import RelationalAttention
from hornwork.layers.relative_attention import RelativeAttention
from hornwork.layers.transformer_block import TransformerBlock

__all__ = [
    "AdaptiveSoftmax",
    "CosineClassifier",
    "GradientHook",
    "HeatmapDecoder",
    "HeatmapEncoder",
    "MarginSoftmaxHead",
    "NonLocal",
    "RelationalAttention",
    "RelativeAttention",
    "TransformerBlock",
]
