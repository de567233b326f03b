"""A task of your own: a line through points. docs/own-code.md shows how to run it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork import training
from hornwork.tasks import Endpoint, Service, Task, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Line(Task):
    """Its data is a text file with an x and a y on each line. Every fifth line validates."""

    use_bias: bool = flag(True, "Let the line miss the origin.")

    def read_training(self, seed: int) -> tuple[np.ndarray, np.ndarray, dict]:
        points = np.loadtxt(self.data, "float32")
        return np.delete(points, np.s_[4::5], axis=0), points[4::5], {}

    def read_validation(self, data: str, metadata: dict) -> np.ndarray:
        return np.loadtxt(data, "float32") if data else self.read_training(0)[1]

    def build_model(self, metadata: dict) -> keras.Model:
        line = keras.layers.Dense(1, use_bias=self.use_bias, dtype="float32", name="line")
        return keras.Sequential([keras.Input((1,)), line], name="model")

    def objective(self, metadata: dict) -> dict[str, Any]:
        return {"loss": "mse"}

    def training_batch(self, examples: Any, indices: Any, rng: Any, metadata: dict) -> tuple:
        return examples[indices, :1], examples[indices, 1:]

    def score(self, model: keras.Model, examples: Any, metadata: dict) -> dict[str, float]:
        errors = training.predict(model, examples[:, :1]) - examples[:, 1:]
        return {"loss": float(np.mean(errors**2))}

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: dict, files: Any
    ) -> Iterator[dict[str, Any]]:
        outputs = training.predict(model, np.array(inputs, "float32")[:, None])
        return ({"x": x, "y": float(y)} for x, (y,) in zip(inputs, outputs, strict=True))

    def service(self, model: keras.Model, metadata: dict) -> Service:
        return Service(example="0.5", text="an x")

    def serving(self, model: keras.Model, metadata: dict) -> dict[str, Endpoint]:
        signature = [tf.TensorSpec((None, 1), tf.float32, "x")]
        probes = [(np.ones((rows, 1), "float32"),) for rows in (1, 3)]
        return {"serve": Endpoint(signature, lambda call, x: call(model, x), probes)}
