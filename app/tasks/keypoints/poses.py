"""Boxes with keypoints, and the geometry of their crops. (0, 0) is the first pixel's centre."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.data.entries import Lazy
from hornwork.data.reading import DecodeCache, LazyDataset
from hornwork.flags.fields import Size, sides
from hornwork.tasks.keypoints.coco import Instance, Photo

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]")


@dataclasses.dataclass(frozen=True)
class PoseSet(LazyDataset):
    labelled: Sequence[Instance]
    others: Sequence[Instance]  # Crowds, and boxes with no keypoint.
    cache: DecodeCache[Photo]

    @classmethod
    def load(cls, instances: Sequence[Instance], skip_bad_files: bool, white_level: int) -> Self:
        if not (labelled := [x for x in instances if x.is_labelled]):
            raise UserError("No annotation has a labelled keypoint.")
        photos = {x.photo for x in labelled}
        others = [x for x in instances if not x.is_labelled and x.photo in photos]
        return cls(
            labelled,
            others,
            DecodeCache(lambda x: x.decode(white_level), len(photos), skip_bad_files),
        )

    def __len__(self) -> int:
        return len(self.labelled)

    @functools.cached_property
    def items(self) -> list[Photo]:
        return list(dict.fromkeys(x.photo for x in self.labelled))

    @property
    def keys(self) -> list[str]:
        """People of one image overlap, so a split goes by the images."""
        return [photo.key for photo in self.items]

    def subset(self, is_kept: np.ndarray) -> Self:
        return self.of(set(itertools.compress(self.items, is_kept)))

    def of(self, photos: Collection[Photo]) -> Self:
        labelled, others = (
            [x for x in part if x.photo in photos] for part in (self.labelled, self.others)
        )
        return type(self)(labelled, others, self.cache)

    @property
    def _photo_by_row(self) -> Sequence[Photo]:
        return Lazy(len(self), lambda row: self.labelled[row].photo)

    def at(self, row: int) -> tuple[np.ndarray, Instance]:
        """Its image and itself, or those of its stand-in."""
        row, pixels = self.cache.at(self._photo_by_row, row)
        return pixels, self.labelled[row]

    def arrays(
        self, rows: Sequence[int] | np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Their images, boxes and keypoints."""
        _, boxes, keypoints, *_ = zip(*(self.labelled[row] for row in rows), strict=True)
        return self.cache.many(self._photo_by_row, rows), np.stack(boxes), np.stack(keypoints)


def mirror_order(names: Sequence[str]) -> list[int]:
    """Each keypoint's partner, by a `left`, `right`, `l` or `r` in its name; or else itself."""

    def spelled(name: str, swaps: dict[str, str]) -> str:
        words = _WORD.findall(name)
        if len(words) == 1:  # As in "leftankle".
            words = re.split("(?i)(^left|^right)", words[0])
        return " ".join(swaps.get(x.lower(), x.lower()) for x in words)

    own, order = [spelled(name, {}) for name in names], []
    for index, name in enumerate(names):
        partner = spelled(name, _OTHER_SIDE)
        if partner != own[index] and own.count(partner) != 1:
            raise UserError(f"The keypoint {name!r} has no partner on the other side to flip with.")
        order.append(index if partner == own[index] else own.index(partner))
    return order


def crop_maps(boxes: Any, size: Size, padding: float) -> Any:
    """Affine maps (batch, 2, 3) from a crop's pixels to the image's."""
    boxes, lengths = tf.cast(boxes, tf.float32), np.array(sides(size)[::-1])
    scale = tf.reduce_max(boxes[:, 2:] * (padding / lengths), axis=1, keepdims=True)
    origin = boxes[:, :2] + boxes[:, 2:] / 2 - scale * ((lengths - 1) / 2)
    return tf.concat([scale[:, None] * tf.eye(2), origin[..., None]], axis=2)


def into_crops(keypoints: np.ndarray, maps: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """Keypoints (batch, joints, 3) in their crops. Where a map mirrors, the sides swap."""
    linear, offset = maps[..., :2], maps[:, None, :, 2]
    points = (keypoints[..., :2] - offset) @ np.linalg.inv(linear).transpose(0, 2, 1)
    moved = np.concatenate([points, keypoints[..., 2:]], axis=-1)
    return np.where(np.linalg.det(linear)[:, None, None] < 0, moved[:, order], moved)
