import keras
import numpy as np
import pytest

import hornwork
from hornwork import layers
from hornwork.training import ConvMuon, ExactOptimizer, GradientNorms, Recipe
from tests.support import differentiate, normal

SGD = keras.optimizers.SGD


def linear():
    """With a target below it and "mae", its gradients are the mean input and 1."""
    layer = keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones", name="line")
    return keras.Sequential([keras.Input((1,)), layer])


def fit(model, inputs, **options):
    x = np.array(inputs, "float32")[:, None]
    return model.fit(x, 0 * x - 100, batch_size=1, shuffle=False, verbose=0, **options)


def weights(model):
    return [x.item() for x in model.get_weights()]


def test_the_mean_of_the_accumulated_gradients_is_clipped():
    model = linear()
    rate = keras.optimizers.schedules.PiecewiseConstantDecay([0], [1.0, 0.1])
    model.compile(ExactOptimizer(SGD(rate), clip_norm=0.5, accumulate=2), "mae")
    fit(model, [0.25, 1.25, 0.75])
    assert weights(model) == pytest.approx([1 - 0.3, 1 - 0.4])  # (0.75, 1) has the norm 1.25.
    fit(model, [0.75])
    assert weights(model) == pytest.approx([0.7 - 0.03, 0.6 - 0.04])


def test_the_average_survives_a_second_fit():
    model = linear()
    model.compile(ExactOptimizer(SGD(1.0), average=0.15), "mae")
    fit(model, [1, 1])
    fit(model, [1])
    assert weights(model) == [-2, -2]
    model.optimizer.use_averages()
    # The weights were 0, −1 and −2, and the momenta 0, 1/10 and 0.15.
    assert weights(model) == pytest.approx([0.15 * -0.9 + 0.85 * -2] * 2)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_decay_skips_biases_and_norms_under_loss_scaling_and_after_a_reload(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    stack = [layers.RelativeAttention(1, 2), keras.layers.LayerNormalization()]
    model = keras.Sequential([keras.Input((2, 2)), *stack, layers.GradientHook(scale=0.0)])
    model.set_weights([np.ones(x.shape) for x in model.weights])
    model.compile(ExactOptimizer(SGD(0.5, weight_decay=1.0)), "mae")
    x = normal(1, 2, 2)
    model.fit(x, x, verbose=0)
    model.save(tmp_path / "model.keras")
    model = hornwork.load(tmp_path / "model.keras")
    model.fit(x, x, verbose=0)
    for weight in model.weights:
        assert (weight.numpy() == (0.25 if "kernel" in weight.name else 1)).all(), weight.path


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_gradient_norms_are_unscaled_and_unclipped(policy):
    keras.config.set_dtype_policy(policy)
    model = linear()
    model.compile(ExactOptimizer(SGD(0.01)), "mae")
    fit(model, [1])
    logs = fit(model, [0.75], callbacks=[GradientNorms()]).history
    assert logs[f"gradient_norm/{model.name}/line"] == pytest.approx([1.25])


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="Give `clip_norm`"):
        ExactOptimizer(SGD(global_clipnorm=1.0))
    with pytest.raises(ValueError, match="without loss scaling"):
        ExactOptimizer(keras.optimizers.LossScaleOptimizer(SGD()))
    model = linear()
    model.compile("sgd", "mae")
    with pytest.raises(ValueError, match="ExactOptimizer"):
        fit(model, [1], callbacks=[GradientNorms()])


@pytest.mark.parametrize(
    ("name", "moved"),
    # Two steps on a gradient of 1, at a rate of 0.1.
    [
        ("sgd", 0.1 + 0.15),
        ("adam", 0.2),
        ("adamw", 0.2),
        ("conv_muon", 0.2),
        ("adadelta", 2.8465e-4),
    ],
)
def test_a_recipes_optimizers(name, moved):
    model = linear()
    recipe = Recipe(optimizer=name, momentum=0.5, learning_rate=0.1, schedule="constant", warmup=0)
    model.compile(recipe.build_optimizer(steps=2), "mae")
    fit(model, [1, 1])
    assert 1 - weights(model)[1] == pytest.approx(moved, rel=2e-3)


def test_conv_muon_evens_out_the_singular_values_of_the_momentum():
    kernel, gradients = keras.Variable(np.zeros((2, 2, 4, 3), "float32")), normal(2, 16, 3)
    optimizer = ConvMuon(0.1, weight_decay=0.0, beta_1=0.5)
    for gradient in gradients:
        optimizer.apply([keras.ops.reshape(gradient, kernel.shape)], [kernel])

    expected = 0
    for ahead in (1.5 * gradients[0], 0.25 * gradients[0] + 1.5 * gradients[1]):
        left, values, right = np.linalg.svd(ahead / np.linalg.norm(ahead), full_matrices=False)
        for _ in range(4):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        expected -= 0.1 * 0.2 * 16**0.5 * (left * values) @ right
    np.testing.assert_allclose(kernel.numpy().reshape(16, 3), expected, atol=1e-5)


def test_gradient_hook_shows_and_changes_the_gradient():
    x, cotangent, seen = normal(2, 3), normal(2, 3, seed=1), []
    output, (gradient,) = differentiate(layers.GradientHook(keras.ops.abs, -2.0), [x], cotangent)
    np.testing.assert_array_equal(output, x)
    np.testing.assert_allclose(gradient, -2 * abs(cotangent))
    _, (gradient,) = differentiate(layers.GradientHook(seen.append), [x], cotangent)
    np.testing.assert_array_equal(gradient, cotangent)
    assert [tuple(x.shape) for x in seen] == [(2, 3)]
