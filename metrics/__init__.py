"""Scores for models' outputs."""

from hornwork.metrics.identity import identity_scores
from hornwork.metrics.pixel_auc import SegmentationAUC
from hornwork.metrics.segmentation import SegmentationScores
from hornwork.metrics.semantic import SemanticAccuracy

__all__ = ["SegmentationAUC", "SegmentationScores", "SemanticAccuracy", "identity_scores"]
