"""A generator and a critic that train under a plain `fit`."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from hornwork.losses import GANLoss, gradient_penalty, r1_penalty
from hornwork.models.objectives.adversarial import Adversarial
from hornwork.ops import checks
from hornwork.ops.random import own_rows
from hornwork.ops.state import call_stateless, in_one_call
from hornwork.ops.types import Tensor

_LOGGED = ("discriminator_loss", "generator_loss", "penalty")


@keras.saving.register_keras_serializable(package="hornwork")
class GAN(Adversarial):
    """Trains with `fit(real)` or `fit(real, condition)`; `predict(noise)` gives float32 samples.

    Each step draws normal noise and takes both networks' gradients at the same weights. It logs
    `discriminator_loss` (real plus fake), `generator_loss`, the weighted `penalty`, and `loss`,
    which is their sum plus any regularizers. The critic's running statistics and added losses come
    from the real samples. A callback that sets the learning rate sets the generator's rate, and the
    critic's rate changes in proportion.

    >>> generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    >>> critic = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    >>> gan = GAN(generator, critic, mode="hinge")
    >>> gan.compile(generator_optimizer="adam", discriminator_optimizer="adam")
    >>> _ = gan.fit(keras.ops.ones((8, 3)), verbose=0)
    >>> gan.predict(keras.random.normal((5, 2)), verbose=0).shape
    (5, 3)

    Args:
        generator: a model that starts at a `keras.Input`, from noise or `[noise, condition]`.
        discriminator: a model from samples, or `[samples, condition]`, to raw scores. If it
            has several outputs, such as one for each scale, their losses are averaged.
        mode: a mode of `hornwork.losses.gan_loss`. "wgangp" adds `gradient_penalty`; for "wgan",
            constrain the critic's weights yourself.
        real_label: as in `gan_loss`.
        fake_label: as in `gan_loss`.
        critic_steps: the number of critic updates (batches) per generator update.
        penalty_weight: the weight of the gradient penalty in "wgangp".
        r1_gamma: adds γ/2 times `r1_penalty`, in any mode.
        ema_momentum: if set, keep `average_generator`, a moving average of the generator's weights
            at the start of each step, and predict with it. The momentum applies per generator
            update. It is lower early in training, so that the initial weights fade quickly.
        seed: the random seed for the noise.
    """

    def __init__(
        self,
        generator: keras.Model,
        discriminator: keras.Model,
        mode: str = "vanilla",
        real_label: float = 1.0,
        fake_label: float = 0.0,
        critic_steps: int = 1,
        penalty_weight: float = 10.0,
        r1_gamma: float = 0.0,
        ema_momentum: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if len(getattr(generator, "inputs", None) or ()) not in (1, 2):
            checks.refuse("generator", "a model with one or two keras.Input", generator)
        if not isinstance(discriminator, keras.Layer):
            checks.refuse("discriminator", "a Keras layer or model", discriminator)
        super().__init__(**kwargs)
        self.generator, self.discriminator = generator, discriminator
        self._critic_loss = GANLoss(mode, "discriminator", real_label, fake_label, reduction=None)
        self._generator_loss = GANLoss(mode, "generator", real_label, fake_label, reduction=None)
        self.mode, self.real_label, self.fake_label = mode, real_label, fake_label
        self.critic_steps = checks.integer("critic_steps", critic_steps)
        self.penalty_weight = checks.number("penalty_weight", penalty_weight, at_least=0)
        self.r1_gamma = checks.number("r1_gamma", r1_gamma, at_least=0)
        self.ema_momentum, self.seed = ema_momentum, seed
        self._seeds = keras.random.SeedGenerator(seed)
        self._trackers = [keras.metrics.Mean(name=name) for name in _LOGGED]

        discriminator(_with_condition(generator.outputs[0], *generator.inputs[1:]))
        if {id(x) for x in generator.weights} & {id(x) for x in discriminator.weights}:
            raise ValueError("`generator` and `discriminator` must not share weights.")
        if ema_momentum is not None:
            self.ema_momentum = checks.number("ema_momentum", ema_momentum, at_least=0, below=1)
            self.average_generator = keras.models.clone_model(generator)
            self.average_generator.name = "average_generator"
            self.average_generator.set_weights(generator.get_weights())
            self.average_generator.trainable = False
            # "int" is int64 on TensorFlow, which keeps int32 on the host, out of XLA's reach.
            self.averaged_steps = self.add_weight(
                (), "zeros", "int", trainable=False, name="averaged_steps"
            )
        self.built = True

    def _sides(self) -> tuple[Sequence[keras.Layer], Sequence[keras.Layer]]:
        return [self.generator], [self.discriminator]

    def call(self, inputs: Any, training: bool = False) -> Any:
        if isinstance(inputs, dict) and "real" in inputs:
            condition = inputs.get("condition")
            return in_one_call(lambda real: self._terms(real, condition, training), inputs["real"])
        generator = self.generator if self.ema_momentum is None else self.average_generator
        return ops.cast(generator(inputs, training=False), "float32")

    # The stock steps call the model on x alone, and `call` must tell real samples from noise.
    def train_step(self, *arguments: Any) -> Any:
        return super().train_step(*arguments[:-1], self._marked_as_real(arguments[-1]))

    def test_step(self, *arguments: Any) -> Any:
        return super().test_step(*arguments[:-1], self._marked_as_real(arguments[-1]))

    def _marked_as_real(self, data: Any) -> tuple:
        real, condition, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if (condition is not None) != (len(self.generator.inputs) == 2):
            raise ValueError(
                "Call `fit(real, condition)` if the generator has two inputs, or else `fit(real)`."
            )
        batch = {"real": real} if condition is None else {"real": real, "condition": condition}
        return batch, None, sample_weight

    def _terms(self, real: Tensor, condition: Tensor | None, training: bool) -> list[Tensor]:
        """Return the losses (batch,) that `_LOGGED` names. Each has gradients for one network."""
        if training and self.ema_momentum is not None:
            self._update_average(self.ema_momentum)
        batch, noise_shape = ops.shape(real)[0], self.generator.inputs[0].shape[1:]
        noise = own_rows(
            lambda rows: keras.random.normal(
                (rows, *noise_shape), dtype="float32", seed=self._seeds
            ),
            batch,
        )
        fake = self.generator(_with_condition(noise, condition), training=training)
        checks.shape("real", real.shape, fake.shape)
        critic, ones, zeros = self.discriminator, ops.ones((batch,)), ops.zeros((batch,))

        # Only this first call changes the critic's state. A later change in place, as spectral
        # normalization makes, would spoil what torch keeps for the backward pass.
        real_scores = critic(_with_condition(real, condition), training=training)
        fake_scores, fooled = (
            call_stateless(critic, _with_condition(x, condition), frozen=frozen, training=training)
            for x, frozen in [(ops.stop_gradient(fake), False), (fake, True)]
        )
        penalty = zeros
        if self.mode == "wgangp":
            slopes = gradient_penalty(critic, real, fake, condition, training, self._seeds)
            penalty = penalty + self.penalty_weight * slopes
        if self.r1_gamma:
            penalty = penalty + self.r1_gamma / 2 * r1_penalty(critic, real, condition, training)
        critic_loss = _mean_over_outputs(self._critic_loss, ones, real_scores)
        critic_loss = critic_loss + _mean_over_outputs(self._critic_loss, zeros, fake_scores)
        return [critic_loss, _mean_over_outputs(self._generator_loss, zeros, fooled), penalty]

    def _update_average(self, momentum: float) -> None:
        steps = ops.cast(self.averaged_steps, "float32")
        rate = 1 - ops.minimum(momentum ** (1 / self.critic_steps), steps / (steps + 1))
        for average, weight in zip(
            self.average_generator.weights, self.generator.weights, strict=True
        ):
            average.assign(average + rate * (weight - average) if weight.trainable else weight)
        self.averaged_steps.assign_add(1)

    def get_config(self) -> dict[str, Any]:
        options = ("mode", "real_label", "fake_label", "critic_steps", "penalty_weight")
        return {
            **super().get_config(),
            **{
                name: getattr(self, name) for name in (*options, "r1_gamma", "ema_momentum", "seed")
            },
            "generator": keras.saving.serialize_keras_object(self.generator),
            "discriminator": keras.saving.serialize_keras_object(self.discriminator),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = ("generator", "discriminator")
        return cls(**config | {x: keras.saving.deserialize_keras_object(config[x]) for x in names})


def _mean_over_outputs(loss: GANLoss, is_real: Tensor, scores: Any) -> Tensor:
    losses = [loss(is_real, x) for x in keras.tree.flatten(scores)]
    return sum(losses) / len(losses)


def _with_condition(x: Tensor, condition: Tensor | None = None) -> Any:
    return x if condition is None else [x, condition]
