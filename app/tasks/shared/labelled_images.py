"""What `classify` and `identify` share: their data, and running a model over it."""

from collections.abc import Sequence, Sized
from typing import Any

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.core.paths import BUILT_IN
from hornwork.data import splits
from hornwork.data.entries import Entry
from hornwork.data.images import layouts
from hornwork.data.images.image_set import ImageSet
from hornwork.data.images.shard_formats import Columns
from hornwork.networks import backbone
from hornwork.tasks.options.images import LabelledImages
from hornwork.tasks.shared.class_folders import with_label_tables
from hornwork.training import inference

_MOST_FEATURE_VALUES = 2**27


def layout(task: LabelledImages) -> splits.DatasetFormat:
    in_folders = layouts.labelled(Columns(task.image_column, task.label_column))
    return with_label_tables(task, in_folders, layouts.IMAGES)


def load(task: LabelledImages, entries: Sequence[Entry]) -> ImageSet:
    examples = ImageSet(
        entries,
        task.image_size,
        task.skip_bad_files,
        task.resize,
        has_shortcut=True,
        white_level=task.white_level,
    )
    return examples.checked(task.check_files)


def for_devices(examples: ImageSet, rows: np.ndarray) -> np.ndarray:
    """A batch for `inference.call`, which is blank where another process computes.

    Processes that skip bad files read all, so that they agree on which those are.
    """
    if examples.cache.skips or len(own := inference.own_rows(len(rows))) == len(rows):
        return examples.floats(rows)
    pixels = np.zeros((len(rows), *examples.size, 3), np.float32)
    if len(own):
        pixels[own] = examples.pixels(rows[own])
    return pixels


def features_and_labels(
    task: LabelledImages, network: keras.Model, examples: ImageSet
) -> tuple[np.ndarray, np.ndarray]:
    """The pooled features of the images, or of as many of each class as fit in memory."""
    trunk = keras.Model(network.input, network.get_layer(backbone.POOL).output)
    most = max(_MOST_FEATURE_VALUES // trunk.output.shape[-1] // len(examples.class_names), 2)
    by_class = np.argsort(examples.labels, kind="stable")
    in_order = examples.labels[by_class]
    rows = by_class[np.arange(len(examples)) - np.searchsorted(in_order, in_order) < most]

    def run(some: np.ndarray) -> np.ndarray:
        return inference.call(trunk, for_devices(examples, rows[some]))

    found = inference.collect(run, len(rows), task.batch_size, phase="Computing features")
    is_good = examples.is_good(rows)
    return found[is_good], examples.labels[rows[is_good]]


_SMALL_SET = 2000


def advise_fine_tuning(task: Any, examples: Sized) -> None:
    """Speak up where a training starts from scratch, and had better not."""
    if task.backbone not in backbone.BUILT_IN or task.init_from:
        return
    if task.freeze_stages or task.freeze_norms or not task.backbone_rate:
        logger.warning(f"--backbone={task.backbone} is untrained, yet a part of it is frozen.")
    elif len(examples) <= _SMALL_SET and not task.data.startswith(BUILT_IN):
        logger.info(
            "These are few images to learn from scratch. --preset=finetune starts from ImageNet."
        )
