"""Locating the label files of LabelMe and YOLO exports, for polygons or keypoints."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.images.annotated import Annotations, Pair
from hornwork.data.images.layouts import IMAGES
from hornwork.data.tables.table_files import read_text
from hornwork.data.text.text_files import lines_of


def _ending_in(ending: str) -> Callable[[list[Path]], list[Path]]:
    return lambda files: [x for x in files if x.suffix.lower() == ending and x.stem != "classes"]


LABELME = Annotations(
    ("annotations", "labels", "json", "jsons"),
    "JSON file",
    _ending_in(".json"),
    may_lie_beside=True,
    if_none="skip",
).layout


def endings_named_as_images(files: Sequence[str]) -> set[str]:
    stems = {Path(x).stem.lower() for x in files if IMAGES.holds(x)}
    return {Path(x).suffix.lower() for x in files if Path(x).stem.lower() in stems}


def yolo_format(root: Path) -> splits.DatasetFormat:
    kind = Annotations(
        ("labels",), "label file", _ending_in(".txt"), may_lie_beside=True, if_none="keep"
    )
    return with_split_lists(kind.layout, root)


def yolo_settings(root: Path) -> Iterator[tuple[Path, Any]]:
    """Yield each YAML file and its content. Class names such as "no" or 010 stay strings."""
    for path in folders.children(root):
        if path.suffix.lower() in (".yaml", ".yml"):
            try:
                yield path, yaml.load(read_text(path), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError):
                raise UserError(f"{path} must be valid YAML, and have `names`.") from None


class _Listed(NamedTuple):
    whole: object
    listing: Path


def with_split_lists(dataset_format: splits.DatasetFormat, folder: Path) -> splits.DatasetFormat:
    """Extend a format so that train.txt and val.txt define the splits if folders do not."""
    files_of = functools.cache(dataset_format.files_in)

    def find(data: str) -> splits.Splits:
        whole, validation = by_folders = dataset_format.find(data)

        def named(words: Collection[str]) -> _Listed | None:
            found = (folder / x.name for x in folders.children(folder) if x.suffix == ".txt")
            listing = next((x for x in found if x.stem.lower() in words), None)
            return _Listed(whole, listing) if listing and lines_of(listing, "") else None

        listed = by_folders if validation else splits.find(named)
        return listed if listed.training else by_folders

    def files_in(split: object) -> Sequence[Pair]:
        if not isinstance(split, _Listed):
            return files_of(split)
        pairs = {x.key: x for x in files_of(split.whole)}
        pairs = {key.rpartition("/")[2]: x for key, x in pairs.items()} | pairs
        found = {}
        for line in lines_of(split.listing, ""):
            name = line.strip().replace("\\", "/").casefold()
            name = name.rpartition(".")[0] if IMAGES.holds(name) else name
            if (pair := pairs.get(name) or pairs.get(name.rpartition("/")[2])) is None:
                raise UserError(f"{split.listing} names {line!r}, which has no image or no labels.")
            found[pair.key] = pair
        return list(found.values())

    return splits.DatasetFormat(find, files_in)
