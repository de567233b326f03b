"""Losses: each is a pure function and a thin `keras.Loss`, computed in float32."""

from hornwork.losses.binarization import (
    BalancedLoss,
    MaskedDice,
    MaskedL1,
    balanced_loss,
    masked_dice,
    masked_l1,
)
from hornwork.losses.gan import GANLoss, gan_loss
from hornwork.losses.gradient_penalties import gradient_penalty, r1_penalty
from hornwork.losses.keypoints import KeypointMSE, LandmarkLoss, keypoint_mse, landmark_loss
from hornwork.losses.lovasz import LovaszSoftmax, lovasz_softmax
from hornwork.losses.margin import ArcFace, CosFace, MarginSoftmax, margin_softmax
from hornwork.losses.ohem import OHEMCrossEntropy, ohem_cross_entropy
from hornwork.losses.pairs import (
    MultiSimilarity,
    SupCon,
    Triplet,
    multi_similarity_loss,
    supcon_loss,
    triplet_loss,
)
from hornwork.losses.precomputed import Precomputed
from hornwork.losses.semantic import SemanticSoftmax, semantic_softmax
from hornwork.losses.set_matching import SetMatchingLoss, set_matching_loss
from hornwork.losses.soft_targets import SoftCrossEntropy, soft_cross_entropy
from hornwork.losses.style import StyleLoss, style_loss
from hornwork.losses.weighted_sum import WeightedSum

__all__ = [
    "ArcFace",
    "BalancedLoss",
    "CosFace",
    "GANLoss",
    "KeypointMSE",
    "LandmarkLoss",
    "LovaszSoftmax",
    "MarginSoftmax",
    "MaskedDice",
    "MaskedL1",
    "MultiSimilarity",
    "OHEMCrossEntropy",
    "Precomputed",
    "SemanticSoftmax",
    "SetMatchingLoss",
    "SoftCrossEntropy",
    "StyleLoss",
    "SupCon",
    "Triplet",
    "WeightedSum",
    "balanced_loss",
    "gan_loss",
    "gradient_penalty",
    "keypoint_mse",
    "landmark_loss",
    "lovasz_softmax",
    "margin_softmax",
    "masked_dice",
    "masked_l1",
    "multi_similarity_loss",
    "ohem_cross_entropy",
    "r1_penalty",
    "semantic_softmax",
    "set_matching_loss",
    "soft_cross_entropy",
    "style_loss",
    "supcon_loss",
    "triplet_loss",
]
