"""Two sets of images with no pairs, in the folders that CycleGAN's data has."""

from pathlib import Path

from hornwork.data import folders
from hornwork.data.folders import Entry
from hornwork.errors import UserError

DOMAINS = ("A", "B")


def list_domains(data: str) -> tuple[list[Entry] | None, list[Entry] | None]:
    """The training and the validation images, each with its domain as its class."""
    root = folders.existing_folder(data)
    training = _both(root, folders.TRAIN)
    validation = _both(root, folders.VALIDATION) or _both(root, ("test",))
    if not (training or validation):
        raise UserError(f"{data} needs the folders trainA and trainB.")
    return training, validation


def _both(root: Path, words: tuple[str, ...]) -> list[Entry] | None:
    found = {
        domain: folder
        for domain in DOMAINS
        if (folder := folders.subfolder(root, _names(words, domain)))
    }
    if len(found) == 1:
        raise UserError(f"{root} has {found.popitem()[1].name}, but not the other domain's folder.")
    entries = [x for name, folder in found.items() for x in folders.list_under(folder, root, name)]
    return entries or None


def _names(words: tuple[str, ...], domain: str) -> list[str]:
    return [word + joint + domain.lower() for word in words for joint in ("", "_", "-", " ")]
