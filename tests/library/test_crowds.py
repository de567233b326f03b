import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from hornwork import layers, losses
from tests.support import assert_close, differentiate, differentiate_layer, integers, normal, numpy


def test_the_loss_equals_the_hungarian_matching():
    predictions, labels = normal(6, 3, 7), integers(4, 6, 3, 1) - 1
    targets = np.concatenate([labels, normal(6, 3, 4)], axis=-1).astype("float32")

    def cost(prediction, target):
        label, gaps = int(target[0]), np.abs(prediction[3:] - target[1:])
        box = sum(x * x if x < 0.5 else x - 0.25 for x in gaps)
        return (label >= 0) * -log_softmax(prediction[:3])[label] + (label > 0) * 2 * box

    tables = [
        np.array([[cost(p, t) for t in y] for p in x])
        for x, y in zip(predictions, targets, strict=True)
    ]
    expected = [x[linear_sum_assignment(x)].sum() for x in tables]
    assert_close(losses.set_matching_loss(targets, predictions, 2.0, 0.5), expected)


def test_equal_slots_are_pulled_apart():
    targets = np.float32([[[1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]])
    _, (gradient,) = differentiate(
        lambda x: losses.set_matching_loss(targets, x), [np.zeros((1, 2, 6), "float32")]
    )
    assert sorted(gradient[0, :, 1]) == [-0.5, 0.5]


def test_a_bad_label_gives_nan_and_too_many_slots_are_refused():
    assert np.isnan(numpy(losses.set_matching_loss([[[2, 0, 0, 0, 0]]], normal(1, 1, 6))))
    with pytest.raises(ValueError, match="at most 6"):
        losses.set_matching_loss(np.zeros((1, 7, 5)), normal(1, 7, 6))


def test_targets_are_the_nearest_objects_and_decode_to_them():
    proposals = np.float32([[[0, 0, 10, 10], [50, 50, 60, 60], [80, 80, 90, 90]]])
    boxes = np.float32(
        [[[2, 0, 12, 10], [0, 0, 10, 12], [0, 0, 10, 10], [0, 0, 10, 10], [50, 50, 60, 61]]]
    )
    targets = numpy(layers.CrowdTargets()(proposals, boxes, np.int32([[1, 2, 0, -1, -1]])))
    assert targets[0, :, :, 0].tolist() == [[2, 1], [-1, 0], [0, 0]]
    assert_close(targets[0, 0, :, 1:], [[0, 1, 0, 5 * np.log(1.2)], [2, 0, 0, 0]])

    logits = np.log(np.float32([[0.5, 0.1, 0.4], [0.1, 0.7, 0.2]]))
    predictions = np.hstack([logits, targets[0, 0, :, 1:]])[None]
    expected = [[[0, 0, 10, 12, 0.4, 2], [2, 0, 12, 10, 0.7, 1]]]
    assert_close(layers.BoxDecoder()(predictions, proposals[0, :1]), expected)
    assert np.isfinite(numpy(layers.BoxDecoder()(1e4 * predictions, proposals[0, :1]))).all()


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:4] - a[:2]) + np.prod(b[2:4] - b[:2]) - shared)


@pytest.mark.parametrize("slots", [1, 2])
def test_set_nms_equals_a_loop(slots):
    rng, shape = np.random.default_rng(0), (2, 9, slots)
    starts, scores = rng.uniform(0, 5, (*shape, 2)), rng.uniform(size=(*shape, 1))
    labels = rng.integers(1, 3, (*shape, 1))
    detections = np.concatenate([starts, starts + 8, scores, labels], axis=-1).astype("float32")
    expected = np.zeros((2, 20, 6))
    for image, rows in zip(detections, expected, strict=True):
        kept = []
        for place in sorted(np.ndindex(9, slots), key=lambda x: -image[x][4]):
            competing_classes = [
                image[x] for x in kept if x[0] != place[0] and image[x][5] == image[place][5]
            ]
            if image[place][4] > 0.2 and all(
                iou(image[place], x) <= 0.4 for x in competing_classes
            ):
                rows[len(kept)] = image[place]
                kept.append(place)
        assert 1 < len(kept) < (image[..., 4] > 0.2).sum()
    assert_close(layers.SetNMS(0.4, 0.2, 20)(detections), expected)
    assert_close(layers.SetNMS(0.4, 0.2, 2)(detections), expected[:, :2])


def test_refinement_reads_the_first_predictions_but_does_not_train_them():
    layer, features = layers.CrowdRefinement(8), normal(2, 3, 4)
    inputs = {"features": features, "predictions": normal(2, 3, 2, 6)}
    output, gradients = differentiate_layer(layer, inputs)
    assert not gradients["predictions"].any()
    assert gradients["features"].any()
    assert np.abs(numpy(layer(features, normal(2, 3, 2, 6, seed=1))) - output).max() > 1e-3
