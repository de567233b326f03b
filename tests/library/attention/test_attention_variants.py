"""Windows, shared keys and values, and the biases by distance."""

import numpy as np
import pytest

from hornwork.layers import RelativeAttention
from hornwork.ops.kernels import tiled_attention
from tests.support import (
    BACKEND,
    assert_close,
    assign,
    compiled,
    differentiate_layer,
    normal,
    randomize,
    reference,
    references,
)


def built(*arguments, **options):
    layer = RelativeAttention(*arguments, **options)
    layer.build((None, None, 6))
    return randomize(layer)


def biases(layer, length):
    """(heads, queries, keys), less that of a query for itself. Zeros have no content."""
    x = np.zeros((1, length, 6), "float32")
    weights = compiled(lambda x: layer(x, return_attention_scores=True))(x)[1][0]
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.diagonal(axis1=1, axis2=2)[..., None])


@pytest.mark.parametrize("name", references("t5_bias"))
def test_buckets_match_the_peer(name):
    peer = reference("t5_bias", name)
    layer = built(8, 2, "buckets", causal=peer["causal"])
    layer.bucket_bias.assign(peer["bucket_bias"])
    found = biases(layer, 140)
    assert_close(found[:, -1], peer["last_query"] - peer["last_query"][:, -1:])
    if not peer["causal"]:
        assert_close(found[:, 0], peer["first_query"] - peer["first_query"][:, :1])


@pytest.mark.parametrize("name", references("rotary"))
def test_rotary_matches_the_peer(name, path):
    peer = reference("rotary", name)
    layer = RelativeAttention(4, 4, "rotary", num_key_value_heads=2, rotary_base=peer["base"])
    layer.build(peer["x"].shape)
    assign(layer, peer)
    output, gradients = differentiate_layer(layer, {"x": peer["x"]}, peer["cotangent"])
    assert_close([output, gradients["x"]], [peer["output"], peer["grad_x"]])


def test_rotary_equals_a_loop_over_complex_numbers():
    layer, x = built(1, 4, "rotary", causal=False), normal(1, 5, 6)
    queries, keys, values = (x[0] @ kernel[:, 0] for kernel in layer.get_weights()[:3])
    scores = np.zeros((5, 5))
    for i, j, n in np.ndindex(5, 5, 2):
        q, k = complex(*queries[i, n::2]), complex(*keys[j, n::2])
        scores[i, j] += (q * k.conjugate() * np.exp(1j * (i - j) / 100**n)).real / 2
    weights = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    assert_close(compiled(layer)(x)[0], weights @ values @ layer.output_kernel.numpy()[0])


@pytest.mark.parametrize("exponents", [range(1, 9), [2, 4, 6, 8, 1, 3]])
def test_alibi_slopes_on_paper(exponents):
    found = biases(built(len(exponents), 2, "alibi", causal=False), 4)[:, 1]
    assert_close(found, -np.outer(0.5 ** np.array(exponents), [1, 0, 1, 2]))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [1, 4, 30])
def test_a_window_equals_its_mask(causal, window, path):
    inputs = {"x": normal(2, 9, 6), "memory": normal(2, 4, 6)}
    mask = np.abs(np.arange(4, 13)[:, None] - np.arange(13)) < window
    windowed = differentiate_layer(built(2, 3, causal=causal, window=window), inputs)
    masked = differentiate_layer(
        built(2, 3, causal=causal), inputs | {"attention_mask": mask[None]}
    )
    assert_close(windowed, masked)


@pytest.mark.skipif(BACKEND != "torch", reason="only its loops run in Python")
def test_a_window_skips_the_tiles_outside_it(use_path, monkeypatch):
    def counting(attention, block, queries):
        pairs.append(block.queries.size * block.keys.size)
        return scores(attention, block, queries)

    use_path("tiled")
    pairs, scores = [], tiled_attention.block_scores
    monkeypatch.setattr(tiled_attention, "block_scores", counting)
    built(1, 2, window=4)(normal(1, 100, 6))
    assert 100 * 4 < sum(pairs) <= 100 * 5


def test_shared_keys_and_values_equal_their_copies(path):
    grouped, whole, x = built(6, 2, num_key_value_heads=2), built(6, 2), normal(2, 5, 6)
    weights = {weight.name: weight.numpy() for weight in grouped.weights}
    copies = {name: weights[name][:, [0, 0, 0, 1, 1, 1]] for name in ("key_kernel", "value_kernel")}
    assign(whole, weights | copies)
    assert_close(compiled(grouped)(x), compiled(whole)(x))
    assert tuple(grouped.empty_cache(1, 7)[0].shape) == (1, 2, 7, 2)
