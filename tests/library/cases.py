"""One row for each public layer and loss. test_every_piece.py runs them all through its checks."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np

from hornwork import layers, losses
from tests.support import integers, normal, randomize, symbolic


@dataclasses.dataclass
class Case:
    """
    options: a value other than the default for each argument.
    inputs: (batch, length) to the call's arrays by name; for a loss, `y_true` and `y_pred`.
    bad: a refused value for each argument.
    function: a loss's public pure function.
    is_random: training draws random numbers, and XLA draws other ones.
    """

    cls: type
    options: dict
    inputs: Callable
    bad: dict = dataclasses.field(default_factory=dict)
    function: Callable | None = None
    variant: str = ""
    is_random: bool = False

    @property
    def name(self):
        return self.cls.__name__ + self.variant

    @property
    def is_loss(self):
        return issubclass(self.cls, keras.Loss)

    def create(self):
        piece = self.cls(**self.options)
        if self.is_loss:
            return piece
        piece(**symbolic(self.inputs(2, 5)))
        return randomize(piece)

    def model(self, piece):
        """A model around the piece, in which whatever varies with batch and length is free."""
        small, large = self.model_inputs(2, 5), self.model_inputs(3, 7)
        inputs = {
            name: keras.Input(
                [a if a == b else None for a, b in zip(x.shape, large[name].shape, strict=True)][
                    1:
                ],
                dtype=x.dtype.name,
                name=name,
            )
            for name, x in small.items()
        }
        if not self.is_loss:
            return keras.Model(inputs, piece(**inputs))
        width = small["y_pred"].shape[-1]
        identity = keras.layers.Dense(width, use_bias=False, kernel_initializer="identity")
        model = keras.Model(inputs, identity(inputs["y_pred"]))
        model.compile(loss=piece)
        return model

    def model_inputs(self, batch, length):
        return {name: x for name, x in self.inputs(batch, length).items() if name != "y_true"}


def cosines(batch, length):
    return {"y_true": integers(5, batch), "y_pred": np.tanh(normal(batch, 5))}


MARGINS = {"scale": 8.0, "easy_margin": True, "label_smoothing": 0.1}
BOTH_MARGINS = {"angular_margin": 0.3, "cosine_margin": 0.1, **MARGINS}
BAD_MARGINS = {"scale": 0, "easy_margin": "no", "label_smoothing": 1.5}
BAD_BOTH_MARGINS = {"angular_margin": 28.6, "cosine_margin": -0.1, **BAD_MARGINS}

CASES = [
    Case(
        layers.CosineClassifier,
        {"num_classes": 7, "sub_centers": 2},
        lambda batch, length: {"embeddings": normal(batch, length, 4)},
        bad={"num_classes": 0, "sub_centers": 1.5},
    ),
    Case(
        layers.MarginSoftmaxHead,
        {"num_classes": 11, "sub_centers": 2, "sample_rate": 0.7, "seed": 3, **BOTH_MARGINS},
        lambda batch, length: {"embeddings": normal(batch, 4), "labels": integers(11, batch)},
        bad={"num_classes": "ten", "sub_centers": 0, "sample_rate": 0, **BAD_BOTH_MARGINS},
        is_random=True,
    ),
    Case(
        layers.MarginSoftmaxHead,
        {"num_classes": 11, "scale": 8.0},
        lambda batch, length: {"embeddings": normal(batch, 4), "labels": integers(11, batch)},
        variant="-all_classes",
    ),
    Case(
        layers.NonLocal,
        {
            "mode": "gaussian",
            "reduction": 1,
            "sub_sample": True,
            "use_scale": False,
            "norm": "batch",
        },
        lambda batch, length: {"x": normal(batch, length, 4, 3)},
        bad={"mode": "Gaussian", "reduction": 0, "sub_sample": 2, "use_scale": None, "norm": "BN"},
    ),
    Case(
        layers.NonLocal,
        {"norm": "layer"},
        lambda batch, length: {"x": normal(batch, length, 6)},
        variant="-embedded_gaussian",
    ),
    Case(
        layers.NonLocal,
        {"mode": "dot_product", "sub_sample": True},
        lambda batch, length: {"x": normal(batch, length, 2, 3, 4)},
        variant="-dot_product",
    ),
    Case(
        layers.NonLocal,
        {"mode": "concatenation"},
        lambda batch, length: {"x": normal(batch, length, 4)},
        variant="-concatenation",
    ),
    Case(losses.MarginSoftmax, BOTH_MARGINS, cosines, BAD_BOTH_MARGINS, losses.margin_softmax),
    Case(losses.ArcFace, {"margin": 0.3, **MARGINS}, cosines, {"margin": 28.6, **BAD_MARGINS}),
    Case(
        losses.CosFace,
        {"margin": 0.2, "scale": 8.0, "label_smoothing": 0.1},
        cosines,
        bad={"margin": float("nan"), "scale": -1, "label_smoothing": 1},
    ),
]
