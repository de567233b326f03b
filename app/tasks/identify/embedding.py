"""Computing the unit-length embeddings of images."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from hornwork.data.entries import Entry
from hornwork.data.images.image_set import ImageSet
from hornwork.tasks.options.images import LabelledImages
from hornwork.tasks.shared import labelled_images
from hornwork.tasks.shared.labelled_images import for_devices
from hornwork.training import inference


def embed(task: LabelledImages, model: keras.Model, examples: ImageSet) -> np.ndarray:
    def run(rows: np.ndarray) -> np.ndarray:
        return inference.call(model, for_devices(examples, rows))

    return inference.collect(run, len(examples), task.batch_size, phase="Embedding")


def embed_readable(
    task: LabelledImages, model: keras.Model, entries: Sequence[Entry]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the readable `entries`, and their embeddings."""
    examples = labelled_images.load(task, entries)
    embeddings, is_good = embed(task, model, examples), examples.is_good()
    return examples.items[is_good], embeddings[is_good]


def list_identities(task: LabelledImages, path: str | Path) -> list[Entry]:
    """List the images of all splits in a folder of identities, or in shards."""
    dataset_format = labelled_images.layout(task)
    return [
        x
        for split in dataset_format.find(str(path))
        if split
        for x in dataset_format.files_in(split)
    ]
