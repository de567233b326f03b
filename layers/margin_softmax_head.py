"""Class centers fused with a margin loss, so that the full logits are never stored."""

import dataclasses
from typing import Any

import keras
from keras import ops

from hornwork.layers.parts.adaptive_margin import AdaptiveMargin
from hornwork.layers.parts.centers import add_rows_by_class, normal
from hornwork.ops import checks, sharding
from hornwork.ops.kernels import cosines
from hornwork.ops.kernels.comparison import Comparison, compare
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.margins import Margins, check_angle
from hornwork.ops.sampling import ClassSample, sample_classes
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class MarginSoftmaxHead(keras.Layer):
    """`CosineClassifier` and `hornwork.losses.margin_softmax` with no batch × classes array.

    It takes embeddings (batch, width) and class ids (batch,), and returns float32 losses (batch,).
    An id out of range gives NaN. With `return_hits=True` it also returns top-1 hits: 1 where the
    true class has the strictly highest cosine before the margin, and 0 elsewhere.

    On JAX with several devices, each device stores and scores only its own shard of the classes.

    >>> head = MarginSoftmaxHead(100_000)
    >>> tuple(head(keras.ops.ones((4, 16)), keras.ops.arange(4)).shape)
    (4,)

    Args:
        num_classes: the number of classes.
        angular_margin: added to the true class's angle, in radians.
        cosine_margin: subtracted from the true class's cosine.
        scale: multiplies the cosines.
        easy_margin: apply the angular margin only where the cosine is positive.
        sub_centers: the number of centers per class. A class is scored by its nearest center.
        sample_rate: in training, the fraction of classes sampled for each step's softmax (Partial
            FC, An et al., 2022). The classes in the batch are always kept, even beyond that
            fraction.
        label_smoothing: the fraction of the target that is spread over the softmax's classes.
        seed: the random seed for sampling classes.
        adaptive_margin: AdaFace's m (Kim, Jain and Liu, 2022), in place of the other two margins.
            The true class's cosine becomes cos(θ − m·q) − m·(q + 1). In training, q from −1 to 1
            is a third of the z-score of the embedding's norm, computed from moving averages over
            the global batches. Otherwise q is 0, so that validation losses are comparable across
            epochs.
    """

    # Padding lets the devices split any number of classes. The optimizer's state is padded too, so
    # only a model that saves that state unpadded may turn this on.
    pads_centers = False

    def __init__(
        self,
        num_classes: int,
        angular_margin: float = 0.5,
        cosine_margin: float = 0.0,
        scale: float = 64.0,
        easy_margin: bool = False,
        sub_centers: int = 1,
        sample_rate: float = 1.0,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        adaptive_margin: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round labels that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        self.num_classes = checks.integer("num_classes", num_classes)
        self.sub_centers = checks.integer("sub_centers", sub_centers)
        self.sample_rate = checks.number("sample_rate", sample_rate, above=0, at_most=1)
        self.seed = seed
        self._margins = Margins(angular_margin, cosine_margin, scale, easy_margin, label_smoothing)
        self._budget = max(round(self.sample_rate * self.num_classes), 1)
        self._seeds = keras.random.SeedGenerator(seed) if self.sample_rate < 1 else None
        self.adaptive_margin = check_angle("adaptive_margin", adaptive_margin)
        if self.adaptive_margin:
            if angular_margin or cosine_margin:
                expected = "0 unless `angular_margin=0` and `cosine_margin=0`"
                checks.refuse("adaptive_margin", expected, adaptive_margin)
            self.adaptation = AdaptiveMargin(self.adaptive_margin, name="adaptation")

    def build(self, embeddings_shape: Shape) -> None:
        checks.shape("embeddings", embeddings_shape, (None, None))
        self._add_centers(checks.integer("embeddings.shape[-1]", embeddings_shape[-1]))

    def _add_centers(self, width: int) -> None:
        shape = self.num_classes * self.sub_centers, width
        self.centers = add_rows_by_class(self, "centers", shape, self._padded_rows(), normal())

    def _padded_rows(self) -> int | None:
        padding = -self.num_classes % sharding.device_count()
        if padding and not self.pads_centers:
            return None
        return (self.num_classes + padding) * self.sub_centers

    def _classes_per_device(self) -> int:
        return -(-self.centers.shape[0] // (self.sub_centers * sharding.device_count()))

    def call(
        self, embeddings: Tensor, labels: Tensor, training: bool = False, return_hits: bool = False
    ) -> Tensor:
        width = self.centers.shape[1]
        checks.shape("embeddings", embeddings.shape, (None, width))
        labels, is_valid = class_ids(labels, embeddings.shape[:1], self.num_classes)
        centers, used = self._centers_by_device()
        if training and self._seeds is not None:
            classes, used, labels = self._sample(labels)
            rows = ops.ravel(cosines.class_rows(classes, self.sub_centers))
            centers = sharding.take_own_rows(centers, rows)
        loss, hits = self._losses_and_hits(embeddings, centers, labels, used, training)
        loss = nan_unless(is_valid, loss)
        return (loss, ops.cast(is_valid & hits, "float32")) if return_hits else loss

    def _centers_by_device(self) -> tuple[Tensor, Tensor | None]:
        """Return the centers in equal shards and, if padded, each shard's number of classes."""
        centers = ops.cast(ops.convert_to_tensor(self.centers), "float32")
        devices, each = sharding.device_count(), self._classes_per_device()
        if devices * each == self.num_classes:
            return centers, None
        if missing := devices * each * self.sub_centers - centers.shape[0]:
            centers = ops.pad(centers, [(0, missing), (0, 0)])
        firsts = ops.arange(devices, dtype="int32") * each
        return centers, ops.clip(self.num_classes - firsts, 0, each)

    def _sample(self, ids: Tensor) -> ClassSample:
        each = self._classes_per_device()
        return sample_classes(ids, self.num_classes, self._budget, self._seeds, each)

    def _losses_and_hits(
        self,
        embeddings: Tensor,
        centers: Tensor,
        labels: Tensor,
        used: Tensor | None,
        training: bool,
    ) -> tuple[Tensor, Tensor]:
        """Return the losses and top-1 hits over each device's first `used` classes."""
        comparison = Comparison(
            cosines.unit_length(embeddings),
            centers,
            labels,
            self._margins.scale,
            self.sub_centers,
            needs_total=self._margins.label_smoothing > 0,
            used_classes=used,
        )
        label_cosine, negatives = compare(comparison, self.compute_dtype)
        target = label_cosine
        if self.adaptive_margin:
            target = self.adaptation(label_cosine, embeddings, training=training)
        classes = self.num_classes if used is None else ops.sum(used)
        return self._margins.loss(target, negatives, classes), label_cosine > negatives.best

    def compute_output_spec(
        self, embeddings: Tensor, labels: Tensor, training: bool = False, return_hits: bool = False
    ) -> Any:
        loss, hits = (keras.KerasTensor(embeddings.shape[:1], "float32") for _ in range(2))
        return (loss, hits) if return_hits else loss

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **dataclasses.asdict(self._margins),
            "num_classes": self.num_classes,
            "sub_centers": self.sub_centers,
            "sample_rate": self.sample_rate,
            "seed": self.seed,
            "adaptive_margin": self.adaptive_margin,
        }
