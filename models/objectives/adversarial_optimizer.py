"""An optimizer that wraps a generator's and a critic's, so that Keras' train step can be used."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.ops.state import update_if
from hornwork.ops.types import Tensor


class AdversarialOptimizer(keras.optimizers.Optimizer):
    """Updates the critic on every step, and the generator on the last of each `critic_steps`."""

    def __init__(
        self,
        generator_optimizer: keras.optimizers.Optimizer,
        discriminator_optimizer: keras.optimizers.Optimizer,
        generator_variables: Sequence[keras.Variable],
        critic_steps: int,
    ) -> None:
        super().__init__(learning_rate=0.0, name="adversarial")
        self.generator_optimizer = generator_optimizer
        self.discriminator_optimizer = discriminator_optimizer
        self._generator_ids = frozenset(map(id, generator_variables))
        self._critic_steps = critic_steps
        self._rate_ratio = 1.0

    def _split(
        self, items: Sequence[Any], variables: Sequence[keras.Variable]
    ) -> tuple[list, list]:
        """Split `items` into the generator's and the critic's."""
        parts: tuple[list, list] = [], []
        for item, variable in zip(items, variables, strict=True):
            parts[id(variable) not in self._generator_ids].append(item)
        return parts

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        optimizers = self.generator_optimizer, self.discriminator_optimizer
        for optimizer, side_variables in zip(
            optimizers, self._split(variables, variables), strict=True
        ):
            if not optimizer.built:
                optimizer.build(side_variables)
        super().build(variables)
        self._model_variables = deque(variables)  # Keras would track a list's variables.

    @property
    def variables(self) -> list[keras.Variable]:
        inner = self.generator_optimizer.variables + self.discriminator_optimizer.variables
        return super().variables + inner

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence | None = None) -> None:
        variables = list(
            self._model_variables if trainable_variables is None else trainable_variables
        )
        self.build(variables)
        generator_grads, critic_grads = self._split(grads, variables)
        generator_variables, critic_variables = self._split(variables, variables)
        self.discriminator_optimizer.apply(critic_grads, critic_variables)

        def update_generator() -> None:
            self.generator_optimizer.apply(generator_grads, generator_variables)

        if self._critic_steps == 1:
            update_generator()
        else:
            is_due = ops.equal((self.iterations + 1) % self._critic_steps, 0)
            changed = generator_variables + self.generator_optimizer.variables
            update_if(is_due, update_generator, changed)
        self.iterations.assign_add(1)

    def finalize_variable_values(self, variables: Sequence[keras.Variable]) -> None:
        optimizers = self.generator_optimizer, self.discriminator_optimizer
        for optimizer, side_variables in zip(
            optimizers, self._split(variables, variables), strict=True
        ):
            optimizer.finalize_variable_values(side_variables)

    @property
    def learning_rate(self) -> Tensor:
        return self.generator_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        """The critic's rate keeps its ratio to the generator's, even through a rate of 0."""
        optimizers = self.generator_optimizer, self.discriminator_optimizer
        generators, critics = (float(ops.convert_to_numpy(x.learning_rate)) for x in optimizers)
        if generators:
            self._rate_ratio = critics / generators
        self.discriminator_optimizer.learning_rate = value * self._rate_ratio
        self.generator_optimizer.learning_rate = value
