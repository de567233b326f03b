import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from hornwork.metrics import identity, identity_scores
from tests.support import integers, normal


def test_blocks_give_the_scores_of_all_pairs(monkeypatch):
    monkeypatch.setattr(identity, "_PAIRS_AT_ONCE", 1000)
    labels = integers(9, 150)
    embeddings = normal(9, 6)[labels] + 0.7 * normal(150, 6)
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    cosines, pairs = unit @ unit.T - 9 * np.eye(150), np.triu_indices(150, 1)
    same = (labels[:, None] == labels)[pairs]
    false_accepts, true_accepts, _ = roc_curve(same, cosines[pairs], drop_intermediate=False)
    assert identity_scores(embeddings, labels) == pytest.approx(
        {
            "recall_at_1": (labels[cosines.argmax(axis=1)] == labels).mean(),
            "roc_auc": roc_auc_score(same, cosines[pairs]),
            **{f"tar_at_far_{x}": true_accepts[false_accepts <= x].max() for x in (0.01, 0.001)},
        },
        abs=1e-3,
    )


def test_average_precision_equal_error_and_threshold_agree_with_the_peer(monkeypatch):
    monkeypatch.setattr(identity, "_PAIRS_AT_ONCE", 1000)
    labels = integers(9, 120)
    embeddings = normal(9, 6)[labels] + 0.7 * normal(120, 6)
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    cosines, same, pairs = unit @ unit.T, labels[:, None] == labels, np.triu_indices(120, 1)
    comparison = identity.compare(embeddings, labels, embeddings, labels)
    expected = [
        average_precision_score(*(np.delete(x[n], n) for x in (same, cosines))) for n in range(120)
    ]
    np.testing.assert_allclose(comparison.average_precisions, expected, atol=1e-6)
    np.testing.assert_equal(comparison.nearest_impostor, np.where(same, -9, cosines).argmax(axis=1))
    np.testing.assert_equal(comparison.farthest_genuine, np.where(same, cosines, 9).argmin(axis=1))

    false, true, cuts = roc_curve(same[pairs], cosines[pairs], drop_intermediate=False)
    crossing = false[np.abs(false + true - 1).argmin()]
    assert identity.equal_error_rate(comparison.histograms) == pytest.approx(crossing, abs=1e-3)
    threshold = identity.threshold_at(comparison.histograms, 0.01)
    lowest_true = cuts[true == true[false <= 0.01].max()][0]
    assert threshold == pytest.approx((cuts[false > 0.01][0] + lowest_true) / 2, abs=1e-4)
    assert (cosines[~same] >= threshold).mean() <= 0.01


def test_an_identity_with_one_example_is_no_query():
    assert identity_scores([[1, 0], [1, 0.1], [0, 1]], [0, 0, 1])["recall_at_1"] == 1


def test_collapsed_embeddings_verify_at_chance():
    scores = identity_scores(np.ones((6, 1)), [0, 0, 1, 1, 2, 2])
    assert (scores["roc_auc"], scores["tar_at_far_0.01"]) == (0.5, 0)


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2], [0, 1]])
def test_labels_that_cannot_be_scored_are_refused(labels):
    with pytest.raises(ValueError, match="labels"):
        identity_scores(np.eye(3), labels)
