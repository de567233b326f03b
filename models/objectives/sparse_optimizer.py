"""An optimizer wrapper that stores state for all centers, while updating only the sampled ones."""

from collections import deque
from collections.abc import Sequence

import keras

from hornwork.models.objectives.optimizer_wrapper import OptimizerWrapper
from hornwork.models.objectives.sparse_head import SparseMarginHead, Swap
from hornwork.ops import checks
from hornwork.ops.types import Tensor

# These options mix the rows of different steps, which belong to different classes.
_ACROSS_STEPS = ("use_ema", "gradient_accumulation_steps", "average")


def _check_by_row(optimizer: keras.optimizers.Optimizer) -> None:
    for name in _ACROSS_STEPS:
        if value := getattr(optimizer, name, None):
            checks.refuse(name, "off with `sparse_updates`", value)
    if (accumulate := getattr(optimizer, "accumulate", 1)) > 1:
        checks.refuse("accumulate", "1 with `sparse_updates`", accumulate)
    if hasattr(optimizer, "inner_optimizer"):
        _check_by_row(optimizer.inner_optimizer)
    elif not isinstance(optimizer, keras.optimizers.SGD | keras.optimizers.Adam):
        checks.refuse(
            "optimizer", "SGD, Adam or AdamW with `sparse_updates`", type(optimizer).__name__
        )


@keras.saving.register_keras_serializable(package="hornwork")
class SparseOptimizer(OptimizerWrapper):
    """Delegates to `inner_optimizer`, and stores each of its states for every class."""

    def __init__(
        self, inner_optimizer: keras.optimizers.Optimizer, name: str | None = None
    ) -> None:
        super().__init__(learning_rate=0.0, name=name)
        _check_by_row(inner_optimizer)
        self.inner_optimizer = inner_optimizer

    def attach(self, head: SparseMarginHead) -> None:
        """Call this before `build`."""
        self._head = lambda: head  # Keras would save a layer in here as part of the optimizer.

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        head = self._head()
        if not self.inner_optimizer.built:
            self.inner_optimizer.build(variables)
        # Keras names a weight's states after its path.
        prefix = head.sampled_centers.path.replace("/", "_")
        self.states: deque[Swap] = deque(
            (self.add_variable_from_reference(head.centers, state.name[len(prefix) + 1 :]), state)
            for state in self.inner_optimizer.variables
            if state.name.startswith(prefix)
        )
        super().build(variables)

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence | None = None) -> None:
        self.inner_optimizer.apply(grads, trainable_variables)

    def stateless_apply(
        self, optimizer_variables: Sequence, grads: Sequence, trainable_variables: Sequence
    ) -> tuple[list, list]:
        # Inside the loss scale's `cond`, XLA might copy the whole states.
        count = len(self.variables) - len(self.inner_optimizer.variables)
        weights, inner = self.inner_optimizer.stateless_apply(
            optimizer_variables[count:], grads, trainable_variables
        )
        return weights, [*optimizer_variables[:count], *inner]

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.inner_optimizer.scale_loss(loss)

    @property
    def iterations(self) -> Tensor:
        return self.inner_optimizer.iterations
