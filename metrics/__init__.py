"""Scores for models' outputs."""

from hornwork.metrics.identity import identity_scores
from hornwork.metrics.identity_validation import IdentityValidation
from hornwork.metrics.pck import PCK
from hornwork.metrics.perplexity import Perplexity
from hornwork.metrics.pixel_auc import SegmentationAUC
from hornwork.metrics.segmentation import SegmentationScores
from hornwork.metrics.semantic import SemanticAccuracy

__all__ = [
    "PCK",
    "IdentityValidation",
    "Perplexity",
    "SegmentationAUC",
    "SegmentationScores",
    "SemanticAccuracy",
    "identity_scores",
]
