"""What TensorFlow and torch share, since their steps assign to variables as they go."""

from collections.abc import Callable
from typing import Any

import keras


def run_step(
    model: keras.Model, before: Callable, step: Callable, after: Callable, arguments: tuple
) -> Any:
    data = before(*arguments)
    logs = step(data)
    after(data)
    return logs
