"""Starting from the weights of another run, for fine-tuning."""

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.ops.split_variables import stored_shape
from hornwork.training import state


def by_path(model: keras.Model, head: str, values: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return `values` by weight path, leaving out layers whose names start with `head`."""
    pairs = zip(model.weights, values, strict=True)
    return {x.path: value for x, value in pairs if not (head and f"/{head}" in f"/{x.path}")}


def load_matching_weights(model: keras.Model, values: dict[str, np.ndarray], source: str) -> None:
    """Copy `values` into the weights with matching paths. Other weights keep their values."""
    shared = [weight for weight in model.weights if weight.path in values]
    for weight in shared:
        if values[weight.path].shape != stored_shape(weight):
            raise UserError(
                f"{weight.path} is {values[weight.path].shape} in {source}, and would be "
                f"{stored_shape(weight)} here. Use that run's architecture flags, as "
                f"--flagfile={source}/run.flags does."
            )
    if not shared:
        raise UserError(f"The network of {source} has no weight in common with this one.")
    state.write(shared, [values[weight.path] for weight in shared])

    def layers(paths: set[str]) -> str:
        return ", ".join(sorted({path.partition("/")[0] for path in paths})) or "none"

    model_paths = {weight.path for weight in model.weights}
    logger.info(
        f"Starting from {len(shared)} weights of {source}. "
        f"New layers: {layers(model_paths - set(values))}. Not used: "
        f"{layers(set(values) - model_paths)}."
    )
