"""Masks, weights and sums of losses."""

import keras
import numpy as np
import pytest

from hornwork import layers, losses
from hornwork.ops.masks import with_keras_mask
from tests.support import assert_close, integers, normal, tensors

MASK = np.array([[True, True, False], [True, False, False]])


def masked(x, mask=MASK):
    return with_keras_mask(*tensors([x, mask]))


@pytest.mark.parametrize("reduction", ["sum", "mean", "mean_with_sample_weight", None])
@pytest.mark.parametrize("weights", [None, 2.0, np.abs(normal(2, 1)), np.abs(normal(2, 3))])
@pytest.mark.parametrize("mask", [np.ones_like(MASK), MASK, np.zeros_like(MASK)])
def test_reductions_match_the_peer_in_keras(reduction, weights, mask):
    values = np.abs(normal(2, 3))
    peer = keras.losses.MeanAbsoluteError(reduction)
    whole = None if weights is None else weights * np.ones((2, 3))
    expected = peer(np.zeros((2, 3, 1)), masked(values[..., None], mask), whole)
    hidden = np.where(mask, values, np.nan)
    found = losses.Precomputed(reduction=reduction)(values, masked(hidden, mask), weights)
    assert_close(found, expected)


PROBABILITIES = 0.5 + 0.4 * np.tanh(normal(2, 3, 1))
BY_TOKEN = {
    "arcface": (losses.ArcFace(), integers(4, 2, 3), np.tanh(normal(2, 3, 4))),
    "soft": (losses.SoftCrossEntropy(), normal(2, 3, 4, seed=1), normal(2, 3, 4)),
    "ohem": (losses.OHEMCrossEntropy(), integers(4, 2, 3), normal(2, 3, 4)),
    "lovasz": (losses.LovaszSoftmax(), integers(4, 2, 3), normal(2, 3, 4)),
    "balanced": (losses.BalancedLoss(), np.eye(2, 3)[..., None], PROBABILITIES),
    "dice": (losses.MaskedDice(), np.eye(2, 3)[..., None], PROBABILITIES),
    "l1": (losses.MaskedL1(), np.eye(2, 3)[..., None], PROBABILITIES),
    "matching": (losses.SetMatchingLoss(), np.ones((2, 3, 2, 5)), normal(2, 3, 2, 6)),
}


@pytest.mark.parametrize("name", BY_TOKEN)
def test_what_a_mask_hides_might_as_well_be_cut_out(name):
    loss, y_true, y_pred = BY_TOKEN[name]
    assert_close(loss(y_true, masked(y_pred)), loss(y_true[MASK], y_pred[MASK]))


@pytest.mark.parametrize(
    ("loss", "y_true"),
    [
        (losses.Triplet(), np.int32([0, 1, 0, 0, 1, 1])),
        (losses.MultiSimilarity(), np.int32([0, 1, 0, 0, 1, 1])),
        (losses.LandmarkLoss(), normal(6, 4, seed=1)),
        (losses.GANLoss("hinge"), integers(2, 6)),
    ],
)
def test_a_mask_hides_whole_examples(loss, y_true):
    y_pred, mask = normal(6, 4), MASK.ravel()
    assert_close(loss(y_true, masked(y_pred, mask)), loss(y_true[mask], y_pred[mask]))


@pytest.mark.parametrize("loss", [losses.StyleLoss(), losses.KeypointMSE(), losses.LandmarkLoss()])
def test_a_mask_within_an_example_is_refused_where_it_would_be_ignored(loss):
    with pytest.raises(ValueError, match="`mask` must have shape"):
        loss(normal(2, 3, 4), masked(normal(2, 3, 4)))


def test_an_ignored_proposal_leaves_the_mean():
    loss, targets, predictions = BY_TOKEN["matching"]
    ignored = np.where(MASK[..., None, None], targets, -1)
    assert_close(loss(ignored, predictions), loss(targets[MASK], predictions[MASK]))


@pytest.mark.parametrize(
    ("create", "name"),
    [
        (lambda: layers.LinearSoftmaxHead(4), "features_mask"),
        (lambda: layers.AdaptiveSoftmax(4, [2]), "x_mask"),
    ],
)
def test_a_mask_that_is_given_to_a_head_reaches_the_mean(create, name):
    head, x, labels = create(), normal(2, 3, 5), integers(4, 2, 3)
    found = losses.Precomputed()(labels, head(x, labels, **{name: MASK}))
    assert_close(found, keras.ops.mean(head(x[MASK], labels[MASK])))


def test_a_weighted_sum_hands_masks_and_weights_to_every_part_on_paper():
    parts = [
        losses.OHEMCrossEntropy(min_kept=2),
        losses.LovaszSoftmax(),
        keras.losses.SparseCategoricalCrossentropy(True, ignore_class=255),
    ]
    labels, weights = np.int32([[0, 255, 1], [2, 1, 1]]), np.abs(normal(2, 3))
    logits = normal(2, 3, 3) * MASK[..., None]
    model = keras.Sequential([keras.Input((3, 3)), keras.layers.Masking()])
    model.compile(loss=losses.WeightedSum(parts, [1, 0.5, 2]))
    each = [float(part(labels[MASK], logits[MASK], weights[MASK])) for part in parts]
    found = model.evaluate(logits, labels, sample_weight=weights, verbose=0)
    assert found == pytest.approx(np.dot(each, [1, 0.5, 2]), rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "y_true", "outputs"),
    [
        ("mse", normal(4), 1),
        ("mae", normal(4, 3), 3),
        ("crossentropy", integers(2, 4), 1),
        ("crossentropy", integers(3, 4, 1), 3),
        ("ce", np.eye(4, 3), 3),
    ],
)
def test_a_sum_of_one_loss_is_that_loss_in_compile(loss, y_true, outputs):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(outputs, "sigmoid")])
    results = []
    for given in (loss, losses.WeightedSum([loss])):
        model.compile(loss=given, run_eagerly=True)
        results.append(model.test_on_batch(normal(4, 2), y_true, np.arange(4.0)))
    assert_close(*results)
