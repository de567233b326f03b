"""GraphConvolution and HistoryAttention against slow loops."""

import keras
import numpy as np
import pytest

from hornwork.layers import GraphConvolution, HistoryAttention
from tests.support import assert_close, assign, integers, normal, numpy, randomize, tensors


@pytest.mark.parametrize("aggregation", ["mean", "sum"])
def test_graph_convolution_equals_a_loop(aggregation):
    x, edges, weights = normal(2, 6, 3), integers(5, 2, 9, 2), np.exp(normal(2, 9))
    edges[0, 6:] = -1
    layer = GraphConvolution(4, aggregation, "relu")
    layer.build(x.shape)
    own, others, bias = randomize(layer).get_weights()
    expected = np.zeros((2, 6, 4))
    for b, node in np.ndindex(2, 6):  # Node 5 has no edge.
        incoming = [(w, j) for w, (j, i) in zip(weights[b], edges[b], strict=True) if i == node]
        gathered = sum((w * x[b, j] for w, j in incoming), np.zeros(3))
        if incoming and aggregation == "mean":
            gathered /= sum(w for w, _ in incoming)
        expected[b, node] = np.maximum(x[b, node] @ own + gathered @ others + bias, 0)
    assert_close(layer(*tensors([x, edges, weights])), expected)


@pytest.mark.parametrize("edge", [(0, 3), (-1, 1), (-2, -2)])
def test_a_bad_id_makes_only_its_own_graph_nan(edge):
    edges = np.int32([[edge], [(0, 1)]])
    bad, good = numpy(GraphConvolution(2)(*tensors([normal(2, 3, 2), edges])))
    assert np.isnan(bad).all()
    assert np.isfinite(good).all()


def test_a_large_graph_with_a_hub(precision):
    nodes = 300_000  # A nodes × nodes array would take 360 GB.
    edges = np.stack([np.arange(nodes), np.zeros(nodes)], axis=1)[None].astype("int32")
    layer = GraphConvolution(1)
    layer.build((1, nodes, 1))
    assign(layer, {"self_kernel": [[0.0]], "neighbor_kernel": [[1.0]], "bias": [0.0]})
    outputs = numpy(layer(keras.ops.full((1, nodes, 1), 0.5), tensors(edges)))
    assert outputs[0, :2, 0].tolist() == [0.5, 0]


@pytest.mark.parametrize("sharpness", [1, 500])
def test_history_attention_equals_a_loop(path, sharpness):
    x, is_present = normal(2, 7, 3), np.arange(7) >= [[0], [3]]
    layer = HistoryAttention(4, max_length=5)
    layer.build(x.shape)
    randomize(layer).score_kernel.assign(layer.score_kernel * sharpness)
    kernel, positions, score_kernel = (w.astype(float) for w in layer.get_weights())
    expected = np.zeros_like(x)
    for b, t in zip(*np.nonzero(is_present), strict=True):
        seen = [j for j in range(t + 1) if is_present[b, j]]
        hidden = [np.tanh(x[b, j] @ kernel + positions[min(6 - j, 4)]) for j in seen]
        scores = np.array(hidden) @ score_kernel[:, 0]
        weights = np.exp(scores - scores.max())
        expected[b, t] = weights @ x[b, seen] / weights.sum()
    x[~is_present] = np.nan
    assert_close(layer(tensors(x), mask=tensors(is_present)), expected, 1e-4)


def test_padding_at_the_start_changes_no_history():
    embedding = keras.layers.Embedding(9, 3, mask_zero=True)
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embedding])
    model.add(HistoryAttention(4, 5))
    short, padded = (randomize(model)(np.int32([x])) for x in ([4, 2, 7], [0, 0, 4, 2, 7]))
    assert_close(padded[:, 2:], short)
