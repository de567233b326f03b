"""A classifier whose outputs are cosines."""

from typing import Any

import keras

from hornwork.layers.parts import centers
from hornwork.ops import checks
from hornwork.ops.kernels.cosines import class_cosines
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class CosineClassifier(keras.Layer):
    """Computes cosines (..., classes) between embeddings (..., width) and learned class centers.

    Train it with a margin loss from `hornwork.losses`. It computes in float32 under any policy:
    near 1, a half-precision cosine cannot tell angles apart. For very many classes, use
    `MarginSoftmaxHead`, which has the same weight.

    >>> tuple(CosineClassifier(10)(keras.ops.ones((4, 16))).shape)
    (4, 10)

    Args:
        num_classes: the number of classes.
        sub_centers: the number K of centers per class. A class is scored by its nearest center
            (Deng et al., 2020). Class c owns rows c·K to c·K + K − 1 of `centers`.
    """

    def __init__(self, num_classes: int, sub_centers: int = 1, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.num_classes = checks.integer("num_classes", num_classes)
        self.sub_centers = checks.integer("sub_centers", sub_centers)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        width = checks.integer("embeddings.shape[-1]", input_shape[-1])
        shape = self.num_classes * self.sub_centers, width
        self.centers = self.add_weight(shape, centers.normal(), autocast=False, name="centers")
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})

    def call(self, embeddings: Tensor) -> Tensor:
        return class_cosines(embeddings, self.centers, self.sub_centers)

    def compute_output_spec(self, embeddings: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(embeddings.shape), "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        options = {"num_classes": self.num_classes, "sub_centers": self.sub_centers}
        return {**super().get_config(), **options}
