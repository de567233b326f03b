"""Scores for models' outputs."""

from hornwork.metrics.identity import identity_scores

__all__ = ["identity_scores"]
