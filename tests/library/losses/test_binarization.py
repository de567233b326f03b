import numpy as np
import pytest

from hornwork import layers, losses
from tests.support import assert_close, differentiate, normal, numpy, reference, references


@pytest.mark.parametrize("name", [x for x in references("balance") if x != "balance_dice"])
def test_equals_a_transcription_of_paddle_ocr(name):
    peer = reference("balance", name)
    loss = {
        "balance_bce": losses.BalancedLoss(negative_ratio=peer["negative_ratio"]),
        "dice": losses.MaskedDice(),
        "mask_l1": losses.MaskedL1(),
    }[peer["kind"]]
    actual = differentiate(lambda x: loss(peer["target"], x, peer["mask"]), [peer["pred"]])
    assert_close(actual, (np.array(peer["loss"]), [peer["grad_pred"]]))


@pytest.mark.parametrize("ratio", [0.7, 3.0, 50.0])
def test_the_three_losses_equal_a_loop_over_the_pixels(ratio):
    target, mask = (normal(40, seed=seed) > limit for seed, limit in [(1, 0.8), (2, -1)])
    predicted = 0.5 + 0.49 * np.tanh(normal(40))
    pixels = [(t, p) for t, p, is_used in zip(target, predicted, mask, strict=True) if is_used]
    positives = [-np.log(p) for t, p in pixels if t]
    negatives = sorted((-np.log(1 - p) for t, p in pixels if not t), reverse=True)
    expected = [
        np.mean(positives + negatives[: int(ratio * len(positives))]),
        1 - 2 * sum(t * p for t, p in pixels) / sum(t + p for t, p in pixels),
        np.mean([abs(t - p) for t, p in pixels]),
    ]
    pieces = losses.BalancedLoss(negative_ratio=ratio), losses.MaskedDice(), losses.MaskedL1()
    assert_close([loss(target, predicted, mask) for loss in pieces], expected)


@pytest.mark.parametrize(
    ("error", "expected"),
    [("cross_entropy", 1.3053), ("squared", 1.95 / 4), ("absolute", 2.5 / 4)],
)
def test_one_positive_keeps_the_three_hardest_negatives(error, expected):
    predicted = np.float32([0.9, 0.9, 0.8, 0.7, 0.1, 0.1])
    assert_close(losses.balanced_loss([1, 0, 0, 0, 0, 0], predicted, error), expected, 1e-4)


def test_ties_share_the_last_places():
    loss, (gradient,) = differentiate(
        lambda x: losses.balanced_loss([1, 0, 0, 0, 0, 0], x, "absolute", 2.0),
        [np.float32([0.9, 0.8, 0.4, 0.4, 0.4, 0.4])],
    )
    assert_close(loss, (0.1 + 0.8 + 0.4) / 3)
    assert_close(gradient, np.array([-1, 1, 0.25, 0.25, 0.25, 0.25]) / 3)


@pytest.mark.parametrize("loss", [losses.balanced_loss, losses.masked_dice, losses.masked_l1])
def test_what_is_masked_changes_nothing(loss):
    target, predicted = np.float32([1, 0, np.nan]), np.float32([0.75, 0.25, np.nan])
    value, (gradient,) = differentiate(
        lambda x: loss(target, x, sample_weight=[1, 1, 0]), [predicted]
    )
    assert_close(value, loss(target[:2], predicted[:2]))
    assert np.isfinite(gradient).all()
    nothing = differentiate(lambda x: loss(target, x, sample_weight=[0, 0, 0]), [predicted])
    assert_close(nothing, (np.zeros(()), [np.zeros(3)]))


def test_no_text_gives_0_and_certain_mistakes_are_finite():
    assert_close(losses.balanced_loss([0, 0], [0.9, 0.2]), 0)
    assert_close(losses.masked_dice([0, 0], [0.0, 0.0]), 0)
    assert 15 < numpy(losses.balanced_loss([1, 0], np.float16([0, 1]))) < 17


@pytest.mark.parametrize("loss", [losses.balanced_loss, losses.masked_dice])
def test_logits_and_masks_of_255_give_nan(loss):
    assert np.isnan(numpy(loss([1, 0], [2.0, -1.0])))
    assert np.isnan(numpy(loss([255, 0], [0.5, 0.5])))


def test_the_binary_map_is_a_steep_step_at_the_threshold():
    head = layers.DBHead(2, upsampling=2)
    head.build((1, 3, 3, 2))
    for branch, chance in [(head.probability, 0.52), (head.threshold, 0.5)]:
        branch.set_weights([np.zeros((2, 2, 1, 2)), np.log([chance / (1 - chance)])])
    expected = np.broadcast_to([0.52, 0.5, 1 / (1 + np.exp(-1))], (1, 6, 6, 3))
    assert_close(head(normal(1, 3, 3, 2)), expected)
