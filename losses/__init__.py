"""Losses: each is a pure function and a thin `keras.Loss`, computed in float32."""

from hornwork.losses.margin import ArcFace, CosFace, MarginSoftmax, margin_softmax

__all__ = ["ArcFace", "CosFace", "MarginSoftmax", "margin_softmax"]
