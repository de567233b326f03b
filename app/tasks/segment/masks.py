"""Images with their masks, and the classes that the masks hold."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from hornwork.core.console import logger
from hornwork.core.errors import BadFile, UserError
from hornwork.data.images import decoding
from hornwork.data.images.annotated import AnnotatedSet, Pair
from hornwork.data.reading import DecodeCache
from hornwork.tasks.segment import class_ids
from hornwork.tasks.segment.class_ids import IGNORED
from hornwork.tasks.segment.class_names import Classes


class MaskSummary(NamedTuple):
    shape: tuple[int, ...]
    ids: np.ndarray  # The class ids that occur.
    areas: np.ndarray  # The pixel count of each id.


MaskSet: TypeAlias = AnnotatedSet[MaskSummary]


def load(
    pairs: Sequence[Pair],
    classes: Classes | None,
    ignore_class: int,
    skip_bad_files: bool,
    white_level: int,
) -> MaskSet:
    """Scan the masks for their class ids, and leave the images to be read lazily.

    Without `classes`, any id is accepted.
    """
    to_ids: Callable[[Image.Image], np.ndarray] = functools.partial(
        class_ids.to_ids,
        classes=len(classes["class_names"]) if classes else IGNORED,
        ignore_class=ignore_class,
        colors=classes.get("colors") if classes else None,
    )
    if classes and classes.get("is_binary"):
        to_ids = class_ids.binary_ids

    def read_mask(pair: Pair) -> np.ndarray:
        if pair.shapes is None:
            return decoding.read_ids(pair.annotation, to_ids)
        mask = _rasterize(pair, classes["class_names"] if classes else [])
        return np.where(mask == ignore_class, np.uint8(IGNORED), mask)

    def read(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        pixels, mask = decoding.decode(pair.image, white_level), read_mask(pair)
        if pixels.shape[:2] != mask.shape:
            sizes = [f"{x.shape[1]}×{x.shape[0]}" for x in (mask, pixels)]
            raise BadFile(
                f"The mask {pair.annotation} is {sizes[0]}, but {pair.image} is {sizes[1]} upright."
            )
        return pixels, mask

    def summarize(pair: Pair) -> MaskSummary:
        mask = read_mask(pair)
        return MaskSummary(mask.shape, *np.unique(mask, return_counts=True))

    cache, empty = DecodeCache(read, len(pairs), skip_bad_files), np.zeros(0, int)
    summaries = cache.scan(pairs, "Reading masks", summarize)
    return AnnotatedSet(pairs, [x or MaskSummary((), empty, empty) for x in summaries], cache)


def _rasterize(pair: Pair, names: Sequence[str]) -> np.ndarray:
    size = decoding.upright_size(pair.image)
    if pair.shapes.size not in (None, size):
        stated = "×".join(map(str, pair.shapes.size))
        raise BadFile(
            f"{pair.image} is {size[0]}×{size[1]} upright, but {pair.annotation} says {stated}."
        )
    try:
        return pair.shapes.draw(size, names)
    except (ValueError, TypeError, OSError) as error:
        raise BadFile(f"Cannot draw {pair.annotation} for {pair.image.name}: {error}.") from None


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


def stated_classes(
    listed: Classes | None, pairs: Sequence[Pair], count: int, ignore_class: int
) -> Classes | None:
    """Return the classes that are known before the masks are scanned, or None.

    Black and white masks have two classes. Otherwise they are `listed`, or else `count` numbered
    ones.
    """
    names = listed["class_names"] if listed else []
    is_by_value = pairs[0].shapes is None and not (listed and "colors" in listed)
    may_be_binary = len(names) in (0, 2) and count in (0, 2, 255)
    if is_by_value and _are_binary(pairs, may_be_binary):
        logger.info("The masks are black and white: black is class 0, and white class 1.")
        return Classes(class_names=names or ["background", "foreground"], is_binary=True)
    if listed is None:
        return Classes(class_names=list(map(str, range(count)))) if count else None
    if 0 <= ignore_class < len(names):
        logger.info(f"Ignoring class {ignore_class}, {names[ignore_class]}.")
    if ignore_class == len(names) - 1:
        names.pop()
    if count not in (0, len(names)):
        raise UserError(f"--num_classes={count}, but {len(names)} classes are named.")
    return listed


def _are_binary(pairs: Sequence[Pair], may_be_binary: bool) -> bool:
    """Return whether all masks are black and white. Refuse JPEG masks if they are not."""
    has_white, lossy = False, None
    for pair in pairs:
        try:
            is_lossy, is_binary, is_white = decoding.read_ids(pair.annotation, _traits)
        except BadFile:  # `load` reports the file.
            continue
        has_white = may_be_binary and is_binary and (has_white or is_white)
        lossy = pair if is_lossy else lossy
        if not (may_be_binary and is_binary):
            break
    if lossy and not has_white:
        raise UserError(
            f"The mask {lossy.annotation} is a JPEG, whose compression changes ids and colors. "
            "Only two-class, black and white masks may be JPEG. Export the masks as PNG."
        )
    return bool(has_white)


def _traits(mask: Image.Image) -> np.ndarray:
    is_binary = class_ids.is_black_and_white(mask)
    return np.array(
        [class_ids.is_lossy(mask), is_binary, is_binary and class_ids.binary_ids(mask).any()]
    )


def classes_in(examples: MaskSet, data: str, ignore_class: int, may_skip: bool) -> Classes:
    """Infer the classes from the masks' ids. Refuse an unused id, which suggests a stray value."""
    ids = np.flatnonzero(pixels_by_id(examples))
    if len(ids) < 2:
        raise UserError(
            f"The masks of {data} hold fewer than two ids besides --ignore_class={ignore_class}. "
            "At least two classes are needed."
        )
    if not may_skip and (unused_ids := set(range(1, ids[-1])) - {*ids, ignore_class}):
        stray = ids[ids > min(unused_ids)][0]
        row = next(n for n, summary in enumerate(examples.summaries) if stray in summary.ids)
        raise UserError(
            f"The mask {examples.items[row].annotation} holds {stray}, but no mask holds "
            f"{min(unused_ids)}. Fix the mask, or give --num_classes if that id is meant to be "
            "unused."
        )
    return Classes(class_names=list(map(str, range(ids[-1] + 1))))
