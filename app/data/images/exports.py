"""Where LabelMe and YOLO keep an image's labels, be they outlines or keypoints."""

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


def yolo_layout(root: Path) -> splits.DatasetFormat:
    kind = Annotations(
        ("labels",), "label file", _ending_in(".txt"), may_lie_beside=True, if_none="keep"
    )
    return by_lists(kind.layout, root)


def yolo_settings(root: Path) -> Iterator[tuple[Path, Any]]:
    """Each YAML file and its content, in which a class named "no" or 010 stays as it is written."""
    for path in folders.children(root):
        if path.suffix.lower() in (".yaml", ".yml"):
            try:
                yield path, yaml.load(read_text(path), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError):
                raise UserError(f"{path} must be valid YAML, and have `names`.") from None


class _Listed(NamedTuple):
    whole: object
    listing: Path


def by_lists(layout: splits.DatasetFormat, folder: Path) -> splits.DatasetFormat:
    """Where folders do not part the images, train.txt and val.txt may."""
    files_of = functools.cache(layout.files_in)

    def find(data: str) -> splits.Splits:
        whole, validation = parts = layout.find(data)

        def named(words: Collection[str]) -> _Listed | None:
            found = (folder / x.name for x in folders.children(folder) if x.suffix == ".txt")
            listing = next((x for x in found if x.stem.lower() in words), None)
            return _Listed(whole, listing) if listing and lines_of(listing, "") else None

        listed = parts if validation else splits.find(named)
        return listed if listed.training else parts

    def files_in(part: object) -> Sequence[Pair]:
        if not isinstance(part, _Listed):
            return files_of(part)
        pairs = {x.key: x for x in files_of(part.whole)}
        pairs = {key.rpartition("/")[2]: x for key, x in pairs.items()} | pairs
        found = {}
        for line in lines_of(part.listing, ""):
            name = line.strip().replace("\\", "/").casefold()
            name = name.rpartition(".")[0] if IMAGES.holds(name) else name
            if (pair := pairs.get(name) or pairs.get(name.rpartition("/")[2])) is None:
                raise UserError(f"{part.listing} names {line!r}, which has no image or no labels.")
            found[pair.key] = pair
        return list(found.values())

    return splits.DatasetFormat(find, files_in)
