"""Images, each with a file of the same name that annotates it."""

import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from hornwork.console import say
from hornwork.data import folders
from hornwork.errors import UserError


class Pair(NamedTuple):
    key: str  # The same wherever the folder is moved to.
    image: Path
    annotation: Path


class Annotations(NamedTuple):
    """A kind of annotation, and how to find its files."""

    folder: str
    noun: str
    among: Callable[[Iterable[Path]], list[Path]]
    prefix: str = ""  # A file's name may have this before its image's.

    def list_splits(self, data: str) -> tuple[list[Pair] | None, list[Pair] | None]:
        """The training and the validation pairs. The splits may be above or below images/."""
        root, kinds = folders.existing_folder(data), (folders.TRAIN, folders.VALIDATION)
        if not folders.subfolder(root, ("images",)):
            splits = [folders.subfolder(root, names) for names in kinds]
            if any(splits):
                training, validation = (self._pairs(*self._both(x)) if x else None for x in splits)
                return training, validation
        both = self._both(root)
        below = [[folders.subfolder(x, names) for x in both] for names in kinds]
        if not any(x for x, _ in below):
            return self._pairs(*both), None
        training, validation = (self._pairs(x, y or both[1]) if x else None for x, y in below)
        return training, validation

    def list_training(self, data: str) -> tuple[list[Pair], list[Pair] | None]:
        training, validation = self.list_splits(data)
        if training is None:
            raise UserError(f"{data} has a validation folder but no train folder.")
        return training, validation

    def _both(self, root: Path) -> tuple[Path, Path]:
        pictures, others = (folders.subfolder(root, (name,)) for name in ("images", self.folder))
        if not (pictures and others):
            raise UserError(f"{root} needs the folders images and {self.folder}.")
        return pictures, others

    def _pairs(self, pictures: Path, others: Path) -> list[Pair]:
        by_key = self._by_key(pictures, folders.IMAGES.among)
        if not by_key:
            raise UserError(f"{pictures} holds no images.")
        found = self._by_key(others, self.among)
        for key in sorted(by_key.keys() - found.keys()):
            raise UserError(f"{by_key[key]} has no {self.noun} of the same name in {others}.")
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
