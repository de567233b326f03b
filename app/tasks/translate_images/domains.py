"""Two sets of images with no pairs, in the folders that CycleGAN's data has."""

from collections.abc import Collection
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.images import layouts

DOMAINS = ("A", "B")


def _find(data: str) -> splits.Splits[dict[str, Path]]:
    """A part is a folder for each domain."""
    root = folders.existing_folder(data)

    def named(words: Collection[str]) -> dict[str, Path] | None:
        found = {}
        for domain in DOMAINS:
            names = [x + joint + domain.lower() for x in words for joint in ("", "_", "-", " ")]
            if folder := folders.subfolder(root, names):
                found[domain] = folder
        if len(found) == 1:
            (folder,) = found.values()
            raise UserError(f"{root} has {folder.name}, but not the other domain's folder.")
        return found or None

    if not any(parts := splits.find(named, or_else=[splits.TEST])):
        raise UserError(f"{data} needs the folders trainA and trainB.")
    return parts


def _images_in(part: dict[str, Path]) -> list[Entry]:
    """Each has its domain as its class."""
    lists = (folders.list_under(x, x.parent, layouts.IMAGES, name) for name, x in part.items())
    return [entry for entries in lists for entry in entries]


LAYOUT = splits.DatasetFormat(_find, _images_in)
