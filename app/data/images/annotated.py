"""Images paired with annotation files of the same name."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.images.layouts import IMAGES
from hornwork.data.reading import DecodeCache, LazyDataset

Summary = TypeVar("Summary")
IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "data")


class Pair(NamedTuple):
    key: str  # Stays the same if the folder is moved.
    image: Path
    annotation: Path
    shapes: Any = None  # The parsed annotation, if it has no file of its own.


class Annotations(NamedTuple):
    """A kind of annotation, and how to find its files.

    Attributes:
        folders: the possible names of the annotation folder, the likeliest first.
        prefix: optional text before the image's name in an annotation's file name.
        suffix: a regular expression for optional text after the image's name.
        may_lie_beside: whether annotations may be in the image folder. Annotations that are
            themselves images then need the suffix.
        if_none: "refuse" an unannotated image, "skip" it, or "keep" it with an empty path.
    """

    folders: tuple[str, ...]
    noun: str
    among: Callable[[list[Path]], list[Path]]
    prefix: str = ""
    suffix: str = "(?!)"
    may_lie_beside: bool = False
    if_none: str = "refuse"

    @property
    def layout(self) -> splits.DatasetFormat:
        return splits.DatasetFormat(self._find, lambda split: self.pairs(*split))

    def _find(self, data: str) -> splits.Splits[tuple[Path, Path]]:
        """Find each split's (images, annotations) folders, as in train/images or images/train."""
        root = folders.existing_folder(data)

        def split_first(words: Collection[str]) -> tuple[Path, Path] | None:
            folder = folders.subfolder(root, words)
            image_dir, annotation_dir = (
                _first(
                    root,
                    [f"{word}{joiner}{x}" for x in names for word in words for joiner in ("_", "")],
                )
                for names in (IMAGE_FOLDERS, self.folders)
            )
            if annotation_dir and (image_dir := image_dir or folder):
                return image_dir, annotation_dir  # As in train_images and train_masks.
            return self._folder_pair(folder) if folder else None

        if not folders.subfolder(root, ("images",)) and any(split_dirs := splits.find(split_first)):
            return split_dirs
        image_dir, annotation_dir = self._folder_pair(root)

        def split_last(words: Collection[str]) -> tuple[Path, Path] | None:
            if not (folder := folders.subfolder(image_dir, words)):
                return None
            return folder, folders.subfolder(annotation_dir, words) or annotation_dir

        return splits.find(split_last, whole=(image_dir, annotation_dir))

    def _folder_pair(self, root: Path) -> tuple[Path, Path]:
        image_dir, annotation_dir = _first(root, IMAGE_FOLDERS), _first(root, self.folders)
        if not (self.may_lie_beside or (image_dir and annotation_dir)):
            raise UserError(f"{root} needs the folders images and {self.folders[0]}.")
        return image_dir or root, annotation_dir or image_dir or root

    def pairs(self, image_dir: Path, annotation_dir: Path) -> list[Pair]:
        images, files = folders.files_under(image_dir), folders.files_under(annotation_dir)
        if annotation_dir.is_relative_to(image_dir):
            is_beside = annotation_dir == image_dir
            files = self.among([x for x in files if not is_beside or self._may_annotate(x)])
            images = [x for x in sorted({*images} - {*files}) if not x.stem.endswith("_overlay")]
        else:
            files = self.among(files)
        if not (by_key := self._by_key(image_dir, IMAGES.among(images))):
            raise UserError(f"{image_dir} holds no images.")
        annotations = self._by_key(annotation_dir, files, by_key)
        missing = sorted(by_key.keys() - annotations.keys())
        if missing and (self.if_none == "refuse" or len(missing) == len(by_key)):
            raise UserError(
                f"{by_key[missing[0]]} has no {self.noun} of the same name in {annotation_dir}."
            )
        if missing:
            verb = "Not using" if self.if_none == "skip" else "Using as background"
            first = by_key[missing[0]]
            logger.info(f"{verb} {len(missing):,} image(s) with no {self.noun}, such as {first}.")
        if orphans := [annotations[key] for key in sorted(annotations.keys() - by_key.keys())]:
            logger.info(
                f"Not using {len(orphans):,} {self.noun}(s) without an image, such as {orphans[0]}."
            )
        kept = [key for key in by_key if key in annotations or self.if_none == "keep"]
        return [Pair(key, by_key[key], annotations.get(key, Path())) for key in kept]

    def _may_annotate(self, path: Path) -> bool:
        return not IMAGES.holds(path) or bool(re.search(f"{self.suffix}$", path.stem.casefold()))

    def _by_key(
        self, folder: Path, paths: list[Path], images: Collection[str] = ()
    ) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in paths:
            name = path.relative_to(folder).parent / path.stem.casefold().removeprefix(self.prefix)
            key = unicodedata.normalize("NFC", name.as_posix()).casefold()
            if key not in images and (bare := re.sub(f"{self.suffix}$", "", key)) in images:
                key = bare
            if (other := found.setdefault(key, path)) != path:
                raise UserError(f"{other} and {path} have the same name. Remove or rename one.")
        return dict(sorted(found.items()))


def _first(root: Path, names: Iterable[str]) -> Path | None:
    found = {x.name.lower() for x in folders.children(root) if x.is_dir()}
    return next((folders.subfolder(root, (x,)) for x in names if x in found), None)


@dataclasses.dataclass(frozen=True)
class AnnotatedSet(LazyDataset, Generic[Summary]):
    """Images at their original sizes. `summaries` is what stays in memory of each annotation."""

    items: Sequence[Pair]
    summaries: Sequence[Summary]
    cache: DecodeCache[Pair]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def keys(self) -> list[str]:
        return [pair.key for pair in self.items]

    @property
    def entries(self) -> list[Entry]:
        return [folders.entry(Path(), str(pair.image), "") for pair in self.items]

    def subset(self, is_kept: np.ndarray) -> Self:
        rows = np.flatnonzero(is_kept).tolist()
        pairs, summaries = [self.items[n] for n in rows], [self.summaries[n] for n in rows]
        return type(self)(pairs, summaries, self.cache)

    def at(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (pixels, target). An unreadable example is replaced by the next readable one."""
        return self.cache.at(self.items, row)[1]

    def arrays(self, rows: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.cache.many(self.items, rows)
