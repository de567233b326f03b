"""Which pairs of images a benchmark compares: queries with a gallery, or those of a list."""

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
from hornwork.tasks.identify import embedding, gallery
from hornwork.tasks.options.images import LabelledImages
from hornwork.tasks.shared import labelled_images

# Market-1501 (Zheng et al., 2015) and its kin name a file by its identity and then its camera.
_PERSON_AND_CAMERA = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)
_JUNK = "-1"


@dataclasses.dataclass(frozen=True)
class Retrieval:
    queries: ImageSet
    gallery: ImageSet
    has_cameras: bool

    def __len__(self) -> int:
        return len(self.queries)

    def sources(self, examples: ImageSet) -> list[str]:
        """Two images of one identity and one source are too alike to count as a pair."""
        if self.has_cameras:
            return [str(int(_name_parts(x)[2])) for x in examples.entries]
        return list(map(gallery.digest_of, examples.entries))


@dataclasses.dataclass(frozen=True)
class Pairs:
    images: ImageSet
    rows: np.ndarray  # (pairs, 2), of `images`.
    folds: int  # They are of one size, and in order.

    def __len__(self) -> int:
        return len(self.rows)


def _name_parts(entry: Entry) -> Sequence[str]:
    match = _PERSON_AND_CAMERA.match(Path(entry.name).name)
    return (match[0], *match.groups()) if match else ()


def read_retrieval(task: LabelledImages, query: str, known: str) -> Retrieval:
    if gallery.is_stored(Path(absolute(known))):
        raise UserError(f"`evaluate` takes a folder as --gallery, and {known} is a file.")
    parts = [_with_identities(task, Path(absolute(x))) for x in (query, known)]
    plain = [x for part in parts for x in part if not _name_parts(x)]
    if 0 < len(plain) < sum(map(len, parts)):
        raise UserError(f"{plain[0].name} names no camera, as in 0001_c1, though other files do.")
    queries, candidates = (labelled_images.load(task, part) for part in parts)
    return Retrieval(queries, candidates, has_cameras=not plain)


def _with_identities(task: LabelledImages, path: Path) -> list[Entry]:
    if not folders.is_flat(path, layouts.IMAGES):
        entries = embedding.list_identities(task, path)
    else:
        entries = list(folders.list_under(path, path, layouts.IMAGES))
        if nameless := [x.name for x in entries if not _name_parts(x)]:
            raise UserError(
                f"{nameless[0]} is in no identity's folder, nor named as in Market-1501: "
                "0001_c1s1_001051_00.jpg."
            )
        entries = [x._replace(class_name=_name_parts(x)[1]) for x in entries]
    if not (entries := [x for x in entries if not (x.class_name == _JUNK and _name_parts(x))]):
        raise UserError(f"{path} holds only junk, which is the identity {_JUNK}.")
    return entries


def read_pairs(task: LabelledImages, file: str, data: str) -> Pairs:
    """LFW's form (Huang et al., 2007): NAME N M for one person, and NAME N OTHER M for two."""
    path, numbered = Path(absolute(file)), _by_number(embedding.list_identities(task, data))
    text = table_files.read_text(path)
    separator = guess_separator(text, "\t,; ", lambda cells: _pair_in(cells) is not None)
    lines = [(n, list(filter(None, x))) for n, x in read_rows(path, text, separator)]
    # A title or a header may come first. A line that names an identity is neither.
    start = next(
        (n for n, (_, x) in enumerate(lines) if _pair_in(x) or (x[2:] and x[0] in numbered)), None
    )
    if start is None:
        raise UserError(f"{path} has no line such as NAME 1 4, or NAME 1 OTHER 2.")

    used: dict[Entry, int] = {}
    rows = []
    for line, cells in lines[start:]:
        if not (pair := _pair_in(cells)):
            raise UserError(f"{path}, line {line}: a pair is NAME 1 4, or NAME 1 OTHER 2.")
        found = [_image(numbered, *x, f"{path}, line {line}", data) for x in pair]
        rows.append([used.setdefault(entry, len(used)) for entry in found])
    folds = _folds(path, [cells for _, cells in lines[:start]], len(rows))
    return Pairs(labelled_images.load(task, list(used)), np.array(rows), folds)


def _pair_in(cells: Sequence[str]) -> list[tuple[str, int]] | None:
    match list(filter(None, cells)):
        case [name, first, second] if (first + second).isdecimal():
            return [(name, int(first)), (name, int(second))]
        case [name, first, other, second] if (first + second).isdecimal():
            return [(name, int(first)), (other, int(second))]
    return None


def _folds(path: Path, above: list[list[str]], pairs: int) -> int:
    """The line above the pairs may give the folds, and how many of each kind a fold has."""
    words = " ".join(above[-1]).split() if above else []
    if len(words) not in (1, 2) or not "".join(words).isdecimal():
        return 1
    *_, folds, each = 1, *map(int, words)
    if pairs != 2 * folds * each:
        raise UserError(f"{path} announces {2 * folds * each:,} pairs, and has {pairs:,}.")
    return folds


def _by_number(entries: Sequence[Entry]) -> dict[str, dict[int, list[Entry]]]:
    """Each identity's images, by the last number in their names."""
    found: dict = collections.defaultdict(lambda: collections.defaultdict(list))
    for entry in entries:
        for number in re.findall(r"\d+", Path(entry.name).stem)[-1:]:
            found[entry.class_name][int(number)].append(entry)
    return found


def _image(numbered: dict, name: str, number: int, where: str, data: str) -> Entry:
    if name not in numbered:
        raise UserError(f"{where}: {data} has no identity {name!r}.{suggestion(name, numbered)}")
    if len(found := numbered[name][number]) != 1:
        raise UserError(f"{where}: {name!r} has {len(found)} images with the number {number}.")
    return found[0]
