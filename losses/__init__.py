"""Losses: each is a pure function and a thin `keras.Loss`, computed in float32."""

from hornwork.losses.gan import GANLoss, gan_loss
from hornwork.losses.gradient_penalties import gradient_penalty, r1_penalty
from hornwork.losses.keypoints import KeypointMSE, LandmarkLoss, keypoint_mse, landmark_loss
from hornwork.losses.margin import ArcFace, CosFace, MarginSoftmax, margin_softmax
from hornwork.losses.ohem import OHEMCrossEntropy, ohem_cross_entropy
from hornwork.losses.semantic import SemanticSoftmax, semantic_softmax
from hornwork.losses.soft_targets import SoftCrossEntropy, soft_cross_entropy

__all__ = [
    "ArcFace",
    "CosFace",
    "GANLoss",
    "KeypointMSE",
    "LandmarkLoss",
    "MarginSoftmax",
    "OHEMCrossEntropy",
    "SemanticSoftmax",
    "SoftCrossEntropy",
    "gan_loss",
    "gradient_penalty",
    "keypoint_mse",
    "landmark_loss",
    "margin_softmax",
    "ohem_cross_entropy",
    "r1_penalty",
    "semantic_softmax",
    "soft_cross_entropy",
]
