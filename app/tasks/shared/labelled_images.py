"""What `classify` and `identify` share: their data, and running a model over it."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from hornwork.data import splits
from hornwork.data.entries import Entry
from hornwork.data.images import layouts
from hornwork.data.images.image_set import ImageSet
from hornwork.data.images.shard_formats import Columns
from hornwork.flags.fields import LATER, flag
from hornwork.tasks.shared import backbone
from hornwork.tasks.shared.fine_tuning import FineTuning
from hornwork.tasks.shared.folder_task import ClassTask, with_label_tables
from hornwork.tasks.shared.image_task import ImageTask
from hornwork.training import inference

_MOST_FEATURE_VALUES = 2**27


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledImages(FineTuning, ImageTask, ClassTask):
    pooling: str = flag(
        "average",
        "How the last feature map becomes a vector. flatten keeps where each feature lies. "
        "transfer suits a pretrained network: it adds the stage before, or takes a class token.",
        choices=("average", "flatten", "transfer"),
    )
    resize: str = flag(
        "stretch",
        "How an image comes to --image_size. crop keeps its middle, and pad fits it on black.",
        choices=("stretch", "crop", "pad"),
    )
    image_column: str = flag(
        "", "The field of a shard's records that holds the image, if unusual.", also_for=LATER
    )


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
