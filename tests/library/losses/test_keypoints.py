import numpy as np
import pytest

from hornwork.layers import HeatmapDecoder, HeatmapEncoder
from hornwork.losses import KeypointMSE, LandmarkLoss
from tests.support import assert_close, compiled, differentiate, normal, reference, references


@pytest.mark.parametrize("name", references("keypoint_mse"))
def test_loss_matches_the_peer(name):
    peer = reference("keypoint_mse", name)
    loss = KeypointMSE(peer["topk"] or None, peer["skip_empty"])
    weights = peer["weights"] ** peer["weight_power"]
    result = differentiate(
        lambda x: loss(peer["target"], x, weights) * peer["loss_scale"], [peer["pred"]]
    )
    assert_close(result, [peer["loss"], [peer["grad_pred"]]], 1e-6)


def test_unlabelled_joints_change_nothing():
    target, predicted = np.zeros((1, 2, 2, 2), "float32"), np.ones((1, 2, 2, 2), "float32")
    predicted[..., 1] = np.nan
    value, (gradient,) = differentiate(
        lambda x: KeypointMSE()(target, x, np.array([[1, 0]])), [predicted]
    )
    assert_close([value, gradient], [0.5, np.tile([0.25, 0], (1, 2, 2, 1))])
    assert float(KeypointMSE(top_k=1)(target, predicted, np.zeros((1, 2)))) == 0


def test_unequal_shapes_and_too_many_joints_are_refused():
    with pytest.raises(ValueError, match=r"target\.shape"):
        KeypointMSE()(normal(2, 3, 3, 1), normal(2, 3, 3, 4))
    with pytest.raises(ValueError, match="top_k=5"):
        KeypointMSE(top_k=5)(normal(2, 3, 3, 4), normal(2, 3, 3, 4))


@pytest.mark.parametrize("name", references("heatmap_decode"))
def test_decoder_matches_the_peer(name):
    peer = reference("heatmap_decode", name)
    decoded = compiled(HeatmapDecoder(peer["method"], peer["blur_kernel_size"] or 1))(
        peer["heatmaps"]
    )
    assert_close([decoded[..., :2], decoded[..., 2]], [peer["keypoints"], peer["scores"]])


def test_encoder_draws_gaussians_that_dark_reads_back():
    keypoints = np.array([[[13.3, 9.8], [np.nan, np.nan]]], "float32")
    heatmaps = compiled(HeatmapEncoder(20, 28))(keypoints, np.array([[2, 0]]))
    assert heatmaps[0, 8, 15, 0] == pytest.approx(np.exp(-(1.7**2 + 1.8**2) / 8))
    assert not heatmaps[..., 1].any()
    assert_close(
        compiled(HeatmapDecoder())(heatmaps)[..., :2], np.array([[[13.3, 9.8], [-1, -1]]]), 1e-3
    )


@pytest.mark.parametrize(
    ("valid", "ratio", "kept"),
    [(10, 0.7, range(3, 10)), (3, 0.7, [1, 2]), (1, 0.1, [0]), (0, 0.7, [])],
)
def test_landmark_loss_keeps_the_hardest_share_of_the_valid(valid, ratio, kept):
    predicted = np.arange(1, 13, dtype="float32")[:, None] * np.ones(2, "float32")
    is_valid = np.arange(12) < valid
    target = np.where(is_valid[:, None], np.zeros((12, 2)), np.nan)
    value, (gradient,) = differentiate(
        lambda x: LandmarkLoss(ratio)(target, x, is_valid), [predicted]
    )
    assert value == pytest.approx(sum(2 * (row + 1) ** 2 for row in kept) / max(len(kept), 1))
    assert np.flatnonzero(gradient[:, 0]).tolist() == list(kept)
