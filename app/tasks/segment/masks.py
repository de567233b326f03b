"""Images with their masks."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from hornwork.core.errors import BadFile, UserError
from hornwork.data.formats import mask_values, rules
from hornwork.data.formats.mask_values import IGNORED
from hornwork.data.formats.record import Classes, LabeledImage
from hornwork.data.images import decoding
from hornwork.data.images.annotated import AnnotatedSet
from hornwork.data.reading import DecodeCache


class MaskSummary(NamedTuple):
    shape: tuple[int, ...]
    ids: np.ndarray  # The class ids that occur.
    areas: np.ndarray  # The pixel count of each id.


MaskSet: TypeAlias = AnnotatedSet[MaskSummary]


def load(
    records: Sequence[LabeledImage],
    classes: Classes | None,
    ignore_class: int,
    skip_bad_files: bool,
    white_level: int,
) -> MaskSet:
    """Scan the masks for their class ids, and leave the images to be read lazily.

    Without `classes`, any id is accepted.
    """
    known = classes or Classes(class_names=list(map(str, range(IGNORED))))

    def read_mask(record: LabeledImage) -> np.ndarray:
        if record.shapes is None:
            return mask_values.read(
                record.annotation, lambda x: _ids(x, record.mask_values, known, ignore_class)
            )
        mask = rules.paint(record, known["class_names"])
        return np.where(mask == ignore_class, np.uint8(IGNORED), mask)

    def read(record: LabeledImage) -> tuple[np.ndarray, np.ndarray]:
        pixels, mask = decoding.decode(record.image, white_level), read_mask(record)
        if pixels.shape[:2] != mask.shape:
            sizes = [f"{x.shape[1]}×{x.shape[0]}" for x in (mask, pixels)]
            raise BadFile(
                f"The mask {record.annotation} is {sizes[0]}, but {record.image} is "
                f"{sizes[1]} upright."
            )
        return pixels, mask

    def summarize(record: LabeledImage) -> MaskSummary:
        mask = read_mask(record)
        return MaskSummary(mask.shape, *np.unique(mask, return_counts=True))

    cache, empty = DecodeCache(read, len(records), skip_bad_files), np.zeros(0, int)
    summaries = cache.scan(records, "Reading masks", summarize)
    return AnnotatedSet(records, [x or MaskSummary((), empty, empty) for x in summaries], cache)


def _ids(
    mask: Image.Image, values: Sequence[int], classes: Classes, ignore_class: int
) -> np.ndarray:
    if values:
        ids = [values.index(x) if x in values else ignore_class for x in range(256)]
        mask = Image.fromarray(np.array(ids, np.int32)[np.asarray(mask)])
    if classes.get("is_binary"):
        return mask_values.binary_ids(mask)
    count, colors = len(classes["class_names"]), classes.get("colors")
    return mask_values.to_ids(mask, count, ignore_class, colors)


def pixels_by_id(examples: MaskSet) -> np.ndarray:
    _, ids, areas = zip(*examples.summaries, strict=True)
    return np.bincount(np.concatenate(ids), np.concatenate(areas), 256).astype(int)[:IGNORED]


def check_labeled(examples: MaskSet) -> MaskSet:
    if not pixels_by_id(examples).any():
        first = examples.items[0].annotation
        raise UserError(
            f"Every pixel is ignored in {first} and the other masks of its split. Check "
            "--ignore_class."
        )
    return examples
