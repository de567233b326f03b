"""Keras layers. Importing this registers them, so that saved models load."""

from hornwork.layers.adaptive_softmax import AdaptiveSoftmax
from hornwork.layers.box_decoder import BoxDecoder
from hornwork.layers.class_activation_attention import ClassActivationAttention
from hornwork.layers.cosine_classifier import CosineClassifier
from hornwork.layers.cross_batch_memory import CrossBatchMemory
from hornwork.layers.crowd_head import CrowdHead, CrowdRefinement
from hornwork.layers.crowd_targets import CrowdTargets
from hornwork.layers.db_head import DBHead
from hornwork.layers.gated_residual import GatedResidual
from hornwork.layers.gradient_hook import GradientHook
from hornwork.layers.graph_convolution import GraphConvolution
from hornwork.layers.heatmap_decoder import HeatmapDecoder
from hornwork.layers.heatmap_encoder import HeatmapEncoder
from hornwork.layers.history_attention import HistoryAttention
from hornwork.layers.layer_instance_normalization import (
    AdaptiveLayerInstanceNormalization,
    LayerInstanceNormalization,
)
from hornwork.layers.linear_softmax_head import LinearSoftmaxHead
from hornwork.layers.margin_softmax_head import MarginSoftmaxHead
from hornwork.layers.non_local import NonLocal
from hornwork.layers.relational_attention import RelationalAttention
from hornwork.layers.relative_attention import RelativeAttention
from hornwork.layers.set_nms import SetNMS
from hornwork.layers.transformer_block import TransformerBlock

__all__ = [
    "AdaptiveLayerInstanceNormalization",
    "AdaptiveSoftmax",
    "BoxDecoder",
    "ClassActivationAttention",
    "CosineClassifier",
    "CrossBatchMemory",
    "CrowdHead",
    "CrowdRefinement",
    "CrowdTargets",
    "DBHead",
    "GatedResidual",
    "GradientHook",
    "GraphConvolution",
    "HeatmapDecoder",
    "HeatmapEncoder",
    "HistoryAttention",
    "LayerInstanceNormalization",
    "LinearSoftmaxHead",
    "MarginSoftmaxHead",
    "NonLocal",
    "RelationalAttention",
    "RelativeAttention",
    "SetNMS",
    "TransformerBlock",
]
