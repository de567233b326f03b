"""What the tasks on folders of labelled images share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.data import folders, images
from hornwork.data.image_set import ImageSet
from hornwork.tasks.base import Call, Endpoint
from hornwork.tasks.class_folders import ClassFolderTask
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.training.inference import infer


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageFolderTask(ImageTask, ClassFolderTask):
    """An abstract task on class folders of images."""

    def load(self, entries: Sequence[folders.Entry]) -> ImageSet:
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def last_features(self, skip_alpha: float = 0.0) -> tuple[Any, Any]:
        """The network's symbolic input and its last feature map."""
        pixels, pyramid = self.features(skip_alpha=skip_alpha)
        return pixels, pyramid[max(pyramid)]

    def outputs(
        self, model: keras.Model, examples: ImageSet, method: Callable | None = None
    ) -> np.ndarray:
        return infer(
            model,
            lambda rows: (examples.pixels(rows).astype("float32"),),
            len(examples),
            self.batch_size,
            method,
        )

    def endpoint(self, answer: Callable[[Call, Any], Any]) -> Endpoint:
        """`answer` gets the request's images resized, as float32."""

        def serve(call: Call, pixels: Any) -> Any:
            return answer(call, tf.cast(images.resize(pixels, self.image_size), tf.float32))

        return Endpoint([IMAGES], serve, probes(self.image_size))
