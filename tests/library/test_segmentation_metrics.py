import keras
import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from hornwork.metrics import SegmentationAUC, SegmentationScores
from tests.support import assert_close, integers, normal, reference, references


@pytest.mark.parametrize("name", references("segmentation_metrics"))
def test_equals_the_peer_on_the_classes_that_occur(name):
    ref = reference("segmentation_metrics", name)
    metric = SegmentationScores(ref["num_classes"], ref["ignore_index"], sparse_y_pred=True)
    for labels, predicted in zip(ref["labels"], ref["pred"], strict=True):
        metric.update_state(labels, predicted)
    occurs, by_class, scores = (
        ref["pred_area"] + ref["label_area"] > 0,
        metric.by_class(),
        metric.result(),
    )
    assert np.diag(metric.counts()).tolist() == ref["intersect_area"].tolist()
    for score in ("iou", "dice"):
        assert_close(by_class[score][occurs], ref[f"class_{score}"][occurs])
        assert np.isnan(by_class[score][~occurs]).all()
        assert_close(scores[f"mean_{score}"], ref[f"class_{score}"][occurs].mean())
    assert_close(np.nan_to_num(by_class["accuracy"]), ref["class_recall"])
    assert_close(np.nan_to_num(by_class["precision"]), ref["class_precision"])
    assert_close([scores["pixel_accuracy"], scores["kappa"]], [ref["accuracy"], ref["kappa"]])


@pytest.mark.parametrize("start", [2**24, 2**31 - 2, 2**32 - 2])
def test_large_counts_stay_exact(start):
    metric = SegmentationScores(2, sparse_y_pred=True)
    for part in (start // 2, start - start // 2):
        metric._add(keras.ops.array([[part, 0], [0, 0]], "int32"))
    for _ in range(4):
        metric.update_state([0], [0])
    assert metric.counts().tolist() == [[start + 4, 0], [0, 0]]
    assert_close(metric.result()["mean_iou"], 1.0)


def test_under_a_compiled_model_they_equal_scikit_learn(tmp_path):
    labels = integers(4, 6, 50)
    logits = 3 * normal(6, 50, 3) + 2 * (labels[..., None] == np.arange(3))
    model = keras.Sequential([keras.Input((50, 3)), keras.layers.Identity()])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=3)
    model.compile(loss=loss, metrics=[SegmentationScores(3, 3), SegmentationAUC(3, 3, bins=4096)])
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    scores = model.evaluate(logits, labels, batch_size=2, return_dict=True, verbose=0)

    truth, odds = labels[labels < 3], np.exp(logits[labels < 3].astype(float))
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    assert_close(scores["kappa"], cohen_kappa_score(truth, odds.argmax(axis=1)))
    assert_close(scores["roc_auc"], roc_auc_score(truth, probabilities, multi_class="ovr"), 3e-4)


def test_an_ignored_class_and_a_weight_of_zero_are_left_out():
    metric = SegmentationScores(3, ignore_class=0, sparse_y_pred=True)
    scores = metric([[0, 1, 1, 2], [9, 9, 9, 9]], [[1, 0, 1, 2], [1, 1, 1, 1]], [1, 0])
    assert_close(scores["mean_iou"], (1 / 2 + 1) / 2)


def test_a_bad_value_gives_nan_until_a_reset():
    metric = SegmentationScores(3, sparse_y_pred=True)
    assert np.isnan(float(metric([0, 7], [0, 1])["mean_iou"]))
    metric.reset_state()
    assert_close(metric([0, 1], [0, 1])["mean_iou"], 1.0)
    assert np.isnan(float(SegmentationAUC(2, from_logits=False)([0], [[3.0, -1.0]])))


def test_padding_is_not_counted():
    logits = np.array([[0, 9], [1, 0], [0, 1]], "float32")  # Padding would be taken for class 1.
    outputs = keras.layers.Embedding(3, 2, weights=logits, mask_zero=True)(np.array([[1, 2, 0]]))
    labels = np.array([[0, 1, 0]])
    assert float(SegmentationScores(2)(labels, outputs)["mean_iou"]) == 1
    assert float(SegmentationAUC(2)(labels, outputs)) == 1
