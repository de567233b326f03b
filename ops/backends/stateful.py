"""What TensorFlow and torch share, since their steps assign to variables as they go."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from hornwork.ops.types import Tensor


def run_step(
    model: keras.Model, before: Callable, step: Callable, after: Callable, arguments: tuple
) -> Any:
    data = before(*arguments)
    logs = step(data)
    after(data)
    return logs


def normal_rows(seed: int, rows: Tensor, width: int, deviation: float) -> Tensor:
    draws = np.random.default_rng(seed).standard_normal((rows.shape[0], width), np.float32)
    draws *= deviation
    return keras.ops.convert_to_tensor(draws)
