"""A backbone trained through the tiled margin head."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from hornwork.layers import CrossBatchMemory, MarginSoftmaxHead
from hornwork.losses.base import batch_mean
from hornwork.models.objectives import embedder
from hornwork.models.objectives.objective import Objective
from hornwork.models.objectives.sparse_head import CUSTOM_LOOP_ERROR, SparseMarginHead
from hornwork.models.objectives.sparse_optimizer import SparseOptimizer
from hornwork.ops import checks, split_variables
from hornwork.ops.backends import native
from hornwork.ops.kernels.cosines import unit_length
from hornwork.ops.masks import keras_mask
from hornwork.ops.sampling import ClassSample
from hornwork.ops.types import Tensor

_SCORES = ("top1", "recall_at_1", "mean_ap", "roc_auc", "tar_at_far")  # With IdentityValidation's.
_PARTS = ("backbone", "pair_loss")
_HEAD_OPTIONS = (
    "num_classes",
    "angular_margin",
    "cosine_margin",
    "scale",
    "easy_margin",
    "sub_centers",
    "sample_rate",
    "label_smoothing",
    "seed",
    "adaptive_margin",
)


class _SampledLabels(NamedTuple):
    """A sparse step's class ids, and the sample of classes that was drawn for them."""

    ids: Tensor
    sample: ClassSample


@keras.saving.register_keras_serializable(package="hornwork")
class MarginClassifier(Objective):
    """Learns embeddings with `fit(x, labels)`; `predict(x)` gives them at unit length, in float32.

    Compile it with an optimizer alone. It logs `loss` and `top1`, the accuracy of the cosines
    without the margin. While training with `sample_rate` < 1, both are over the sampled classes.
    Both need labels from the training classes, so validate on unseen identities with
    `hornwork.metrics.IdentityValidation`. `export` writes the backbone alone, without the centers.

    >>> model = MarginClassifier(keras.layers.Dense(8), num_classes=3)
    >>> model.compile(optimizer="adam")
    >>> sorted(model.fit(keras.ops.eye(3), keras.ops.arange(3), verbose=0).history)
    ['loss', 'top1']

    Args:
        backbone: a layer or model that gives (batch, width).
        num_classes: the number of classes.
        sparse_updates: with a `sample_rate` below 1, a step reads and writes only the sampled
            centers and their optimizer state, so its time does not grow with the classes. The
            optimizer must be SGD, Adam or AdamW, with no weight averaging or gradient accumulation.
        pair_loss: a loss of (labels, unit embeddings) to add, such as `hornwork.losses.Triplet`;
            or a `hornwork.layers.CrossBatchMemory`.
        **kwargs: the options of `hornwork.layers.MarginSoftmaxHead`, and those of `keras.Model`.
    """

    def __init__(
        self,
        backbone: keras.Layer,
        num_classes: int,
        sparse_updates: bool = False,
        pair_loss: keras.Loss | CrossBatchMemory | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in _HEAD_OPTIONS if name in kwargs}
        super().__init__(**kwargs)
        if not isinstance(backbone, keras.Layer):
            checks.refuse("backbone", "a Keras layer or model", backbone)
        if not isinstance(pair_loss, keras.Loss | CrossBatchMemory | None):
            checks.refuse("pair_loss", "a Keras loss or a CrossBatchMemory", pair_loss)
        self.backbone, self.pair_loss = backbone, pair_loss
        self.sparse_updates = checks.boolean("sparse_updates", sparse_updates)
        head = SparseMarginHead if sparse_updates else MarginSoftmaxHead
        self.head = head(num_classes, **options, dtype=self.dtype_policy, name="head")
        self.head.pads_centers = True
        self.top1 = keras.metrics.Mean(name="top1")
        self._input_dtypes: tuple[str, ...] = ()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not self._input_dtypes:  # Keras gives `build` the shapes alone.
            self._input_dtypes = embedder.dtypes_of(arguments[:1] or options["inputs"])
        return super().__call__(*arguments, **options)

    def build(self, input_shape: Any) -> None:
        inputs = embedder.symbolic_inputs(self.backbone, input_shape, self._input_dtypes)
        embeddings = self.backbone(inputs)
        if not self.head.built:
            self.head.build(embeddings.shape)
        if isinstance(self.pair_loss, CrossBatchMemory) and not self.pair_loss.built:
            self.pair_loss.build(embeddings.shape)

    def add_classes(self, count: int) -> Self:
        """Return a model with `count` more classes, which take the ids after the present ones.

        The new model shares this model's backbone, and starts from a copy of its centers. The added
        centers are random. Compile the new model with a new optimizer, and train it on the old
        classes too, or it will forget them.

        >>> model = MarginClassifier(keras.layers.Dense(8), num_classes=3)
        >>> model.build((None, 4))
        >>> model.add_classes(2).head.num_classes
        5
        """
        if not self.built:
            raise ValueError("Train or build the model before `add_classes`.")
        config = self._config_without_parts()
        config["num_classes"] += checks.integer("count", count)
        larger = type(self)(**config, **{name: getattr(self, name) for name in _PARTS})
        larger.build_from_config(self.get_build_config())
        centers, old = np.array(larger.head.centers), np.asarray(self.head.centers)
        centers[: len(old)] = old
        larger.head.centers.assign(centers)
        if self.head.adaptive_margin:
            larger.head.adaptation.set_weights(self.head.adaptation.get_weights())
        return larger

    def get_build_config(self) -> dict[str, Any] | None:
        config = super().get_build_config()
        return config and {**config, "input_dtypes": list(self._input_dtypes)}

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        shapes = dict(config or {})
        self._input_dtypes = tuple(shapes.pop("input_dtypes", ()))
        super().build_from_config(shapes)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        embeddings = self.backbone(inputs, training=training)
        if training and self.head.adaptive_margin:  # AdaFace needs the embeddings' norms.
            return ops.cast(embeddings, "float32")
        return unit_length(embeddings)

    def _monitor_mode(self, name: str) -> str:
        return "max" if name.startswith(_SCORES) else "auto"

    def evaluate(self, *arguments: Any, **options: Any) -> Any:
        results = super().evaluate(*arguments, **options)
        if math.isnan(results["loss"] if isinstance(results, dict) else results[0]):
            warnings.warn(
                f"The loss is NaN: a label is outside 0 to {self.head.num_classes - 1}, or "
                "training has diverged. For unseen identities, use the callback "
                "hornwork.metrics.IdentityValidation in place of `validation_data`.",
                stacklevel=2,
            )
        return results

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Export the backbone without the centers. Each axis that it lets vary is dynamic."""
        if not self.built:
            raise ValueError("Train or build the model before `export`.")
        if input_signature is None:
            shapes = self.get_build_config()["input_shape"]  # type: ignore[index]
            inputs = embedder.symbolic_inputs(self.backbone, shapes, self._input_dtypes)
            input_signature = [embedder.dynamic_signature(self.backbone, inputs)]
        network = embedder.Embedder(self.backbone, name=self.name)
        network.export(filepath, format, verbose, input_signature, **kwargs)

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        super().compile(optimizer, loss, **kwargs)
        split_variables.store_without_padding(self.optimizer)

    def set_weights(self, weights: Sequence[Any]) -> None:
        if len(weights) == len(self.weights):  # Keras refuses any other number.
            weights = list(map(split_variables.with_padding, self.weights, weights))
        super().set_weights(weights)

    def _wrapped(self, optimizer: keras.optimizers.Optimizer, scales_loss: bool) -> Any:
        if not self.sparse_updates:
            return super()._wrapped(optimizer, scales_loss)
        if not isinstance(optimizer, SparseOptimizer):
            optimizer = SparseOptimizer(super()._wrapped(optimizer, scales_loss))
        optimizer.attach(self.head)
        return optimizer

    def train_step(self, *arguments: Any) -> Any:
        if not self.sparse_updates:
            return super().train_step(*arguments)
        return native.run_step(self, self._swap_in, super().train_step, self._swap_out, arguments)

    def _swap_in(self, data: Any) -> tuple:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not self.optimizer.built:  # TensorFlow's `fit` leaves this to the step's trace.
            shapes = keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), x)
            with native.eager_scope():  # A graph could not hold starting values of over 2 GB.
                self(shapes)
                self.optimizer.build(self.trainable_variables)
        sample = self.head.sample(_required(y))
        self.head.swap_in(sample, self.optimizer.states)
        return x, _SampledLabels(y, sample), sample_weight

    def _swap_out(self, data: tuple) -> None:
        self.head.swap_out(data[1].sample, self.optimizer.states)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if isinstance(y, _SampledLabels):
            y, sample = y
            losses, hits = self.head.sample_losses(y_pred, sample)
        elif training and self.sparse_updates:
            raise ValueError(CUSTOM_LOOP_ERROR)
        else:
            losses, hits = self.head(y_pred, _required(y), training=training, return_hits=True)
        counts = None if sample_weight is None else ops.not_equal(sample_weight, 0)
        self.top1.update_state(hits, counts)
        total = batch_mean(losses, sample_weight) + self._regularization()
        if self.pair_loss is None:
            return total
        if isinstance(self.pair_loss, CrossBatchMemory):
            losses = self.pair_loss(y_pred, y, sample_weight=sample_weight, training=training)
            return total + batch_mean(losses, mask=keras_mask(losses))
        return total + self.pair_loss(y, unit_length(y_pred), sample_weight)

    def _config_without_parts(self) -> dict[str, Any]:
        head = self.head.get_config()
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            **{name: head[name] for name in _HEAD_OPTIONS},
            "sparse_updates": self.sparse_updates,
        }

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        return {**super().get_config(), **self._config_without_parts(), **parts}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = {name: keras.saving.deserialize_keras_object(config.get(name)) for name in _PARTS}
        return cls(**config | parts)


def _required(labels: Tensor | None) -> Tensor:
    if labels is None:
        raise ValueError("MarginClassifier needs labels: call `fit(x, labels)`.")
    return labels
