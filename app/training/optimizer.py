"""Clipping, accumulation and weight averaging that do not depend on the number of devices."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.models.objectives.optimizer_wrapper import OptimizerWrapper, nested_optimizers
from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.state import update_if
from hornwork.ops.types import Tensor

_BIAS_OR_NORM = re.compile(r"(^|_)(bias|gamma|beta)$")
_OWN_OPTIONS = {
    "global_clipnorm": "clip_norm",
    "gradient_accumulation_steps": "accumulate",
    "use_ema": "average",
}


@keras.saving.register_keras_serializable(package="hornwork")
class ExactOptimizer(OptimizerWrapper):
    """Wraps a Keras optimizer, and exempts biases and norms from weight decay, even once reloaded.

    Keras' own options clip and accumulate each replica's gradient under `MirroredStrategy`, run the
    schedule by batches rather than updates, and break a second `fit` with an average on JAX.

    Args:
        inner_optimizer: a Keras optimizer that has not been used.
        clip_norm: the largest global norm of an update's gradient.
        accumulate: how many batches' gradients are averaged for each update.
        average: keep `averages`, a moving average of the trainable weights, with this momentum.
            After t updates the momentum is at most t / (t + 9), so early weights fade quickly.
    """

    def __init__(
        self,
        inner_optimizer: keras.optimizers.Optimizer,
        clip_norm: float | None = None,
        accumulate: int = 1,
        average: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate=0.0, name=name)
        if not isinstance(inner_optimizer, keras.optimizers.Optimizer) or inner_optimizer.built:
            checks.refuse("inner_optimizer", "an unused Keras optimizer", inner_optimizer)
        if hasattr(inner_optimizer, "inner_optimizer") or inner_optimizer.loss_scale_factor:
            checks.refuse("inner_optimizer", "without loss scaling", inner_optimizer)
        for theirs, ours in _OWN_OPTIONS.items():
            if getattr(inner_optimizer, theirs):
                raise ValueError(
                    f"Give `{ours}` to ExactOptimizer, not `{theirs}` to the inner one."
                )
        self.inner_optimizer = inner_optimizer
        self.accumulate = checks.integer("accumulate", accumulate)
        self.clip_norm, self.average = clip_norm, average
        if clip_norm is not None:
            self.clip_norm = checks.number("clip_norm", clip_norm, above=0)
        if average is not None:
            self.average = checks.number("average", average, at_least=0, below=1)
        self.records_norms = False
        self._rate_scales: dict[int, float] = {}

    def scale_rate(self, variables: Sequence[keras.Variable], scale: float) -> None:
        """Multiply the learning rate of `variables` by `scale`. Saving does not keep this."""
        if scale != 1:
            self._rate_scales.update(dict.fromkeys(map(id, variables), scale))

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        no_decay = [x for x in variables if x.ndim < 2 or _BIAS_OR_NORM.search(x.name)]
        self.inner_optimizer.exclude_from_weight_decay(no_decay)
        self.inner_optimizer.build(variables)

        def like_weights(name: str, is_used: bool) -> deque:
            return deque(self.add_variable_from_reference(x, name) for x in variables if is_used)

        # Keras would track the items of a list as optimizer variables.
        self.model_variables = deque(variables)
        self.squared_norms = self.add_variable((len(variables),), name="squared_norms")
        self._sums = like_weights("sum", self.accumulate > 1)
        self.averages = like_weights("average", self.average is not None)
        super().build(variables)

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence | None = None) -> None:
        if trainable_variables is not None:
            self.build(list(trainable_variables))
            if list(map(id, trainable_variables)) != list(map(id, self.model_variables)):
                raise ValueError("The trainable weights have changed. Make a new optimizer.")
        variables = list(self.model_variables)
        # JAX gives zeros for an unused weight, and so decays it. Other backends give None.
        grads = [
            ops.zeros(x.shape, x.dtype) if grad is None else grad
            for grad, x in zip(grads, variables, strict=True)
        ]
        copies = 1
        if self.clip_norm or self.accumulate > 1 or self.records_norms:
            grads, copies = native.whole_gradients(grads)
        if self.accumulate == 1:
            self._update(grads, copies)
        else:
            is_due = ops.equal((self.iterations + 1) % self.accumulate, 0)
            means = [x + grad / self.accumulate for x, grad in zip(self._sums, grads, strict=True)]
            changed = [*variables, *self.inner_optimizer.variables, *self.averages]
            update_if(is_due, lambda: self._update(means, copies), [*changed, self.squared_norms])
            for total, mean in zip(self._sums, means, strict=True):
                total.assign(ops.where(is_due, 0.0, mean))
        self.iterations.assign_add(1)

    def _update(self, grads: list[Tensor], copies: int) -> None:
        if self.clip_norm or self.records_norms:
            squares = ops.stack([ops.sum(ops.square(ops.cast(x, "float32"))) for x in grads])
            self.squared_norms.assign(squares)
        if self.clip_norm:
            factor = self.clip_norm / ops.maximum(ops.sqrt(ops.sum(squares)), self.clip_norm)
            grads = [grad * ops.cast(factor, grad.dtype) for grad in grads]
        updates = ops.cast(self.inner_optimizer.iterations, "float32")
        grads = grads if copies == 1 else [grad / copies for grad in grads]
        scaled = [(x, ops.copy(x)) for x in self.model_variables if id(x) in self._rate_scales]
        self.inner_optimizer.apply(grads, list(self.model_variables))
        for weight, before in scaled:  # Keras has one learning rate, so rescale the step instead.
            weight.assign(before + self._rate_scales[id(weight)] * (weight - before))
        if self.average is not None:
            step_size = 1 - ops.minimum(self.average, updates / (updates + 9))
            for average, weight in zip(self.averages, self.model_variables, strict=True):
                average.assign(average + ops.cast(step_size, weight.dtype) * (weight - average))

    def use_averages(self) -> None:
        """Overwrite the weights with their moving averages. Call this after training."""
        if self.averages and int(self.inner_optimizer.iterations.numpy()):
            for average, weight in zip(self.averages, self.model_variables, strict=True):
                weight.assign(ops.copy(average))

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("clip_norm", "accumulate", "average")}
        return {**super().get_config(), **options}


def exact_optimizers(optimizer: Any) -> list[ExactOptimizer]:
    """Return the `ExactOptimizer`s in `optimizer`, which may wrap one or hold a GAN's two."""
    return [x for x in nested_optimizers(optimizer) if isinstance(x, ExactOptimizer)]
