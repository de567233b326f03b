"""Two unpaired sets of images, in CycleGAN's folder layout."""

from collections.abc import Collection
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.images import layouts

DOMAINS = ("A", "B")


def _find(data: str) -> splits.Splits[dict[str, Path]]:
    """Find each split's folders, one per domain."""
    root = folders.existing_folder(data)

    def folders_named(words: Collection[str]) -> dict[str, Path] | None:
        by_domain = {}
        for domain in DOMAINS:
            names = [x + sep + domain.lower() for x in words for sep in ("", "_", "-", " ")]
            if folder := folders.subfolder(root, names):
                by_domain[domain] = folder
        if len(by_domain) == 1:
            (folder,) = by_domain.values()
            raise UserError(f"{root} has {folder.name}, but not the other domain's folder. Add it.")
        return by_domain or None

    if not any(found_splits := splits.find(folders_named, or_else=[splits.TEST])):
        raise UserError(f"{data} needs the folders trainA and trainB.")
    return found_splits


def _images_in(split: dict[str, Path]) -> list[Entry]:
    """List a split's images, each with its domain as its class."""
    lists = (folders.list_under(x, x.parent, layouts.IMAGES, name) for name, x in split.items())
    return [entry for entries in lists for entry in entries]


FORMAT = splits.DatasetFormat(_find, _images_in)
