"""Evaluation protocols: queries against a gallery, or a list of image pairs."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.data import folders
from hornwork.data.entries import Entry
from hornwork.data.images import layouts
from hornwork.data.images.image_set import ImageSet
from hornwork.data.tables import table_files
from hornwork.data.tables.cells import guess_separator, read_rows
from hornwork.flags.parsing import suggestion
from hornwork.tasks.identify import benchmarks, embedding, gallery
from hornwork.tasks.options.images import LabeledImages
from hornwork.tasks.shared import labeled_images


@dataclasses.dataclass(frozen=True)
class Retrieval:
    queries: ImageSet
    gallery: ImageSet
    has_cameras: bool

    def __len__(self) -> int:
        return len(self.queries)

    def sources(self, examples: ImageSet) -> list[str]:
        """Return each image's camera, or else its content hash.

        Two images with the same identity and source are too alike to count as a pair.
        """
        if self.has_cameras:
            return [str(int(benchmarks.name_parts(x)[1])) for x in examples.entries]
        return list(map(gallery.digest_of, examples.entries))


@dataclasses.dataclass(frozen=True)
class Pairs:
    images: ImageSet
    rows: np.ndarray  # (pairs, 2): indices into `images`.
    folds: int  # Folds are consecutive and equal in size.

    def __len__(self) -> int:
        return len(self.rows)


def with_queries(examples: ImageSet) -> ImageSet | Retrieval:
    """Return a benchmark's validation images as its queries and gallery, and others as they are."""
    is_query = np.array([benchmarks.is_query(x) for x in examples.entries])
    if is_query.all() or not is_query.any():
        return examples
    return Retrieval(examples.subset(is_query), examples.subset(~is_query), has_cameras=True)


def read_retrieval(task: LabeledImages, query: str, gallery_path: str) -> Retrieval:
    if gallery.is_stored(Path(absolute(gallery_path))):
        raise UserError(f"`evaluate` takes a folder as --gallery, and {gallery_path} is a file.")
    lists = [_with_identities(task, Path(absolute(x))) for x in (query, gallery_path)]
    without_camera = [x for entries in lists for x in entries if not benchmarks.name_parts(x)]
    if 0 < len(without_camera) < sum(map(len, lists)):
        raise UserError(
            f"{without_camera[0].name} has no camera in its name, but other files do. "
            "Name all files as in 0001_c1, or none."
        )
    queries, candidates = (labeled_images.load(task, entries) for entries in lists)
    return Retrieval(queries, candidates, has_cameras=not without_camera)


def _with_identities(task: LabeledImages, path: Path) -> list[Entry]:
    if folders.is_flat(path, layouts.IMAGES):
        entries = benchmarks.named(folders.list_under(path, path, layouts.IMAGES))
    else:
        entries = embedding.list_identities(task, path)
    return benchmarks.without_junk(entries, path)


def read_pairs(task: LabeledImages, file: str, data: str) -> Pairs:
    """Read a pairs file in the format of LFW (Huang et al., 2007).

    A genuine pair is NAME N M, and an impostor pair is NAME N OTHER M.
    """
    path, numbered = Path(absolute(file)), _by_number(embedding.list_identities(task, data))
    text = table_files.read_text(path)
    separator = guess_separator(text, "\t,; ", lambda cells: _pair_in(cells) is not None)
    lines = [(n, list(filter(None, x))) for n, x in read_rows(path, text, separator)]
    # A title or a header may come first. A line that names an identity is neither.
    start = next(
        (n for n, (_, x) in enumerate(lines) if _pair_in(x) or (x[2:] and x[0] in numbered)), None
    )
    if start is None:
        raise UserError(f"{path} has no pairs. Expected lines such as NAME 1 4 or NAME 1 OTHER 2.")

    used: dict[Entry, int] = {}
    rows = []
    for line, cells in lines[start:]:
        if not (pair := _pair_in(cells)):
            raise UserError(f"{path}, line {line}: expected a pair, NAME 1 4 or NAME 1 OTHER 2.")
        images = [_image(numbered, *x, f"{path}, line {line}", data) for x in pair]
        rows.append([used.setdefault(entry, len(used)) for entry in images])
    folds = _folds(path, [cells for _, cells in lines[:start]], len(rows))
    return Pairs(labeled_images.load(task, list(used)), np.array(rows), folds)


def _pair_in(cells: Sequence[str]) -> list[tuple[str, int]] | None:
    match list(filter(None, cells)):
        case [name, first, second] if (first + second).isdecimal():
            return [(name, int(first)), (name, int(second))]
        case [name, first, other, second] if (first + second).isdecimal():
            return [(name, int(first)), (other, int(second))]
    return None


def _folds(path: Path, header: list[list[str]], pairs: int) -> int:
    """Return the number of folds. A header may state it, and each fold's pairs of each kind."""
    words = " ".join(header[-1]).split() if header else []
    if len(words) not in (1, 2) or not "".join(words).isdecimal():
        return 1
    *_, folds, per_fold = 1, *map(int, words)
    if pairs != 2 * folds * per_fold:
        raise UserError(
            f"{path} declares {2 * folds * per_fold:,} pairs, but has {pairs:,}. Fix its header."
        )
    return folds


def _by_number(entries: Sequence[Entry]) -> dict[str, dict[int, list[Entry]]]:
    """Index each identity's images by the last number in their file names."""
    index: dict = collections.defaultdict(lambda: collections.defaultdict(list))
    for entry in entries:
        for number in re.findall(r"\d+", Path(entry.name).stem)[-1:]:
            index[entry.class_name][int(number)].append(entry)
    return index


def _image(numbered: dict, name: str, number: int, where: str, data: str) -> Entry:
    if name not in numbered:
        raise UserError(f"{where}: {data} has no identity {name!r}.{suggestion(name, numbered)}")
    if len(matches := numbered[name][number]) != 1:
        raise UserError(
            f"{where}: {name!r} has {len(matches)} images with the number {number}. Expected one."
        )
    return matches[0]
