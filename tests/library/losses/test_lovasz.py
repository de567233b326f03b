import functools

import numpy as np
import pytest

from hornwork.losses import LovaszSoftmax
from tests.support import assert_close, compiled, differentiate, integers, normal


def slow_lovasz(labels, logits):
    """By the definition of the extension, from the Jaccard loss of sets of mistakes."""
    labels, logits = labels[labels != 255], logits[labels != 255].astype(float)
    probabilities, by_class = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), []
    for c in np.unique(labels):
        own, errors = set(np.flatnonzero(labels == c)), np.abs((labels == c) - probabilities[:, c])
        order = np.argsort(-errors)
        jaccard = [n / len(own | set(order[:n])) for n in range(len(order) + 1)]
        by_class.append(errors[order] @ np.diff(jaccard))
    return np.mean(by_class)


def test_value_and_gradient_on_paper():
    labels, logits = integers(3, 2, 3, 4), normal(2, 3, 4, 4)  # The last class is absent.
    labels[0, 1] = 255
    value, (gradient,) = differentiate(functools.partial(LovaszSoftmax(), labels), [logits])
    steps = 1e-6 * np.eye(logits.size).reshape(-1, *logits.shape)
    slopes = [(slow_lovasz(labels, logits + x) - slow_lovasz(labels, logits)) / 1e-6 for x in steps]
    assert_close([value, gradient.ravel()], [slow_lovasz(labels, logits), np.array(slopes)])


def test_whole_weights_count_as_copies():
    labels, logits, weights = integers(3, 9), normal(9, 3), integers(3, 9, 1)[:, 0]
    expected = slow_lovasz(labels.repeat(weights), logits.repeat(weights, axis=0))
    assert_close(compiled(LovaszSoftmax())(labels, logits, weights), expected)


@pytest.mark.parametrize(("labels", "expected"), [([255, 255], 0), ([0, 3], np.nan)])
def test_nothing_to_count_and_an_unknown_class(labels, expected):
    np.testing.assert_equal(compiled(LovaszSoftmax())(np.int32(labels), normal(2, 3)), expected)
