"""What `classify` and `identify` share: their data, and running a model over it."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.data import splits
from hornwork.data.entries import Entry
from hornwork.data.images import layouts
from hornwork.data.images.image_set import ImageSet
from hornwork.data.images.shard_formats import Columns
from hornwork.networks import backbone
from hornwork.tasks.options.images import LabeledImages
from hornwork.tasks.shared.class_folders import with_label_tables
from hornwork.training import inference

_MAX_FEATURE_VALUES = 2**27


def dataset_format(task: LabeledImages) -> splits.DatasetFormat:
    in_folders = layouts.labelled(Columns(task.image_column, task.label_column))
    return with_label_tables(task, in_folders, layouts.IMAGES)


def load(task: LabeledImages, entries: Sequence[Entry]) -> ImageSet:
    examples = ImageSet(
        entries,
        task.image_size,
        task.skip_bad_files,
        task.resize,
        fast_jpeg=True,
        white_level=task.white_level,
    )
    return examples.checked(task.check_files)


def local_pixels(examples: ImageSet, rows: np.ndarray) -> np.ndarray:
    """Return a batch for `inference.call`, with zeros in the rows of other processes.

    With --skip_bad_files every process reads all rows, so that they agree on which files are bad.
    """
    if examples.cache.skips or len(local := inference.own_rows(len(rows))) == len(rows):
        return examples.floats(rows)
    pixels = np.zeros((len(rows), *examples.size, 3), np.float32)
    if len(local):
        pixels[local] = examples.pixels(rows[local])
    return pixels


def features_and_labels(
    task: LabeledImages, network: keras.Model, examples: ImageSet
) -> tuple[np.ndarray, np.ndarray]:
    """Return pooled features and labels, for as many images of each class as fit in memory."""
    trunk = keras.Model(network.input, network.get_layer(backbone.POOL).output)
    per_class = max(_MAX_FEATURE_VALUES // trunk.output.shape[-1] // len(examples.class_names), 2)
    by_class = np.argsort(examples.labels, kind="stable")
    sorted_ids = examples.labels[by_class]
    rows = by_class[np.arange(len(examples)) - np.searchsorted(sorted_ids, sorted_ids) < per_class]

    def run(indices: np.ndarray) -> np.ndarray:
        return inference.call(trunk, local_pixels(examples, rows[indices]))

    features = inference.collect(run, len(rows), task.batch_size, phase="Computing features")
    is_readable = examples.is_readable(rows)
    return features[is_readable], examples.labels[rows[is_readable]]


def warn_if_frozen(task: Any) -> None:
    is_untrained = task.backbone in backbone.BUILT_IN and not task.init_from
    if is_untrained and (task.freeze_stages or task.freeze_norms or not task.backbone_rate):
        logger.warning(f"--backbone={task.backbone} is untrained, yet a part of it is frozen.")
