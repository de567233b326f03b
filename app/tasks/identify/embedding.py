"""Images to unit-length embeddings."""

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
    """The rows of `entries` that were not skipped, and their embeddings."""
    examples = labelled_images.load(task, entries)
    embeddings, is_good = embed(task, model, examples), examples.is_good()
    return examples.items[is_good], embeddings[is_good]


def list_identities(task: LabelledImages, path: str | Path) -> list[Entry]:
    """The images of all parts of a folder of identities, or of shards."""
    layout = labelled_images.layout(task)
    return [x for part in layout.find(str(path)) if part for x in layout.files_in(part)]
