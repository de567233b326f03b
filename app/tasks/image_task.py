"""What the tasks that look at images share."""

import dataclasses
from typing import Self

import numpy as np
import tensorflow as tf

from hornwork.data.augment import Augmentation
from hornwork.tasks.backbone import Backbone
from hornwork.tasks.base import absolute
from hornwork.tasks.class_folders import FolderTask

IMAGES = tf.TensorSpec((None, None, None, 3), tf.uint8, name="images")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageTask(Backbone, Augmentation, FolderTask):
    """An abstract task with a backbone."""

    @property
    def square(self) -> tuple[int, int]:
        return self.image_size, self.image_size

    def resolved(self) -> Self:
        backbone = absolute(self.backbone) if self.is_file else self.backbone
        return dataclasses.replace(super().resolved(), backbone=backbone)


def probes(size: int) -> list[tuple]:
    """Requests of two sizes, to check an export with."""
    rng = np.random.default_rng(0)
    return [(rng.integers(0, 256, x, np.uint8),) for x in [(1, 5, 7, 3), (3, size, size + 9, 3)]]
