import functools

import keras
import numpy as np
import pytest
from keras import ops

import hornwork
from hornwork.layers import NonLocal, RelativeAttention
from hornwork.losses import GANLoss, gradient_penalty, r1_penalty
from hornwork.models import GAN
from hornwork.ops.backends import native
from tests.support import (
    BACKEND,
    assert_close,
    call_with,
    differentiate,
    integers,
    normal,
    randomize,
    reference,
    references,
)


@pytest.mark.parametrize("name", references("gan"))
def test_loss_matches_the_peer(name):
    peer = reference("gan", name)
    for role, is_real, logits, loss_key, gradient_key, weight in [
        ("discriminator", 1, "real_logits", "d_real_loss", "grad_d_real", 1),
        ("discriminator", 0, "fake_logits", "d_fake_loss", "grad_d_fake", 1),
        ("generator", 0, "fake_logits", "g_loss", "grad_g", peer["loss_weight"]),
    ]:
        loss = GANLoss(peer["mode"], role, peer["real_label"], peer["fake_label"])
        call = functools.partial(loss, np.full(len(peer[logits]), is_real))
        value, (gradient,) = differentiate(call, [peer[logits]], weight)
        assert_close([value * weight, gradient], [peer[loss_key], peer[gradient_key]])


def test_labels_that_a_mode_would_ignore_are_refused():
    with pytest.raises(ValueError, match=r"real_label=0\.9"):
        GANLoss("hinge", real_label=0.9)


@pytest.mark.parametrize(("weight", "penalty", "slope"), [(0.0, 1, 0), (0.5, 0, 0), (1.0, 1, 1)])
def test_penalties_of_a_linear_critic(weight, penalty, slope, precision):
    """With all four weights w the norm is 2w, and a weight's slope of (norm − 1)² is norm − 1."""
    critic = keras.Sequential(
        [keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    real, fake, kernel = (
        normal(3, 2, 2, 1),
        normal(3, 2, 2, 1, seed=1),
        np.full((4, 1), weight, "float32"),
    )

    def penalties(kernel):
        with keras.StatelessScope([(critic.weights[0], kernel)]):
            return ops.stack(
                [gradient_penalty(critic, real, fake, seed=0), r1_penalty(critic, real)]
            )

    values, (gradient,) = differentiate(penalties, [kernel], np.array([[1 / 3], [0]]))
    assert_close(values, np.tile([[penalty], [4 * weight**2]], 3))
    assert_close(gradient, np.full((4, 1), slope), 0.02)


def test_a_critic_that_ignores_its_input_has_penalty_one():
    values = gradient_penalty(lambda x: ops.ones((3, 1)), normal(3, 2), normal(3, 2), seed=0)
    assert_close(values, np.ones(3))


def test_second_derivatives_are_right_through_tiled_attention(use_path):
    layer, x, results = NonLocal(), normal(2, 5, 4), []
    layer.build(x.shape)

    def slopes(*weights):
        return native.input_gradient(lambda x: call_with(layer, weights, x), ops.array(x)) ** 2

    for path in ("dense", "tiled"):
        use_path(path)
        results.append(differentiate(slopes, randomize(layer).get_weights()))
    assert np.abs(results[0][1][0]).max() > 1e-3
    assert_close(results[1], results[0])


def test_a_critic_with_long_attention_and_spectral_norm_trains_compiled(use_path):
    use_path("tiled")
    generator = keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(8), keras.layers.Reshape((4, 2))]
    )
    head = keras.layers.SpectralNormalization(keras.layers.Dense(1))
    gan = GAN(
        generator, keras.Sequential([keras.Input((4, 2)), RelativeAttention(1, 2), head]), "wgangp"
    )
    gan.compile("sgd", "sgd", jit_compile=BACKEND != "torch")
    before = gan.discriminator.get_weights()[0]
    assert np.isfinite(gan.fit(normal(2, 4, 2), verbose=0).history["loss"]).all()
    assert (gan.discriminator.get_weights()[0] != before).all()


def one_weight_gan(**options):
    """The generator gives its weight g = 0.5 whatever the noise; the critic is 2·x."""
    constant = keras.layers.Rescaling(0.0, offset=1.0)
    generator, critic = (
        keras.Sequential([keras.Input((1,)), *first, keras.layers.Dense(1, use_bias=False)])
        for first in ([constant], [])
    )
    generator.set_weights([np.array([[0.5]])])
    critic.set_weights([np.array([[2.0]])])
    return GAN(generator, critic, **options)


def weights_of(gan):
    return [network.get_weights()[0].item() for network in (gan.generator, gan.discriminator)]


def fit(gan, steps=1, **options):
    gan.compile(keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.01), **options)
    if isinstance(gan.optimizer, keras.optimizers.LossScaleOptimizer):
        gan.optimizer.initial_scale = 64.0  # The default would overflow, and skip this step.
    history = gan.fit(np.ones((2 * steps, 1)), batch_size=2, verbose=0).history
    return {name: values[0] for name, values in history.items()}


# With real data 1, the critic's loss is d·g − d and the generator's −d·g. So ∂/∂g is −2, and ∂/∂d
# is −0.5 plus 10·2·(d − 1) = 20 for the gradient penalty, or γ·d = 6 for R1.
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize(
    ("options", "penalty", "critic"),
    [
        ({"mode": "wgan"}, 0, 2.005),
        ({"mode": "wgangp"}, 10, 1.805),
        ({"mode": "wgan", "r1_gamma": 3}, 6, 1.945),
    ],
)
def test_one_step_worked_out_on_paper(options, penalty, critic, policy):
    keras.config.set_dtype_policy(policy)
    gan = one_weight_gan(**options)
    logs = fit(gan, jit_compile=BACKEND != "torch")
    assert isinstance(gan.optimizer, keras.optimizers.LossScaleOptimizer) == (policy != "float32")
    assert weights_of(gan) == pytest.approx([0.7, critic], abs=1e-5)
    expected = {"discriminator_loss": -1, "generator_loss": -1, "penalty": penalty}
    assert logs == pytest.approx({**expected, "loss": penalty - 2})


def test_several_critic_steps_for_a_generator_step():
    gan = one_weight_gan(mode="wgan", critic_steps=3)
    fit(gan, steps=4)
    # The critic gains 0.005 three times. Then the generator gains 0.201, and the critic 0.00299.
    assert weights_of(gan) == pytest.approx([0.701, 2.01799])
    assert int(gan.optimizer.generator_optimizer.iterations.numpy()) == 1


def test_prediction_uses_the_average_and_fit_can_go_on():
    gan = one_weight_gan(mode="wgan", ema_momentum=0.6)
    fit(gan, steps=3)
    average = 0.6 * (0.5 + 0.7) / 2 + 0.4 * 0.9005
    assert gan.predict(normal(1, 1), verbose=0).item() == pytest.approx(average)
    latest = weights_of(gan)[0]
    gan.fit(np.ones((2, 1)), verbose=0)
    assert gan.predict(normal(1, 1), verbose=0).item() == pytest.approx(
        0.6 * average + 0.4 * latest
    )


def test_the_average_keeps_full_precision(precision):
    gan = one_weight_gan(mode="wgan", ema_momentum=0.6)
    gan.generator.set_weights([np.array([[0.5001]])])
    fit(gan)
    assert gan.average_generator.get_weights()[0].item() == pytest.approx(0.5001)


def test_the_critics_added_losses_count_once():
    gan = one_weight_gan(mode="wgangp")
    gan.discriminator.layers[0].activity_regularizer = keras.regularizers.L2(0.25)
    assert fit(gan)["loss"] == pytest.approx(8 + 0.25 * 2**2)


def conditional_network(width, outputs, *middle):
    x, label = keras.Input((width,)), keras.Input((), dtype="int32")
    hidden = keras.layers.Dense(8, "tanh")(
        ops.concatenate([x, keras.layers.Embedding(2, 2)(label)], -1)
    )
    for layer in middle:
        hidden = layer(hidden)
    return keras.Model([x, label], keras.layers.Dense(outputs)(hidden))


def test_a_conditional_gan_survives_saving_with_its_optimizers(tmp_path):
    options = {"mode": "wgangp", "critic_steps": 2, "r1_gamma": 0.1, "ema_momentum": 0.9, "seed": 4}
    generator = conditional_network(2, 3, keras.layers.BatchNormalization())
    gan = GAN(generator, conditional_network(3, 1, keras.layers.Dropout(0.1)), **options)
    gan.compile(keras.optimizers.Adam(0.01), keras.optimizers.RMSprop(0.02))
    real, labels = normal(8, 3), integers(2, 8)
    before = [x.numpy() for x in gan.trainable_weights]
    gan.fit(real, labels, batch_size=4, validation_data=(real, labels), verbose=0)
    assert (
        sum(np.any(a != b.numpy()) for a, b in zip(before, gan.trainable_weights, strict=True))
        >= 11
    )

    gan.save(tmp_path / "gan.keras")
    loaded = hornwork.load(tmp_path / "gan.keras")
    assert {name: loaded.get_config()[name] for name in options} == options
    assert_close(*([x.numpy() for x in y.optimizer.variables] for y in (loaded, gan)), tolerance=0)
    assert_close(*(x.predict([normal(8, 2), labels], verbose=0) for x in (loaded, gan)))
    assert np.isfinite(loaded.fit(real, labels, verbose=0).history["loss"]).all()
    with pytest.raises(ValueError, match="condition"):
        gan.fit(real, verbose=0)


@pytest.mark.parametrize(
    "bad",
    [
        {"mode": "gan"},
        {"critic_steps": 0},
        {"r1_gamma": -1},
        {"ema_momentum": 1},
        {"penalty_weight": "x"},
    ],
)
def test_bad_arguments_are_named(bad):
    ((name, value),) = bad.items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        one_weight_gan(**bad)
