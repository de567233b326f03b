"""The first phase of fine-tuning: train only the decoder, on cached features of some crops."""

import math
import re
from typing import Any

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.tasks.base import Task
from hornwork.tasks.segment.masks import MaskSet
from hornwork.training import inference, loop, state
from hornwork.training.batching.batches import Batches
from hornwork.training.recipe import Recipe

_MAX_BYTES = 2**30
_MIN_CROPS = 256  # A small dataset gives several crops per image.
_DECODER_INPUTS = re.compile(r"details|decoder_top|decoder(\d+)_side")  # As in decoder.py.
_LEARNING_RATE = 0.01


def fit(
    task: Task, model: keras.Model, examples: MaskSet, metadata: Any, seed: int, epochs: int
) -> None:
    trunk, decoder = halves(model)
    features, masks = crop_features(task, trunk, examples, metadata, seed)
    logger.info(f"Training the decoder alone, on the features of {len(masks):,} crops.")
    train_decoder(task, decoder, features, masks, metadata, seed, epochs)
    logger.info("Training the whole network.")


def halves(model: keras.Model) -> tuple[keras.Model, keras.Model]:
    """Split the model into a trunk (pixels to feature maps) and a decoder (maps to logits)."""
    names = {x.name for x in model.layers}
    maps = tuple(
        x.input
        for x in model.layers
        if (match := _DECODER_INPUTS.fullmatch(x.name)) and f"details{match[1]}" not in names
    )
    return keras.Model(model.input, maps), keras.Model(maps, model.output)


def train_decoder(
    task: Task,
    decoder: keras.Model,
    features: list[np.ndarray],
    masks: np.ndarray,
    metadata: Any,
    seed: int,
    epochs: int,
) -> None:
    def batch(rows: np.ndarray, _: np.random.Generator) -> tuple:
        return tuple(x[rows] for x in features), masks[rows]

    # Train a copy, since a backend may bind a model's layers to the step that it has compiled.
    copy = keras.models.clone_model(decoder)
    state.write(copy.weights, state.read(decoder.weights))
    recipe = Recipe(epochs=epochs, learning_rate=_LEARNING_RATE)
    batches = Batches(batch, len(masks), task.batch_size, seed)
    loop.compile_model(copy, recipe, batches, **task.objective(metadata))
    start = loop.starting_point(copy, recipe, batches, None, resume=False)
    loop.train(copy, recipe, batches, dict, None, start)
    state.write(decoder.weights, state.read(copy.weights))


def crop_features(
    task: Task, trunk: keras.Model, examples: MaskSet, metadata: Any, seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    rng, size = np.random.default_rng([seed, 2]), task.batch_size
    steps = math.ceil(max(len(examples), _MIN_CROPS) / size)
    batches: list[list[np.ndarray]] = []
    for rows in np.resize(rng.permutation(len(examples)), (steps, size)):
        crops, masks = task.training_batch(examples, rows, rng, metadata)
        batches.append([*keras.tree.flatten(inference.call(trunk, crops.astype("float32"))), masks])
        if len(batches) * sum(x.nbytes for x in batches[0]) > _MAX_BYTES:
            break
    *features, masks = map(np.concatenate, zip(*batches, strict=True))
    return features, masks
