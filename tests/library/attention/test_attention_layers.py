import itertools

import keras
import numpy as np
import pytest
from keras import ops

from hornwork.layers import RelationalAttention, RelativeAttention, TransformerBlock
from tests.support import (
    BACKEND,
    assert_close,
    assign,
    compiled,
    differentiate_layer,
    integers,
    normal,
    numpy,
    randomize,
    reference,
    references,
    tensors,
)

WIDTH = 6


def built(layer):
    layer.build((None, None, WIDTH))
    return randomize(layer)


def relation_arguments(layer, *shape):
    is_relational = isinstance(getattr(layer, "attention", layer), RelationalAttention)
    return {"relations": integers(4, *shape)} if is_relational else {}


CAUSAL_LAYERS = {
    "sinusoid": lambda: RelativeAttention(2, 4),
    "learned": lambda: RelativeAttention(2, 4, "learned", max_distance=3),
    "buckets": lambda: RelativeAttention(4, 2, "buckets", 5, num_key_value_heads=2, num_buckets=4),
    "alibi": lambda: RelativeAttention(2, 4, "alibi", window=3),
    "rotary": lambda: RelativeAttention(2, 4, "rotary", window=4, num_key_value_heads=1),
    "relational": lambda: RelationalAttention(2, 4, 4, causal=True),
    "block": lambda: TransformerBlock(RelativeAttention(2, 4), 5),
}


@pytest.mark.parametrize("name", references("relative_attention"))
def test_relative_matches_the_peer(name, path):
    peer = reference("relative_attention", name)
    limit = None if peer["max_distance"] < 0 else peer["max_distance"]
    layer = RelativeAttention(*peer["content_bias"].shape, peer["kind"], limit)
    layer.build(peer["x"].shape)
    assign(layer, peer)
    inputs = {"x": peer["x"], "memory": peer["memory"]}
    output, gradients = differentiate_layer(layer, inputs, peer["cotangent"])
    assert_close(output, peer["output"])
    assert_close([gradients[x] for x in inputs], [peer[f"grad_{x}"] for x in inputs])
    if path == "dense":
        weights = compiled(lambda x: layer(**x, return_attention_scores=True))(inputs)[1]
        assert_close(weights, peer["attention"])


@pytest.mark.parametrize("name", references("relational_attention"))
def test_relational_matches_the_peer(name, path):
    peer = reference("relational_attention", name)
    layer = RelationalAttention(*peer["query_bias"].shape, len(peer["key_table"]))
    layer.build(peer["x"].shape)
    assign(layer, peer)
    inputs = {x: peer[x] for x in ("x", "relations", "context") if x in peer}
    inputs["attention_mask"] = peer["mask"]
    output, gradients = differentiate_layer(layer, inputs, peer["cotangent"])
    has_key = peer["mask"].any(axis=-1, keepdims=True)  # Without one, the peer attends to all.
    assert_close(output, np.where(has_key, peer["output"], peer["output_bias"]))
    if has_key.all():
        names = [x for x in gradients if f"grad_{x}" in peer]
        assert {"x", "key_table", "value_table"} <= set(names)
        assert_close([gradients[x] for x in names], [peer[f"grad_{x}"] for x in names])
    if path == "dense":
        weights = compiled(lambda x: layer(**x, return_attention_scores=True))(inputs)[1]
        assert_close(weights, peer["attention"] * has_key[:, None])


def slow_relative(layer, x, memory):
    w = {weight.name: weight.numpy() for weight in layer.weights}
    context, output = np.concatenate([memory, x]), np.zeros_like(x)
    for h, i in np.ndindex(layer.num_heads, len(x)):
        q, scores = x[i] @ w["query_kernel"][:, h], []
        for j, token in enumerate(context):
            d = int(np.clip(len(memory) + i - j, -layer.max_distance, layer.max_distance))
            score = (q + w["content_bias"][h]) @ (token @ w["key_kernel"][:, h])
            if layer.positions == "learned":
                score += q @ w["distance_table"][d, h] + w["distance_bias"][d, h]
            else:
                angles = d * 10_000.0 ** (-np.arange(0, WIDTH, 2) / WIDTH)
                wave = np.concatenate([np.sin(angles), np.cos(angles)])
                score += (q + w["position_bias"][h]) @ (wave @ w["position_kernel"][:, h])
            scores.append(-np.inf if layer.causal and d < 0 else score / np.sqrt(layer.head_dim))
        weights = np.exp(scores) / np.exp(scores).sum()
        output[i] += weights @ context @ w["value_kernel"][:, h] @ w["output_kernel"][h]
    return output


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(("positions", "limit"), [("sinusoid", 9), ("sinusoid", 1), ("learned", 2)])
def test_relative_equals_a_double_loop(positions, limit, causal, path):
    layer = built(RelativeAttention(2, 3, positions, limit, causal))
    x, memory = normal(1, 3, WIDTH), normal(1, 2, WIDTH)
    assert_close(compiled(layer)(x, memory)[0], slow_relative(layer, x[0], memory[0]))


def test_relation_vectors_equal_the_ids_they_stand_for(path):
    layer, x, ids = built(RelationalAttention(2, 3, 4)), normal(2, 5, WIDTH), integers(4, 2, 5, 5)
    vectors = layer.key_table.numpy()[ids], layer.value_table.numpy()[ids]
    no_tables = built(RelationalAttention(2, 3, None))
    assert_close(compiled(no_tables)(x, vectors), compiled(layer)(x, ids))
    assert_close(compiled(layer)(x, vectors[0]), compiled(layer)(x, (vectors[0], vectors[0])))


def test_an_unknown_relation_spoils_its_query_loudly():
    ids = np.zeros((1, 3, 3), "int32")
    ids[0, 0, 1], ids[0, 2, 2] = 4, -1
    output = compiled(built(RelationalAttention(2, 3, 4)))(normal(1, 3, WIDTH), ids)
    assert np.isnan(output[0]).all(axis=-1).tolist() == [True, False, True]


@pytest.mark.parametrize("kind", ["sinusoid", "relational"])
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_nothing_masked_leaks(kind, policy, path):
    keras.config.set_dtype_policy(policy)
    layer, x = built(CAUSAL_LAYERS[kind]()), normal(1, 5, WIDTH)
    mask = np.ones((1, 5, 5), bool)
    mask[0, 2], mask[0, :, 1] = False, False
    inputs = {"x": x, "attention_mask": mask, **relation_arguments(layer, 1, 5, 5)}
    _, gradients = differentiate_layer(layer, inputs)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    call = compiled(lambda inputs: layer(**inputs))
    changed = call({**inputs, "x": x + 50 * np.eye(5, dtype="float32")[1, :, None]})
    np.testing.assert_array_equal(np.delete(changed, 1, 1), np.delete(call(inputs), 1, 1))
    assert_close(changed[0, 2], getattr(layer, "output_bias", np.zeros(WIDTH)), 1e-3)
    weights = compiled(lambda inputs: layer(**inputs, return_attention_scores=True))(inputs)[1]
    assert_close(weights.sum(axis=-1), np.tile([1, 1, 0, 1, 1], (1, 2, 1)))


@pytest.mark.parametrize(
    "create",
    [
        lambda: RelativeAttention(2, 3, causal=False),
        lambda: RelationalAttention(2, 3, 4),
        lambda: TransformerBlock(RelativeAttention(2, 3, causal=False), 5),
        lambda: TransformerBlock(RelationalAttention(2, 3, 4), 5, norm="post"),
    ],
)
def test_keras_padding_masks_hide_keys_and_pass_on(create):
    layer, embed = built(create()), keras.layers.Embedding(9, WIDTH, mask_zero=True)

    def pooled(tokens, extra):
        return keras.layers.GlobalAveragePooling1D()(layer(embed(tokens), **extra))

    embed.build()
    randomize(embed)
    padded = relation_arguments(layer, 1, 5, 5)
    cut = {name: ids[:, :3, :3] for name, ids in padded.items()}
    expected = compiled(pooled)(np.array([[3, 1, 2]]), cut)
    assert_close(compiled(pooled)(np.array([[3, 1, 2, 0, 0]]), padded), expected)


def test_padded_memory_is_hidden_even_if_it_is_nan():
    layer, x, memory = built(RelativeAttention(2, 3)), normal(1, 3, WIDTH), normal(1, 2, WIDTH)
    memory[0, 0] = np.nan
    masked = compiled(lambda x, m: layer(x, m, memory_mask=ops.array([[False, True]])))(x, memory)
    assert_close(masked, compiled(layer)(x, memory[:, 1:]))


@pytest.mark.parametrize("kind", CAUSAL_LAYERS)
def test_one_pass_equals_segments_and_single_tokens(kind, path):
    layer, x = built(CAUSAL_LAYERS[kind]()), normal(2, 8, WIDTH)
    extra = relation_arguments(layer, 2, 8, 9)
    whole = compiled(lambda x, extra: layer(x, **extra))(
        x, {k: v[..., :8] for k, v in extra.items()}
    )
    step = compiled(
        lambda x, extra, cache, at: layer(x, **extra, cache=cache, cache_update_index=at)
    )
    for starts in ([0, 3, 8], range(9)):
        cache, outputs = layer.empty_cache(2, 9), []
        for start, end in itertools.pairwise(starts):
            rows = {name: ids[:, start:end] for name, ids in extra.items()}
            output, cache = step(x[:, start:end], rows, cache, np.int32(start))
            outputs.append(output)
        assert_close(np.concatenate(outputs, axis=1), whole)
    if not extra:
        assert_close(compiled(lambda x, m: layer(x, memory=m))(x[:, 3:], x[:, :3]), whole[:, 3:])


def test_the_cache_remembers_padding():
    layer, x = built(RelativeAttention(2, 3)), tensors(normal(1, 4, WIDTH))
    mask = ops.array([[False, True, True]])
    _, cache = layer(x[:, :3], cache=layer.empty_cache(1, 4), cache_update_index=0, x_mask=mask)
    assert_close(layer(x[:, 3:], cache=cache, cache_update_index=3)[0], layer(x[:, 1:])[:, 2:])


@pytest.mark.parametrize("kind", CAUSAL_LAYERS)
@pytest.mark.parametrize("is_by_row", [False, True], ids=["one_index", "index_by_row"])
def test_prompts_of_unequal_length_decode_as_they_do_alone(kind, is_by_row, path):
    layer, x, lengths = built(CAUSAL_LAYERS[kind]()), normal(3, 8, WIDTH), np.int32([2, 5, 1])

    def relations(queries, keys):
        return {name: 0 * ids for name, ids in relation_arguments(layer, 3, queries, keys).items()}

    whole = compiled(lambda x: layer(x, **tensors(relations(8, 8))))(x)
    step = compiled(
        lambda x, mask, cache, at: layer(
            x, **tensors(relations(x.shape[1], 9)), x_mask=mask, cache=cache, cache_update_index=at
        )
    )
    _, cache = step(x[:, :5], np.arange(5) < lengths[:, None], layer.empty_cache(3, 9), np.int32(0))
    for first, count in [(0, 1), (1, 2)]:
        places = np.arange(3)[:, None], lengths[:, None] + first + np.arange(count)
        index = (lengths if is_by_row else np.int32(5)) + np.int32(first)
        output, cache = step(x[places], np.ones((3, count), bool), cache, index)
        assert_close(output, whole[places])


@pytest.mark.parametrize("kind", ["sinusoid", "rotary"])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_stored_step_takes_an_index_for_each_row(kind, policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    layer, x, at = built(CAUSAL_LAYERS[kind]()), normal(2, 4, WIDTH), np.int32([1, 3])
    _, cache = layer(x, cache=layer.empty_cache(2, 5), cache_update_index=0)
    given = [x[[0, 1], at][:, None], at, *numpy(cache[:2]), ops.convert_to_numpy(cache[2])]
    inputs = [keras.Input(y.shape[1:], dtype=y.dtype.name) for y in given]
    halves = (ops.cast(y, layer.compute_dtype) for y in inputs[2:4])
    step = layer(inputs[0], cache=(*halves, inputs[4]), cache_update_index=inputs[1])
    keras.Model(inputs, ops.cast(step[0], "float32")).save(tmp_path / "step.keras")
    model = keras.saving.load_model(tmp_path / "step.keras")
    expected = numpy(layer(x))[[0, 1], at][:, None]
    tolerance = 0.03 if "16" in policy else 2e-5
    assert_close(model.predict_on_batch(given), expected, tolerance)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        model.export(tmp_path / "served", verbose=False)
        served = tf.saved_model.load(str(tmp_path / "served"))
        assert_close(served.serve(given), expected, tolerance)


@pytest.mark.parametrize("kind", ["sinusoid", "learned"])
def test_a_cache_that_is_not_causal_sees_the_later_tokens_of_its_call(kind, path):
    layer, x = built(RelativeAttention(2, 3, kind, 3, causal=False)), normal(2, 6, WIDTH)
    _, cache = layer(x[:, :2], cache=layer.empty_cache(2, 8), cache_update_index=0)
    output, _ = layer(x[:, 2:], cache=cache, cache_update_index=np.int32([2, 4]))
    assert_close(output, layer(x)[:, 2:])


@pytest.mark.parametrize("kind", ["sinusoid", "alibi", "rotary"])
def test_padding_at_the_end_of_the_memory_is_no_distance(kind):
    layer, x, memory = built(CAUSAL_LAYERS[kind]()), normal(2, 2, WIDTH), normal(2, 3, WIDTH)
    allowed, is_real = np.array([[[False, True, True, True, True]]]), np.tri(2, 3, 1, dtype=bool)
    options = {"return_attention_scores": True}
    output, weights = numpy(layer(x, memory, allowed, memory_mask=is_real, **options))
    for row, keys in enumerate([[0, 1, 3, 4], [0, 1, 2, 3, 4]]):
        alone = layer(x[[row]], memory[[row]][:, is_real[row]], allowed[..., keys], **options)
        assert_close([output[[row]], weights[[row]][..., keys]], list(alone))


def test_a_context_is_cached_once_and_then_read():
    layer = built(RelationalAttention(2, 3, 4))
    x, ids, context = tensors([normal(1, 2, WIDTH), integers(4, 1, 2, 3), normal(1, 3, WIDTH)])
    _, cache = layer(x, ids, context, cache=layer.empty_cache(1, 3), cache_update_index=0)
    assert_close(layer(x, ids, cache=cache)[0], layer(x, ids, context))


def test_a_full_cache_is_never_overwritten_silently():
    layer, x = built(RelativeAttention(2, 3)), normal(1, 2, WIDTH)
    with pytest.raises(ValueError, match="cache_update_index=3"):
        layer(x, cache=layer.empty_cache(1, 4), cache_update_index=3)
    step = compiled(lambda x, at: layer(x, cache=layer.empty_cache(1, 4), cache_update_index=at)[0])
    assert np.isnan(step(x, np.int32(3))).all()
    by_row = compiled(lambda x, at: layer(x, cache=layer.empty_cache(2, 4), cache_update_index=at))
    output, _ = by_row(normal(2, 2, WIDTH), np.int32([2, 3]))
    assert np.isnan(output).any(axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize("shape", [(3, 3), (3, 3, 2)])
def test_masks_of_unclear_or_wrong_shape_are_refused(shape):
    with pytest.raises(ValueError, match=r"attention_mask\.shape"):
        built(RelativeAttention(2, 3))(normal(3, 3, WIDTH), attention_mask=np.ones(shape, bool))


def test_masks_may_be_ones_and_zeros_but_not_additive():
    layer, x = compiled(built(RelativeAttention(2, 3, causal=False))), normal(1, 3, WIDTH)
    mask = np.tri(3, dtype="float32")[None]
    assert_close(layer(x, x[:, :0], mask), layer(x, x[:, :0], mask > 0))
    for bias in [(mask - 1) * 1e9, mask + 0.5]:
        assert np.isnan(layer(x, x[:, :0], bias)).all()


def test_dropout_draws_anew_in_training_only():
    layer, x = built(RelativeAttention(2, 3, dropout=0.5)), normal(1, 4, WIDTH)
    assert np.any(numpy(layer(x, training=True)) != numpy(layer(x, training=True)))
    assert_close(layer(x), built(RelativeAttention(2, 3))(x))


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_block_follows_its_formula(norm):
    block, x = (
        built(TransformerBlock(RelativeAttention(2, 3), 5, norm, "relu")),
        normal(1, 4, WIDTH),
    )

    def normalize(x, layer):
        centred = x - x.mean(axis=-1, keepdims=True)
        return (
            centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * layer.gamma.numpy()
            + layer.beta.numpy()
        )

    def feed_forward(x):
        (a, b), (c, d) = block.feed_forward_in.get_weights(), block.feed_forward_out.get_weights()
        return np.maximum(x @ a + b, 0) @ c + d

    expected = x
    for f, layer in [
        (compiled(block.attention), block.attention_norm),
        (feed_forward, block.feed_forward_norm),
    ]:
        if norm == "pre":
            expected = expected + f(normalize(expected, layer))
        else:
            expected = normalize(expected + f(expected), layer)
    assert_close(compiled(block)(x), expected)
