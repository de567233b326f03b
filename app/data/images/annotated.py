"""Images, each with a file of the same name that annotates it."""

import dataclasses
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from hornwork.core.console import say
from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.images.layouts import IMAGES
from hornwork.data.reading import OnDisk, Store

Summary = TypeVar("Summary")


class Pair(NamedTuple):
    key: str  # The same wherever the folder is moved to.
    image: Path
    annotation: Path


class Annotations(NamedTuple):
    """A kind of annotation, and how to find its files."""

    folder: str
    noun: str
    among: Callable[[list[Path]], list[Path]]
    prefix: str = ""  # A file's name may have this before its image's.

    @property
    def layout(self) -> splits.Layout:
        return splits.Layout(self._find, lambda part: self._pairs(*part))

    def _find(self, data: str) -> splits.Splits[tuple[Path, Path]]:
        """A part is a folder of images and one of annotations. It may be above or below those."""
        root = folders.existing_folder(data)

        def above(words: Collection[str]) -> tuple[Path, Path] | None:
            folder = folders.subfolder(root, words)
            return self._both(folder) if folder else None

        if not folders.subfolder(root, ("images",)) and any(parts := splits.find(above)):
            return parts
        pictures, others = self._both(root)

        def below(words: Collection[str]) -> tuple[Path, Path] | None:
            folder = folders.subfolder(pictures, words)
            return (folder, folders.subfolder(others, words) or others) if folder else None

        return splits.find(below, whole=(pictures, others))

    def _both(self, root: Path) -> tuple[Path, Path]:
        pictures, others = (folders.subfolder(root, (name,)) for name in ("images", self.folder))
        if not (pictures and others):
            raise UserError(f"{root} needs the folders images and {self.folder}.")
        return pictures, others

    def _pairs(self, pictures: Path, others: Path) -> list[Pair]:
        by_key = self._by_key(pictures, IMAGES.among)
        if not by_key:
            raise UserError(f"{pictures} holds no images.")
        found = self._by_key(others, self.among)
        if missing := by_key.keys() - found.keys():
            path = by_key[min(missing)]
            raise UserError(f"{path} has no {self.noun} of the same name in {others}.")
        if spare := [found[key] for key in sorted(found.keys() - by_key.keys())]:
            say(f"Not using {len(spare):,} {self.noun}(s) without an image, such as {spare[0]}.")
        return [Pair(key, path, found[key]) for key, path in by_key.items()]

    def _by_key(self, folder: Path, among: Callable[[list[Path]], list[Path]]) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in among(folders.files_under(folder)):
            name = path.relative_to(folder).parent / path.stem.casefold().removeprefix(self.prefix)
            key = unicodedata.normalize("NFC", name.as_posix()).casefold()
            if (other := found.setdefault(key, path)) != path:
                raise UserError(f"{other} and {path} have one name. Keep one, or rename it.")
        return dict(sorted(found.items()))


@dataclasses.dataclass(frozen=True)
class AnnotatedSet(OnDisk, Generic[Summary]):
    """Images at their own sizes. `summaries` is what stays in memory of each one's annotation."""

    items: Sequence[Pair]
    summaries: Sequence[Summary]
    store: Store[Pair]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def keys(self) -> list[str]:
        return [pair.key for pair in self.items]

    def subset(self, is_kept: np.ndarray) -> Self:
        rows = np.flatnonzero(is_kept).tolist()
        pairs, summaries = [self.items[n] for n in rows], [self.summaries[n] for n in rows]
        return type(self)(pairs, summaries, self.store)

    def at(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Its pixels and target, or those of its stand-in."""
        return self.store.at(self.items, row)[1]

    def arrays(self, rows: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.store.many(self.items, rows)
