"""Keypoint datasets and crop geometry. (0, 0) is the center of the first pixel."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.data import folders
from hornwork.data.entries import Entry, Lazy
from hornwork.data.formats.record import LabeledImage
from hornwork.data.reading import DecodeCache, LazyDataset
from hornwork.flags.fields import Size, sides
from hornwork.tasks.keypoints.instances import Instance, decode

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]")


@dataclasses.dataclass(frozen=True)
class PoseSet(LazyDataset):
    labeled: Sequence[Instance]
    others: Sequence[Instance]  # Crowds, and boxes with no keypoint.
    cache: DecodeCache[LabeledImage]

    @classmethod
    def load(cls, instances: Sequence[Instance], skip_bad_files: bool, white_level: int) -> Self:
        if not (labeled := [x for x in instances if x.is_labeled]):
            raise UserError("No annotation has a labeled keypoint, with a visibility of 1 or 2.")
        photos = {x.photo for x in labeled}
        others = [x for x in instances if not x.is_labeled and x.photo in photos]
        return cls(
            labeled,
            others,
            DecodeCache(lambda x: decode(x, white_level), len(photos), skip_bad_files),
        )

    def __len__(self) -> int:
        return len(self.labeled)

    @functools.cached_property
    def items(self) -> list[LabeledImage]:
        return list(dict.fromkeys(x.photo for x in self.labeled))

    @property
    def keys(self) -> list[str]:
        """The images' keys. Data is split by image, since crops from one image can overlap."""
        return [photo.key for photo in self.items]

    @property
    def entries(self) -> list[Entry]:
        return [folders.entry(Path(), str(photo.image), "") for photo in self.items]

    def subset(self, is_kept: np.ndarray) -> Self:
        photos = set(itertools.compress(self.items, is_kept))
        labeled, others = (
            [x for x in group if x.photo in photos] for group in (self.labeled, self.others)
        )
        return type(self)(labeled, others, self.cache)

    @property
    def _photo_by_row(self) -> Sequence[LabeledImage]:
        return Lazy(len(self), lambda row: self.labeled[row].photo)

    def at(self, row: int) -> tuple[np.ndarray, Instance]:
        """Return (image, instance) for `row`, or for the next readable row if `row` is skipped."""
        row, pixels = self.cache.at(self._photo_by_row, row)
        return pixels, self.labeled[row]

    def arrays(
        self, rows: Sequence[int] | np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Return the images, boxes and keypoints of `rows`."""
        _, boxes, keypoints, *_ = zip(*(self.labeled[row] for row in rows), strict=True)
        return self.cache.many(self._photo_by_row, rows), np.stack(boxes), np.stack(keypoints)


def mirror_order(names: Sequence[str]) -> list[int]:
    """Return the index of each keypoint's mirror partner, or its own index if it has no side.

    A keypoint's side is a `left`, `right`, `l` or `r` in its name.
    """

    def normalize(name: str, swaps: dict[str, str]) -> str:
        words = _WORD.findall(name)
        if len(words) == 1:  # As in "leftankle".
            words = re.split("(?i)(^left|^right)", words[0])
        return " ".join(swaps.get(x.lower(), x.lower()) for x in words)

    normalized, order = [normalize(name, {}) for name in names], []
    for index, name in enumerate(names):
        partner = normalize(name, _OTHER_SIDE)
        if partner != normalized[index] and normalized.count(partner) != 1:
            raise UserError(
                f"The keypoint {name!r} has no partner on the other side to flip with. Name "
                "exactly one, or turn off --flip and --flip_average."
            )
        order.append(index if partner == normalized[index] else normalized.index(partner))
    return order


def crop_maps(boxes: Any, size: Size, padding: float) -> Any:
    """Return the affine maps (batch, 2, 3) from crop coordinates to image coordinates."""
    boxes, lengths = tf.cast(boxes, tf.float32), np.array(sides(size)[::-1])
    scale = tf.reduce_max(boxes[:, 2:] * (padding / lengths), axis=1, keepdims=True)
    origin = boxes[:, :2] + boxes[:, 2:] / 2 - scale * ((lengths - 1) / 2)
    return tf.concat([scale[:, None] * tf.eye(2), origin[..., None]], axis=2)


def into_crops(keypoints: np.ndarray, maps: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """Map keypoints (batch, joints, 3) into their crops, swapping sides where a map mirrors."""
    linear, offset = maps[..., :2], maps[:, None, :, 2]
    points = (keypoints[..., :2] - offset) @ np.linalg.inv(linear).transpose(0, 2, 1)
    moved = np.concatenate([points, keypoints[..., 2:]], axis=-1)
    return np.where(np.linalg.det(linear)[:, None, None] < 0, moved[:, order], moved)
