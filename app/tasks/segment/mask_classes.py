"""Finding the classes of a segmentation dataset, and how its masks show them."""

import contextlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from hornwork.core.console import logger
from hornwork.core.errors import BadFile, UserError
from hornwork.data.formats import class_lists, mask_values, rules
from hornwork.data.formats.record import BACKGROUND, Classes, LabeledDataset, LabeledImage
from hornwork.data.images import decoding
from hornwork.tasks.segment.masks import MaskSet, pixels_by_id


def declared(
    dataset: LabeledDataset, records: Sequence[LabeledImage], ignore_class: int
) -> Classes | None:
    """Return the classes that the dataset names, or that its masks' palettes show."""
    if records[0].shapes is not None:
        names = class_lists.checked(records[0].annotation, rules.class_names(records))
        return Classes(class_names=names)
    listed = dataset.mask_classes(records)
    if listed and "colors" in listed:
        return listed
    validation = dataset.splits.validation
    if not (
        colors := reordered_colors([*records, *(dataset.read(validation) if validation else ())])
    ):
        return listed
    logger.info(
        "The masks' palettes give one color several indices, so the masks are read by color."
    )
    if all(len(set(x)) == 1 for x in colors) and colors != [(0, 0, 0), (255, 255, 255)]:
        levels = range(max(x[0] for x in colors if x[0] != ignore_class) + 1)
        names = listed["class_names"] if listed else list(map(str, levels))
        return Classes(class_names=names, colors=[[n] * 3 for n in range(len(names))])
    if listed and not (len(listed["class_names"]) == len(colors) == 2 and not any(colors[0])):
        raise UserError(
            f"The palettes of {records[0].annotation} and the other masks disagree, so only colors "
            "tell the classes apart. Say which class has which color with --colors."
        )
    names = [f"#{bytes(x).hex()}" if any(x) else BACKGROUND for x in colors]
    names = class_lists.checked(records[0].annotation, listed["class_names"] if listed else names)
    return Classes(class_names=names, colors=list(map(list, colors)))


def reordered_colors(records: Sequence[LabeledImage]) -> list[tuple[int, ...]]:
    """Return the masks' colors if their palettes number them differently, and otherwise none."""
    palettes = {}
    for path in (x.annotation for x in records):
        with contextlib.suppress(BadFile), decoding.opened_path(path) as mask:  # Reported later.
            palettes[path] = bytes(mask.palette.palette) if mask.palette else None
    if len(set(palettes.values())) < 2:
        return []
    used = {}
    for path in palettes:
        with contextlib.suppress(BadFile):
            used[path] = mask_values.read(path, mask_values.colors_by_index)
    indexed = [x for path, x in used.items() if palettes[path]]
    # An optimizer such as OptiPNG gives only some gray masks a palette.
    is_gray = all(len(set(color)) == 1 for x in indexed for color in x.values())
    entries = {entry for x in (used.values() if is_gray else indexed) for entry in x.items()}
    colors = sorted({color for _, color in entries})
    is_consistent = len(entries) == len(colors) == len({index for index, _ in entries})
    repeats_a_color = any(len(set(x.values())) < len(x) for x in indexed)
    return [] if is_consistent or repeats_a_color else colors


def stated(
    listed: Classes | None, records: Sequence[LabeledImage], count: int, ignore_class: int
) -> Classes | None:
    """Return the classes that are known before the masks are scanned, or None.

    Black and white masks have two classes. Otherwise they are `listed`, or else `count` numbered
    ones.
    """
    names = listed["class_names"] if listed else []
    is_by_value = records[0].shapes is None and not (listed and "colors" in listed)
    may_be_binary = len(names) in (0, 2) and count in (0, 2, 255)
    if is_by_value and _are_binary(records, may_be_binary):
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


def _are_binary(records: Sequence[LabeledImage], may_be_binary: bool) -> bool:
    """Return whether all masks are black and white. Refuse JPEG masks if they are not."""
    has_white, lossy = False, None
    for record in records:
        try:
            is_lossy, is_binary, is_white = mask_values.read(record.annotation, _traits)
        except BadFile:  # Loading reports the file.
            continue
        has_white = may_be_binary and is_binary and (has_white or is_white)
        lossy = record if is_lossy else lossy
        if not (may_be_binary and is_binary):
            break
    if lossy and not has_white:
        raise UserError(
            f"The mask {lossy.annotation} is a JPEG, whose compression changes ids and colors. "
            "Only two-class, black and white masks may be JPEG. Export the masks as PNG."
        )
    return bool(has_white)


def _traits(mask: Image.Image) -> np.ndarray:
    is_binary = mask_values.is_black_and_white(mask)
    return np.array(
        [mask_values.is_lossy(mask), is_binary, is_binary and mask_values.binary_ids(mask).any()]
    )


def inferred(examples: MaskSet, data: str, ignore_class: int, may_skip: bool) -> Classes:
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
