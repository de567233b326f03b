"""Images with their masks, each pair at its own size."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from hornwork.console import say
from hornwork.data import folders, images
from hornwork.data.reading import Store
from hornwork.errors import UserError


class Pair(NamedTuple):
    key: str  # The same wherever the folder is moved to.
    image: Path
    mask: Path


@dataclasses.dataclass(frozen=True)
class MaskSet:
    pairs: Sequence[Pair]
    shapes: Sequence[tuple[int, ...]]
    ids: Sequence[np.ndarray]  # Those that occur in each mask,
    areas: Sequence[np.ndarray]  # and their pixels.
    store: Store[Pair]

    @classmethod
    def load(
        cls,
        pairs: Sequence[Pair],
        to_ids: Callable[[Image.Image], np.ndarray],
        skip_bad_files: bool,
    ) -> Self:
        def read(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
            pixels, mask = images.decode(pair.image), images.read_upright(pair.mask, to_ids)
            if pixels.shape[:2] != mask.shape:
                sizes = [f"{x.shape[1]}×{x.shape[0]}" for x in (mask, pixels)]
                raise images.BadImage(
                    f"The mask {pair.mask} is {sizes[0]}, but {pair.image} is {sizes[1]} upright."
                )
            return pixels, mask

        store = Store(read)
        rows = [
            (pair, mask.shape, *np.unique(mask, return_counts=True))
            for pair, (_, mask) in store.check(pairs, skip_bad_files)
        ]
        good, shapes, ids, areas = zip(*rows, strict=True)
        return cls(good, shapes, ids, areas, store)

    def __len__(self) -> int:
        return len(self.pairs)

    def subset(self, is_kept: Iterable[bool]) -> Self:
        rows = zip(self.pairs, self.shapes, self.ids, self.areas, strict=True)
        pairs, shapes, ids, areas = zip(*itertools.compress(rows, is_kept), strict=True)
        return type(self)(pairs, shapes, ids, areas, self.store)

    def arrays(self, rows: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each one's pixels and mask."""
        return self.store.many(self.pairs[row] for row in rows)

    def pixels_by_id(self) -> np.ndarray:
        return np.bincount(np.concatenate(self.ids), np.concatenate(self.areas), 256).astype(int)


def list_splits(data: str) -> tuple[list[Pair] | None, list[Pair] | None]:
    """The training and the validation pairs. The splits may be above or below images/."""
    root, kinds = folders.existing_folder(data), (folders.TRAIN, folders.VALIDATION)
    if not folders.subfolder(root, ("images",)):
        splits = [folders.subfolder(root, names) for names in kinds]
        if any(splits):
            training, validation = (_pairs(*_images_and_masks(x)) if x else None for x in splits)
            return training, validation
    both = _images_and_masks(root)
    below = [[folders.subfolder(x, names) for x in both] for names in kinds]
    if not any(x for x, _ in below):
        return _pairs(*both), None
    training, validation = (_pairs(x, y or both[1]) if x else None for x, y in below)
    return training, validation


def _images_and_masks(root: Path) -> tuple[Path, Path]:
    pictures, masks = (folders.subfolder(root, (name,)) for name in ("images", "masks"))
    if not (pictures and masks):
        raise UserError(f"{root} needs the folders images and masks.")
    return pictures, masks


def _pairs(pictures: Path, masks: Path) -> list[Pair]:
    by_key, mask_of = _by_key(pictures), _by_key(masks)
    for key in sorted(by_key.keys() - mask_of.keys()):
        raise UserError(f"{by_key[key]} has no mask of the same name in {masks}.")
    if spare := sorted(mask_of.keys() - by_key.keys()):
        say(f"Not using {len(spare):,} mask(s) without an image, such as {mask_of[spare[0]]}.")
    return [Pair(key, path, mask_of[key]) for key, path in by_key.items()]


def _by_key(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in folders.images_among(folders.files_under(folder)):
        name = path.relative_to(folder).with_suffix("").as_posix()
        if (other := found.setdefault(unicodedata.normalize("NFC", name).casefold(), path)) != path:
            raise UserError(f"{other} and {path} have one name. Keep one, or rename it.")
    if not found:
        raise UserError(f"{folder} holds no images.")
    return dict(sorted(found.items()))
