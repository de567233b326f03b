"""A pair loss against the embeddings of earlier batches."""

from typing import Any, Self

import keras
from keras import ops

from hornwork.losses.pairs import Examples, PairLoss
from hornwork.ops import checks
from hornwork.ops.kernels import tiles
from hornwork.ops.masks import with_keras_mask
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class CrossBatchMemory(keras.Layer):
    """Pairs each embedding with those of the latest batches (Wang et al., 2020).

    `memory(embeddings, labels)` returns each anchor's float32 loss (batch,), with a Keras mask that
    hides the anchors which `loss` leaves out of its mean. Compile a model that ends in this layer
    with `hornwork.losses.Precomputed`, or pass the layer to `MarginClassifier` as `pair_loss`.

    In training, the global batch enters the memory first, and the gradient reaches only the
    anchors. Outside training, the layer computes `loss` within the batch and leaves the memory
    unchanged. It is a layer because a Keras loss has no weights and no `training` argument.

    >>> from hornwork.losses import Triplet
    >>> memory = CrossBatchMemory(Triplet(), size=4)
    >>> _ = memory(keras.ops.eye(2, 3), keras.ops.array([0, 1]), training=True)
    >>> later = memory(keras.ops.array([[0.0, 0.0, 1.0]]), keras.ops.array([0]), training=True)
    >>> round(float(later[0]), 4)  # Its positive and its negative are both remembered.
    0.2

    Args:
        loss: a `Triplet`, `SupCon` or `MultiSimilarity` of `hornwork.losses`.
        size: how many embeddings the memory holds, including the batch. A batch larger than `size`
            is still used in full.
        warmup_steps: the number of initial training steps that fill the memory without using it,
            because early embeddings go stale too quickly. The paper waits for 1,000 steps.

    Call arguments:
        embeddings: (batch, width), of any norm.
        labels: (batch,), integers that are equal for one identity.
        sample_weight: (batch,), multiplies an anchor's loss. 0 excludes the example from all pairs.
    """

    def __init__(self, loss: PairLoss, size: int, warmup_steps: int = 0, **kwargs: Any) -> None:
        # Autocasting would round labels that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        if not isinstance(loss, PairLoss):
            checks.refuse("loss", "a Triplet, SupCon or MultiSimilarity", loss)
        self.loss, self.size = loss, checks.integer("size", size)
        self.warmup_steps = checks.integer("warmup_steps", warmup_steps, minimum=0)
        self.supports_masking = True

    def build(self, embeddings_shape: Shape) -> None:
        checks.shape("embeddings", embeddings_shape, (None, None))
        width = checks.integer("embeddings.shape[-1]", embeddings_shape[-1])
        # "int" is int64 on TensorFlow, which keeps int32 on the host, out of XLA's reach.
        self.embeddings, self.labels, self.is_filled, self.steps = (
            self.add_weight(shape, "zeros", dtype, trainable=False, autocast=False, name=name)
            for name, shape, dtype in [
                ("embeddings", (self.size, width), "float32"),
                ("labels", (self.size,), "int"),
                ("is_filled", (self.size,), "float32"),
                ("steps", (), "int"),
            ]
        )

    def call(
        self,
        embeddings: Tensor,
        labels: Tensor,
        sample_weight: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        checks.shape("embeddings", embeddings.shape, (None, self.embeddings.shape[1]))
        anchors = Examples.of(ops.cast(labels, self.labels.dtype), embeddings, sample_weight)
        others = anchors.of_all_replicas()
        if training:
            others = self._remember(others)
        return with_keras_mask(*self.loss.anchor_losses(anchors, others))

    def _remember(self, batch: Examples) -> Examples:
        """Put the batch first in the memory, and return the examples that it is paired with."""
        is_warm = ops.convert_to_tensor(self.steps) >= self.warmup_steps
        fixed = ops.stop_gradient(batch.units)
        # A step that overflows is skipped, so its embeddings must stay out of the memory.
        is_kept = ops.all(ops.isfinite(fixed), axis=1) & ops.not_equal(batch.weights, 0)
        newest = tiles.masked(fixed, is_kept[:, None]), batch.labels, ops.cast(is_kept, "float32")
        variables = self.embeddings, self.labels, self.is_filled
        units, labels, is_filled = (ops.copy(ops.convert_to_tensor(x)) for x in variables)
        for variable, new in zip(variables, newest, strict=True):
            newest_first = [ops.flip(new, axis=0), ops.convert_to_tensor(variable)]
            variable.assign(ops.concatenate(newest_first)[: self.size])
        self.steps.assign_add(1)

        is_recent = ops.arange(self.size, dtype="int32") < self.size - ops.shape(fixed)[0]
        return Examples(
            ops.concatenate([ops.where(is_warm, fixed, batch.units), units]),
            ops.concatenate([batch.labels, labels]),
            ops.concatenate([batch.weights, tiles.masked(is_filled, is_warm & is_recent)]),
        )

    def compute_output_spec(self, embeddings: Tensor, *others: Any, **options: Any) -> Any:
        return keras.KerasTensor(embeddings.shape[:1], "float32")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "loss": keras.saving.serialize_keras_object(self.loss),
            "size": self.size,
            "warmup_steps": self.warmup_steps,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"loss": keras.saving.deserialize_keras_object(config["loss"])})
