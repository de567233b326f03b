"""Images with their masks, and the classes that the masks hold."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, TypeAlias, TypedDict

import numpy as np

from hornwork.core.console import say
from hornwork.core.errors import BadFile, UserError
from hornwork.data import folders
from hornwork.data.images import decoding, layouts
from hornwork.data.images.annotated import AnnotatedSet, Annotations, Pair
from hornwork.data.reading import Store
from hornwork.tasks.segment import class_ids
from hornwork.tasks.segment.class_ids import IGNORED

LAYOUT = Annotations("masks", "mask", layouts.IMAGES.among).layout


class Classes(TypedDict):
    class_names: list[str]
    colors: NotRequired[list[list[int]]]  # If the masks are read by colour.


class MaskSummary(NamedTuple):
    shape: tuple[int, ...]
    ids: np.ndarray  # Those that occur,
    areas: np.ndarray  # and their pixels.


MaskSet: TypeAlias = AnnotatedSet[MaskSummary]


def load(
    pairs: Sequence[Pair], classes: Classes | None, ignore_class: int, skip_bad_files: bool
) -> MaskSet:
    """Only the masks are read now, for their classes. Without `classes`, any id is taken."""
    to_ids = functools.partial(
        class_ids.to_ids,
        classes=len(classes["class_names"]) if classes else IGNORED,
        ignore_class=ignore_class,
        colors=classes.get("colors") if classes else None,
    )

    def read(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        pixels, mask = decoding.decode(pair.image), decoding.read_upright(pair.annotation, to_ids)
        if pixels.shape[:2] != mask.shape:
            sizes = [f"{x.shape[1]}×{x.shape[0]}" for x in (mask, pixels)]
            raise BadFile(
                f"The mask {pair.annotation} is {sizes[0]}, but {pair.image} is {sizes[1]} upright."
            )
        return pixels, mask

    def summarize(pair: Pair) -> MaskSummary:
        mask = decoding.read_upright(pair.annotation, to_ids)
        return MaskSummary(mask.shape, *np.unique(mask, return_counts=True))

    store, nothing = Store(read, len(pairs), skip_bad_files), np.zeros(0, int)
    summaries = store.scan(pairs, "Reading masks", summarize)
    return AnnotatedSet(pairs, [x or MaskSummary((), nothing, nothing) for x in summaries], store)


def pixels_by_id(examples: MaskSet) -> np.ndarray:
    _, ids, areas = zip(*examples.summaries, strict=True)
    return np.bincount(np.concatenate(ids), np.concatenate(areas), 256).astype(int)[:IGNORED]


def check_labelled(examples: MaskSet) -> MaskSet:
    if not pixels_by_id(examples).any():
        first = examples.items[0].annotation
        raise UserError(f"Every pixel is ignored in {first} and the masks with it.")
    return examples


def stated_classes(data: str, colors: str, count: int, ignore_class: int) -> Classes | None:
    """Those of the table of `colors`, or of classes.txt, or else `count` numbered ones."""
    listings = [x for x in folders.children(Path(data)) if x.name.lower() == "classes.txt"]
    if colors:
        names, values = class_ids.read_colors(Path(colors))
        classes = Classes(class_names=names, colors=values)
    elif listings:
        classes = Classes(class_names=(names := class_ids.read_names(listings[0])))
    else:
        return Classes(class_names=list(map(str, range(count)))) if count else None
    if 0 <= ignore_class < len(names):
        say(f"Ignoring class {ignore_class}, {names[ignore_class]}.")
    if ignore_class == len(names) - 1:
        names.pop()
    if count not in (0, len(names)):
        raise UserError(f"--num_classes={count}, but {len(names)} classes are named.")
    return classes


def classes_in(examples: MaskSet, data: str, ignore_class: int) -> Classes:
    """A gap in the ids is more often a stray value than a class."""
    ids = np.flatnonzero(pixels_by_id(examples))
    if len(ids) < 2:
        raise UserError(
            f"The masks of {data} hold fewer than two ids besides --ignore_class={ignore_class}. "
            "For masks in black and white, give --colors."
        )
    if gaps := set(range(1, ids[-1])) - {*ids, ignore_class}:
        stray = ids[ids > min(gaps)][0]
        row = next(n for n, summary in enumerate(examples.summaries) if stray in summary.ids)
        raise UserError(
            f"The mask {examples.items[row].annotation} holds {stray}, but no mask holds "
            f"{min(gaps)}. If that is right, give --num_classes."
        )
    return Classes(class_names=list(map(str, range(ids[-1] + 1))))
