"""The weights are really split, and a compiled step does not put them together again."""

import re

import keras
import numpy as np
import pytest

from hornwork import layers, models, training
from hornwork.training import Runtime
from tests.support import BACKEND, integers, normal
from tests.training.problems import RECIPE, attention

pytestmark = pytest.mark.skipif(BACKEND != "jax", reason="model parallelism is for JAX")


def on_one_device(variable):
    return variable.value.addressable_shards[0].data.shape


def test_attention_feed_forward_and_embeddings_are_split():
    with Runtime(devices=4, model_parallel=2).scope():
        model, x, y, options = attention()
        training.fit(model, x, y, recipe=RECIPE, **options)
        stock = keras.layers.MultiHeadAttention(4, 2, name="stock")
        stock(*[keras.KerasTensor((None, 5, 6))] * 2)
    shapes = {re.sub(r"_\d+", "", x.path): on_one_device(x) for x in model.weights + stock.weights}
    expected = {
        "tokens/embeddings": (6, 6),
        "block/relative_attention/query_kernel": (6, 2, 2),
        "block/relative_attention/output_kernel": (2, 2, 6),
        "block/feed_forward_in/kernel": (6, 4),
        "block/feed_forward_out/kernel": (4, 6),
        "relational/value_bias": (2, 2),
        "stock/key/kernel": (6, 2, 2),
        "stock/attention_output/kernel": (2, 2, 6),
    }
    assert {name: shapes.get(name) for name in expected} == expected


def compiled_step(model, x, y):
    """The sizes of the float arrays on one device, and the text of the program."""
    import jax

    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
    state = tuple([v.value for v in group] for group in (*groups, model.metrics_variables))
    layout = keras.distribution.distribution().get_data_layout
    data = tuple(jax.device_put(array, layout(array.shape).backend_layout) for array in (x, y))
    shardings = None, jax.tree.map(lambda value: value.sharding, state)
    text = jax.jit(model.train_step, out_shardings=shardings).lower(state, data).compile().as_text()
    shapes = re.findall(r"f32\[([\d,]+)\]", text)
    return {int(np.prod([int(n) for n in shape.split(",")])) for shape in shapes}, text


@pytest.mark.parametrize("model_parallel", [1, 2, 4])
@pytest.mark.parametrize(("classes", "each"), [(20_000, 5000), (20_001, 5001)])
def test_each_device_holds_a_quarter_of_the_centres(classes, each, model_parallel):
    with Runtime(devices=4, model_parallel=model_parallel).scope():
        model = models.MarginClassifier(keras.layers.Dense(32), classes)
        x, y = normal(8, 3), integers(classes, 8)
        training.fit(model, x, y, recipe=RECIPE)
        sizes, _ = compiled_step(model, x, y)
    assert on_one_device(model.head.centers) == (each, 32)
    assert max(sizes) == each * 32


def test_tiled_attention_gathers_neither_heads_nor_examples(use_path):
    use_path("tiled")
    with Runtime(devices=4, model_parallel=2).scope():
        block = layers.TransformerBlock(layers.RelativeAttention(4, 2), 8)
        model, x = keras.Sequential([keras.Input((7, 6)), block]), normal(8, 7, 6)
        training.fit(model, x, x, recipe=RECIPE, loss="mse")
        _, text = compiled_step(model, x, x)
    assert "all-reduce" in text
    assert "all-gather" not in text
