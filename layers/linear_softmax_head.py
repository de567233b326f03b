"""An output layer fused with its cross-entropy, so that the full logits are never stored."""

from typing import Any, Self

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.cross_entropy import linear_cross_entropy
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.labels import class_ids, nan_unless, without_last_axis
from hornwork.ops.masks import with_keras_mask
from hornwork.ops.sublayers import sublayers
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class LinearSoftmaxHead(keras.Layer):
    """`Dense` and softmax cross-entropy, with no tokens × classes array (Hsu et al., 2024).

    `head(features, labels)` returns each token's loss (...), and `head(features)` returns the
    logits (..., classes). Both are float32. A token is padding if a Keras mask hides it or its
    label is `ignore_class`. Padding has a loss of 0 and is masked in the output, so
    `hornwork.losses.Precomputed` leaves it out of the mean. Any other invalid label gives NaN.

    On a CPU, padding costs nothing, and the head is fastest when all other tokens have the same
    weight, as in a mean. Per-token weights that differ, even if only by zeros, need a second pass.

    >>> head = LinearSoftmaxHead(50_000, ignore_class=-1)
    >>> losses = head(keras.ops.zeros((1, 2, 16)), keras.ops.array([[7, -1]]))
    >>> [round(float(x), 2) for x in losses[0]]  # log 50,000, and padding.
    [10.82, 0.0]

    Args:
        num_classes: the size of the vocabulary.
        use_bias: add a bias to the logits.
        tied_to: an `Embedding`, whose table is used in place of `kernel` (Press and Wolf, 2017); or
            a keras-nlp backbone, whose `token_embedding` is used. The weights stay tied after
            `quantize`, and after `clone_model` if the features come from the tied layer.
        ignore_class: the label of padding.
        label_smoothing: the fraction of the target that is spread over all classes.
    """

    # Keras copies a model layer by layer, so a copied head comes with a second embedding. A closure
    # hides that copy from Keras' tracking until the head is called.
    _copied_tie: Any = None
    _ties_by_name = True

    def __init__(
        self,
        num_classes: int,
        use_bias: bool = True,
        tied_to: keras.Layer | None = None,
        ignore_class: int | None = None,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round labels that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        self.num_classes = checks.integer("num_classes", num_classes)
        self.use_bias = checks.boolean("use_bias", use_bias)
        self.ignore_class = checks.ignored_class(ignore_class)
        self.label_smoothing = checks.number(
            "label_smoothing", label_smoothing, at_least=0, below=1
        )
        self.tied_to = tied_to
        if tied_to is not None and getattr(self._embedding, "input_dim", None) != num_classes:
            checks.refuse("tied_to", f"an Embedding of {num_classes} rows", tied_to)
        self.supports_masking = True

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        features = arguments[0] if arguments else options.get("features")
        if self._copied_tie:
            self.built = False  # Keras marks it as built, whatever `build_from_config` did.
            if isinstance(features, keras.KerasTensor):
                self._tie(keras.Model(keras.utils.get_source_inputs(features), features))
        return super().__call__(*arguments, **options)

    def _tie(self, network: keras.Model | None = None) -> None:
        """Tie a copied head to the same-named embedding in `network`, or else to its own copy."""
        copy, self._copied_tie = self._copied_tie(), None
        layers = [] if network is None else sublayers(network)
        namesakes = (x for x in layers if type(x) is type(copy) and x.name == copy.name)
        self.tied_to = next(namesakes, copy)

    @property
    def _embedding(self) -> Any:
        return getattr(self.tied_to, "token_embedding", self.tied_to)

    def build(self, features_shape: Shape) -> None:
        if self._copied_tie:
            self._tie()
        width = checks.integer("features.shape[-1]", features_shape[-1])
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})
        if self.tied_to is None:
            # The kernels cast it themselves, where they can do so one tile at a time.
            self.kernel = self.add_weight((width, self.num_classes), autocast=False, name="kernel")
        else:
            checks.shape(
                "features", features_shape, (*features_shape[:-1], self._embedding.output_dim)
            )
            if not self._embedding.built:
                self._embedding.build(features_shape[:-1])
        if self.use_bias:
            self.bias = self.add_weight((self.num_classes,), "zeros", autocast=False, name="bias")

    def call(
        self, features: Tensor, labels: Tensor | None = None, features_mask: Tensor | None = None
    ) -> Tensor:
        leading, linear = ops.shape(features)[:-1], self._linear()
        rows = ops.cast(ops.reshape(features, (-1, features.shape[-1])), self.compute_dtype)
        if labels is None:
            return ops.reshape(linear.logits(rows), (*leading, self.num_classes))
        labels = without_last_axis(labels, len(leading))
        ids, is_valid = class_ids(labels, features.shape[:-1], self.num_classes)
        is_counted: Tensor = tiles.all_of(
            ops.ones_like(is_valid),
            None if features_mask is None else ops.cast(features_mask, "bool"),
            None if self.ignore_class is None else ops.cast(labels, "int32") != self.ignore_class,
        )
        ids, is_row_counted = (ops.reshape(x, (-1,)) for x in (ids, is_counted))
        losses = linear_cross_entropy(rows, linear, ids, is_row_counted, self.label_smoothing)
        losses = nan_unless(is_valid | ~is_counted, ops.reshape(losses, leading))
        has_padding = features_mask is not None or self.ignore_class is not None
        return with_keras_mask(losses, is_counted) if has_padding else losses

    def _linear(self) -> Linear:
        is_tied = self.tied_to is not None
        kernel = ops.convert_to_tensor(self._table() if is_tied else self.kernel)
        bias = ops.convert_to_tensor(self.bias) if self.use_bias else None
        return Linear(kernel, bias, is_tied)

    def _table(self) -> Tensor:
        if getattr(self._embedding, "quantization_mode", None):  # Calling it dequantizes.
            return self._embedding(ops.arange(self.num_classes, dtype="int32"))
        return self._embedding.embeddings

    def compute_output_spec(
        self, features: Tensor, labels: Tensor | None = None, features_mask: Tensor | None = None
    ) -> keras.KerasTensor:
        classes = (self.num_classes,) if labels is None else ()
        return keras.KerasTensor((*features.shape[:-1], *classes), "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("num_classes", "use_bias", "ignore_class", "label_smoothing")
        tied_to = self._copied_tie() if self._copied_tie else self.tied_to
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            "tied_to": keras.saving.serialize_keras_object(tied_to),
            "ties_by_name": self._ties_by_name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        stored, by_name = config.pop("tied_to"), config.pop("ties_by_name", False)
        tied_to = keras.saving.deserialize_keras_object(stored)
        is_shared = stored is not None and "shared_object_id" in stored  # As a file records a tie.
        is_copy = by_name and stored is not None and not is_shared
        head = cls(**config, tied_to=None if is_copy else tied_to)
        head._ties_by_name = by_name or is_shared
        if is_copy:
            head._copied_tie = lambda: tied_to
        return head

    def build_from_config(self, config: dict[str, Any]) -> None:
        if not self._copied_tie:  # Once built, a layer can take no other embedding.
            super().build_from_config(config)
