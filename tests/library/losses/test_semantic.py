import keras
import numpy as np
import pytest

from hornwork import losses, metrics
from tests.support import assert_close, differentiate, integers, normal, reference, references

# One root, and leaves at two depths.
PARENTS = [3, 3, 0, -1, 0, 1, 5, 3]


def path(label, parents):
    return [] if label < 0 else [*path(parents[label], parents), label]


def by_loop(labels, logits, parents):
    """Each example's cross-entropy and hit at each level that has a target."""
    depths = np.array([len(path(x, parents)) - 1 for x in range(len(parents))])
    for label, row in zip(labels, logits, strict=True):
        yield [
            (np.log(np.exp(row[depths == n]).sum()) - row[x], row[x] == row[depths == n].max())
            for n, x in enumerate(path(label, parents))
        ]


@pytest.mark.parametrize("name", references("semantic_softmax"))
def test_equals_the_peer_less_the_deepest_level(name):
    ref = reference("semantic_softmax", name)
    parents, smoothing = ref["parents"], ref["label_smoothing"]
    loss = losses.SemanticSoftmax(parents, [*ref["level_weights"], 0], smoothing)
    value, (gradient,) = differentiate(lambda x: loss(ref["labels"], x), [ref["logits"]])
    assert_close([value, gradient], [ref["loss"], ref["grad_logits"]])

    shallow = [len(path(x, parents)) <= len(ref["level_weights"]) for x in ref["labels"]]
    given = ref["labels"][shallow], ref["logits"][shallow]
    assert_close(losses.SemanticSoftmax(parents, None, smoothing)(*given), loss(*given))


def test_every_level_counts_and_one_root_is_fine():
    labels, logits = np.arange(8), normal(8, 8)
    rows, weights = list(by_loop(labels, logits, PARENTS)), [1, 8 / 7, 8 / 4, 8 / 1]
    expected = [sum(w * x for w, (x, _) in zip(weights, row, strict=False)) for row in rows]
    assert_close(losses.semantic_softmax(labels, logits, PARENTS), np.array(expected))
    accuracy = metrics.SemanticAccuracy.from_config(metrics.SemanticAccuracy(PARENTS).get_config())
    accuracy.update_state(labels[:3], logits[:3])
    accuracy.update_state(np.eye(8)[3:], logits[3:])
    assert_close(accuracy.result(), np.mean([hit for row in rows for _, hit in row]))


def test_mixed_labels_mix_the_losses():
    logits = normal(1, 8)
    pure = [losses.semantic_softmax([x], logits, PARENTS, None, 0.1) for x in (6, 7)]
    shares = np.array([[0, 0, 0, 0, 0, 0, 0.3, 0.7]])
    mixed = losses.semantic_softmax(shares, logits, PARENTS, None, 0.1)
    assert_close(mixed, 0.3 * pure[0] + 0.7 * pure[1])


def test_a_label_outside_the_tree_gives_nan():
    assert np.isnan(float(losses.SemanticSoftmax(PARENTS)([8], normal(1, 8))))
    assert np.isnan(float(metrics.SemanticAccuracy(PARENTS)([-1], normal(1, 8))))


def test_eleven_thousand_classes_in_ten_levels_train():
    parents = np.maximum(np.arange(11_000) - 1_100, -1)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(11_000)])
    accuracy = metrics.SemanticAccuracy(parents)
    model.compile(keras.optimizers.SGD(0.5), losses.SemanticSoftmax(parents), metrics=[accuracy])
    history = model.fit(normal(4, 4), integers(11_000, 4), epochs=5, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert history["semantic_top1"][-1] > 0.5
