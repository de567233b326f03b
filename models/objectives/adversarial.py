"""The base class of models whose generators and critics train against each other."""

import abc
from collections.abc import Sequence
from typing import Any

import keras

from hornwork.models.objectives.adversarial_optimizer import AdversarialOptimizer
from hornwork.models.objectives.loss_scale import LossScale
from hornwork.models.objectives.objective import SumOfTerms
from hornwork.ops import checks


class Adversarial(SumOfTerms):
    """An abstract model with one optimizer for its generators and one for its critics.

    Each loss term has gradients for only one of the two sides.
    """

    critic_steps = 1

    def __init__(self, **kwargs: Any) -> None:
        # Under a mixed policy, the weights' moving average would read them in half precision.
        super().__init__(**{**kwargs, "dtype": "float32"})

    @abc.abstractmethod
    def _sides(self) -> tuple[Sequence[keras.Layer], Sequence[keras.Layer]]:
        """Return the generators and the critics."""

    def compile(  # type: ignore[override]
        self,
        generator_optimizer: Any,
        discriminator_optimizer: Any,
        **kwargs: Any,
    ) -> None:
        """Give each network its optimizer. Under mixed_float16 they share one loss scale."""
        optimizers = {
            "generator_optimizer": keras.optimizers.get(generator_optimizer),
            "discriminator_optimizer": keras.optimizers.get(discriminator_optimizer),
        }
        for name, optimizer in optimizers.items():
            if (
                isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
                or optimizer.loss_scale_factor
            ):
                checks.refuse(name, "without loss scaling, which the GAN adds itself", optimizer)
        if len(set(map(id, optimizers.values()))) == 1:
            raise ValueError(
                "Each network needs an optimizer of its own, but `generator_optimizer` and "
                "`discriminator_optimizer` are the same object."
            )
        generators, critics = self._sides()
        pair = AdversarialOptimizer(
            **optimizers,
            generator_variables=[x for network in generators for x in network.weights],
            critic_steps=self.critic_steps,
        )
        dtypes = {network.compute_dtype for network in (*generators, *critics)}
        is_scaled = "float16" in dtypes and kwargs.get("auto_scale_loss", True)
        super().compile(LossScale(pair) if is_scaled else pair, **kwargs)
        self._compile_arguments = lambda: {**optimizers, **kwargs}

    def get_compile_config(self) -> dict[str, Any]:
        return (
            keras.saving.serialize_keras_object(self._compile_arguments()) if self.compiled else {}
        )
