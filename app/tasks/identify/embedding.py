"""Computing the unit-length embeddings of images."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from hornwork.data.entries import Entry
from hornwork.data.images.image_set import ImageSet
from hornwork.tasks.identify import benchmarks
from hornwork.tasks.options.images import LabeledImages
from hornwork.tasks.shared import labeled_images
from hornwork.tasks.shared.labeled_images import local_pixels
from hornwork.training import inference


def embed(task: LabeledImages, model: keras.Model, examples: ImageSet) -> np.ndarray:
    def run(rows: np.ndarray) -> np.ndarray:
        return inference.call(model, local_pixels(examples, rows))

    return inference.collect(run, len(examples), task.batch_size, phase="Embedding")


def embed_readable(
    task: LabeledImages, model: keras.Model, entries: Sequence[Entry]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the readable `entries`, and their embeddings."""
    examples = labeled_images.load(task, entries)
    embeddings, is_readable = embed(task, model, examples), examples.is_readable()
    return examples.items[is_readable], embeddings[is_readable]


def list_identities(task: LabeledImages, path: str | Path) -> list[Entry]:
    """List the images of all splits in a folder of identities, or in shards."""
    dataset_format = benchmarks.dataset_format(task)
    return [
        x
        for split in dataset_format.find(str(path))
        if split
        for x in dataset_format.files_in(split)
    ]
