"""No quadratic array, forward or backward: by buffer sizes, which do not flicker."""

import gc
import math
import re

import keras
import numpy as np
import pytest
from keras import ops

from hornwork.layers import (
    AdaptiveSoftmax,
    HistoryAttention,
    LinearSoftmaxHead,
    MarginSoftmaxHead,
    NonLocal,
    RelationalAttention,
    RelativeAttention,
)
from tests.support import BACKEND, call_with, integers, normal, numpy, randomize, tensors


def peak_bytes(layer, inputs):
    """The scratch memory of a training step: XLA's plan for it, or torch's allocations."""
    inputs, weights = tensors(inputs), [x.value for x in layer.trainable_variables]

    def total(weights, inputs):
        return ops.sum(ops.square(call_with(layer, weights, **inputs, training=True)))

    if BACKEND == "jax":
        import jax

        compiled = jax.jit(jax.grad(total)).lower(weights, inputs).compile()
        return compiled.memory_analysis().temp_size_in_bytes
    if BACKEND == "torch":
        import torch

        gc.collect()  # Or an earlier step's garbage may be freed in this one, and lower its peak.
        with torch.profiler.profile(profile_memory=True) as profile:
            torch.autograd.grad(total(weights, inputs), weights)
        events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
        return np.cumsum([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())]).max()
    import tensorflow as tf

    @tf.function(jit_compile=True)
    def step(weights, inputs):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            value = total(weights, inputs)
        return tape.gradient(value, weights)

    # TensorFlow does not show XLA's plan, so this takes the program's largest array.
    program = step.experimental_get_compiler_ir(tensors(weights), inputs)(stage="hlo")
    shapes = set(re.findall(r"(?:f32|s32|pred)\[([\d,]+)\]", program))
    return 4 * max(math.prod(map(int, shape.split(","))) for shape in shapes)


def test_margin_head_holds_no_logits():
    head = MarginSoftmaxHead(40_001)
    head.build((None, 4))
    inputs = {"embeddings": normal(256, 4), "labels": integers(40_001, 256)}
    assert peak_bytes(head, inputs) < 256 * 40_001 * 4 / 3


def test_the_measure_sees_a_dense_array(use_path):
    use_path("dense")
    layer = NonLocal()
    layer.build((None, None, 4))
    assert peak_bytes(layer, {"x": normal(1, 1024, 4)}) >= 1024**2 * 4


@pytest.mark.parametrize("mode", ["gaussian", "embedded_gaussian", "dot_product", "concatenation"])
def test_non_local_memory_is_linear_in_positions(mode):
    layer = NonLocal(mode)
    layer.build((None, 16, 16, 4))
    small, large = (peak_bytes(layer, {"x": normal(1, side, 64, 4)}) for side in (16, 64))
    assert large < 5 * small
    assert large < (64 * 64) ** 2 * 4 / 4


def test_non_local_built_small_runs_large():
    layer = NonLocal()
    layer.build((None, 16, 16, 4))
    randomize(layer)
    small = normal(1, 16, 16, 4)
    # Repeating every key as often changes no softmax-weighted mean.
    large = keras.Sequential([layer]).predict_on_batch(np.tile(small, (1, 8, 16, 1)))
    np.testing.assert_allclose(large, np.tile(numpy(layer(small)), (1, 8, 16, 1)), atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"positions": "learned", "max_distance": 9, "causal": False}]
)
def test_relative_attention_memory_is_linear_with_dropout(options):
    layer = RelativeAttention(1, 4, dropout=0.1, **options)
    layer.build((None, None, 4))
    small, large = (peak_bytes(layer, {"x": normal(1, length, 4)}) for length in (1024, 4096))
    assert large < 5 * small
    assert large < 4096**2 * 4 / 4


def test_relational_attention_holds_no_scores_with_dropout():
    layer = RelationalAttention(4, 2, 5, dropout=0.1)
    layer.build((None, None, 4))
    inputs = {"x": normal(1, 2048, 4), "relations": integers(5, 1, 2048, 2048)}
    assert peak_bytes(layer, inputs) < 4 * 2048**2 * 4 / 2


def test_history_attention_holds_no_weights():
    layer = HistoryAttention(4, 50)
    layer.build((None, None, 4))
    assert peak_bytes(layer, {"x": normal(1, 4096, 4)}) < 4096**2 * 4 / 4


def test_adaptive_softmax_holds_no_logits():
    layer = AdaptiveSoftmax(20_000, [10])
    layer.build((None, 8))
    inputs = {"x": normal(2048, 8), "labels": integers(20_000, 2048)}
    assert peak_bytes(layer, inputs) < 2048 * 20_000 * 4 / 3


def test_linear_softmax_head_holds_no_logits():
    layer = LinearSoftmaxHead(20_000)
    layer.build((None, 8))
    inputs = {"features": normal(2048, 8), "labels": integers(20_000, 2048)}
    assert peak_bytes(layer, inputs) < 2048 * 20_000 * 4 / 4
