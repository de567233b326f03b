"""Images with their masks, each pair at its own size."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np
from PIL import Image

from hornwork.data import folders, images
from hornwork.data.pairs import Annotations, Pair
from hornwork.data.reading import Store
from hornwork.errors import BadFile

MASKS = Annotations("masks", "mask", folders.IMAGES.among)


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
            pixels, mask = images.decode(pair.image), images.read_upright(pair.annotation, to_ids)
            if pixels.shape[:2] != mask.shape:
                sizes = [f"{x.shape[1]}×{x.shape[0]}" for x in (mask, pixels)]
                raise BadFile(
                    f"The mask {pair.annotation} is {sizes[0]}, but {pair.image} is "
                    f"{sizes[1]} upright."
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

    @property
    def keys(self) -> list[str]:
        return [pair.key for pair in self.pairs]

    def subset(self, is_kept: Iterable[bool]) -> Self:
        rows = zip(self.pairs, self.shapes, self.ids, self.areas, strict=True)
        pairs, shapes, ids, areas = zip(*itertools.compress(rows, is_kept), strict=True)
        return type(self)(pairs, shapes, ids, areas, self.store)

    def arrays(self, rows: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each one's pixels and mask."""
        return self.store.many(self.pairs[row] for row in rows)

    def pixels_by_id(self) -> np.ndarray:
        return np.bincount(np.concatenate(self.ids), np.concatenate(self.areas), 256).astype(int)
