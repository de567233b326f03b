"""Images, each with a file of the same name that annotates it."""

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
from hornwork.data.images.layouts import IMAGES
from hornwork.data.reading import DecodeCache, LazyDataset

Summary = TypeVar("Summary")
IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "data")


class Pair(NamedTuple):
    key: str  # The same wherever the folder is moved to.
    image: Path
    annotation: Path
    shapes: Any = None  # What has been read of an annotation that is no file of its own.


class Annotations(NamedTuple):
    """A kind of annotation, and how to find its files.

    Attributes:
        folders: the names that their folder may have, the likeliest first.
        prefix: a file's name may have this before its image's.
        suffix: or this pattern after it.
        may_lie_beside: they may share their images' folder. If they are images, they then need
            their suffix.
        if_none: "refuse" an image without one, "skip" it, or "keep" it with a path that is none.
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
        return splits.DatasetFormat(self._find, lambda part: self.pairs(*part))

    def _find(self, data: str) -> splits.Splits[tuple[Path, Path]]:
        """A part is a folder of images and one of annotations. It may be above or below those."""
        root = folders.existing_folder(data)

        def above(words: Collection[str]) -> tuple[Path, Path] | None:
            folder = folders.subfolder(root, words)
            pictures, others = (
                _first(
                    root, [f"{word}{gap}{x}" for x in names for word in words for gap in ("_", "")]
                )
                for names in (IMAGE_FOLDERS, self.folders)
            )
            if others and (pictures := pictures or folder):  # As in train_images and train_masks.
                return pictures, others
            return self._both(folder) if folder else None

        if not folders.subfolder(root, ("images",)) and any(parts := splits.find(above)):
            return parts
        pictures, others = self._both(root)

        def below(words: Collection[str]) -> tuple[Path, Path] | None:
            folder = folders.subfolder(pictures, words)
            return (folder, folders.subfolder(others, words) or others) if folder else None

        return splits.find(below, whole=(pictures, others))

    def _both(self, root: Path) -> tuple[Path, Path]:
        pictures, others = _first(root, IMAGE_FOLDERS), _first(root, self.folders)
        if not (self.may_lie_beside or (pictures and others)):
            raise UserError(f"{root} needs the folders images and {self.folders[0]}.")
        return pictures or root, others or pictures or root

    def pairs(self, pictures: Path, others: Path) -> list[Pair]:
        images, files = folders.files_under(pictures), folders.files_under(others)
        if others.is_relative_to(pictures):
            is_beside = others == pictures
            files = self.among([x for x in files if not is_beside or self._may_annotate(x)])
            images = [x for x in sorted({*images} - {*files}) if not x.stem.endswith("_overlay")]
        else:
            files = self.among(files)
        if not (by_key := self._by_key(pictures, IMAGES.among(images))):
            raise UserError(f"{pictures} holds no images.")
        found = self._by_key(others, files, by_key)
        missing = sorted(by_key.keys() - found.keys())
        if missing and (self.if_none == "refuse" or len(missing) == len(by_key)):
            raise UserError(
                f"{by_key[missing[0]]} has no {self.noun} of the same name in {others}."
            )
        if missing:
            verb = "Not using" if self.if_none == "skip" else "Taking for background"
            first = by_key[missing[0]]
            logger.info(f"{verb} {len(missing):,} image(s) with no {self.noun}, such as {first}.")
        if spare := [found[key] for key in sorted(found.keys() - by_key.keys())]:
            logger.info(
                f"Not using {len(spare):,} {self.noun}(s) without an image, such as {spare[0]}."
            )
        kept = [key for key in by_key if key in found or self.if_none == "keep"]
        return [Pair(key, by_key[key], found.get(key, Path())) for key in kept]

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
                raise UserError(f"{other} and {path} have one name. Keep one, or rename it.")
        return dict(sorted(found.items()))


def _first(root: Path, names: Iterable[str]) -> Path | None:
    found = {x.name.lower() for x in folders.children(root) if x.is_dir()}
    return next((folders.subfolder(root, (x,)) for x in names if x in found), None)


@dataclasses.dataclass(frozen=True)
class AnnotatedSet(LazyDataset, Generic[Summary]):
    """Images at their own sizes. `summaries` is what stays in memory of each one's annotation."""

    items: Sequence[Pair]
    summaries: Sequence[Summary]
    cache: DecodeCache[Pair]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def keys(self) -> list[str]:
        return [pair.key for pair in self.items]

    def subset(self, is_kept: np.ndarray) -> Self:
        rows = np.flatnonzero(is_kept).tolist()
        pairs, summaries = [self.items[n] for n in rows], [self.summaries[n] for n in rows]
        return type(self)(pairs, summaries, self.cache)

    def at(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Its pixels and target, or those of its stand-in."""
        return self.cache.at(self.items, row)[1]

    def arrays(self, rows: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.cache.many(self.items, rows)
