"""Which images or sounds a folder holds, and in which classes."""

import functools
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hornwork.console import say
from hornwork.data import images
from hornwork.data.splits import to_score
from hornwork.errors import UserError
from hornwork.tasks.base import BUILT_IN, absolute

TRAIN = ("train", "training")
VALIDATION = ("val", "valid", "validation")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


class Medium(NamedTuple):
    """A kind of file."""

    noun: str
    extensions: Collection[str]
    decode: Callable[[Path], Any]

    def holds(self, path: Path) -> bool:
        return path.suffix.lower() in self.extensions

    def among(self, files: Iterable[Path]) -> list[Path]:
        files = list(files)
        if others := [x for x in files if not self.holds(x)]:
            say(f"Not using {len(others):,} file(s) that are no {self.noun}, such as {others[0]}.")
        return list(filter(self.holds, files))


IMAGES = Medium("image", images.EXTENSIONS, images.decode)


class Entry(NamedTuple):
    name: str  # For people: the file's path.
    key: str  # The same wherever the folder is moved to.
    class_name: str
    decode: Callable[[], Any]


def list_splits(
    data: str, medium: Medium = IMAGES
) -> tuple[list[Entry] | None, list[Entry] | None]:
    """The training and the validation files. A folder of classes is all for training."""
    if data.startswith(BUILT_IN):
        return _built_in(data, medium), None
    training, validation = _split_folders(data)
    return (
        None if training is None else _classes(training, medium),
        None if validation is None else _classes(validation, medium),
    )


def list_training(data: str, with_classes: bool) -> list[Entry]:
    """The images of the train folder if there is one, and otherwise all."""
    if data.startswith(BUILT_IN):
        return [x if with_classes else x._replace(class_name="") for x in _built_in(data)]
    if with_classes:
        return _classes(next(filter(None, _split_folders(data))))
    root = existing_folder(data)
    return list_inputs([str(subfolder(root, TRAIN) or root)])


def list_validation(
    data: str, held_out: Sequence[str], is_own_data: bool, medium: Medium
) -> list[Entry]:
    """A val folder's files; or else those that the run `held_out`, if they are here; or all."""
    if data.startswith(BUILT_IN):
        entries = _built_in(data, medium)
    else:
        training, validation = _split_folders(data)
        if validation is not None and not (held_out and is_own_data):
            return _classes(validation, medium)
        entries = _classes(training or Path(data), medium)
    return to_score(entries, None, held_out, data, is_own_data)


def list_unlabelled(data: str) -> tuple[list[Entry] | None, list[Entry] | None]:
    """As `list_splits`, but with no classes. A folder with neither split is all training images."""
    if data.startswith(BUILT_IN):
        return list_training(data, with_classes=False), None
    root = existing_folder(data)
    parts = [subfolder(root, names) for names in (TRAIN, VALIDATION)]
    training, validation = (
        list_under(x, x) if x else None for x in (parts if any(parts) else [root, None])
    )
    return training, validation


def list_under(folder: Path, root: Path, class_name: str = "") -> list[Entry]:
    """The images in `folder`, with keys from `root` on."""
    if not (paths := IMAGES.among(files_under(folder))):
        raise UserError(f"{folder} holds no images.")
    return [_entry(path, root, class_name) for path in paths]


def list_gallery(data: str) -> list[Entry]:
    """All labelled images, of both splits if there are two."""
    return [entry for split in list_splits(absolute(data)) for entry in split or ()]


def list_inputs(inputs: Sequence[str], medium: Medium = IMAGES) -> list[Entry]:
    """The files named, and those in the folders named."""
    if not inputs:
        raise UserError("Give at least one input after the flags.")
    paths = []
    for path in (Path(given).expanduser() for given in inputs):
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        found = medium.among(files_under(path)) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} holds no {medium.noun}s.")
        paths += found
    return [_entry(path, path.parent, "", medium) for path in paths]


def existing_folder(data: str) -> Path:
    root = Path(data)
    if not root.is_dir():
        raise UserError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}.")
    return root


def _split_folders(data: str) -> tuple[Path | None, Path | None]:
    root = existing_folder(data)
    training, validation = subfolder(root, TRAIN), subfolder(root, VALIDATION)
    splits = [x for x in (training, validation) if x]
    # A class may be called "train" or "valid" too, but then it holds images rather than classes.
    if len(splits) < 2 and not any(x.is_dir() for split in splits for x in children(split)):
        return root, None
    for other in children(root):
        if other.is_dir() and other not in (training, validation):
            say(f"Not using {other}: it is neither the training nor the validation folder.")
    return training, validation


def subfolder(root: Path, names: Collection[str]) -> Path | None:
    found = [x for x in children(root) if x.is_dir() and x.name.lower() in names]
    if len(found) > 1:
        raise UserError(f"{root} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def children(folder: Path) -> list[Path]:
    visible = (x for x in folder.iterdir() if not x.name.startswith("."))
    return sorted(x for x in visible if x.name.lower() not in _CLUTTER)


def files_under(folder: Path, parents: tuple[str, ...] = ()) -> list[Path]:
    here = os.path.realpath(folder)
    if here in parents:
        raise UserError(f"{folder} links back to a folder that holds it.")
    return [
        file
        for child in children(folder)
        for file in (files_under(child, (*parents, here)) if child.is_dir() else [child])
    ]


def _classes(root: Path, medium: Medium = IMAGES) -> list[Entry]:
    contents = children(root)
    folders = [x for x in contents if x.is_dir()]
    if not folders:
        raise UserError(f"{root} has no class folders. Put each class's files in its own.")
    if loose := [x for x in contents if x.is_file() and medium.holds(x)]:
        say(f"Not using {len(loose):,} file(s) outside the class folders, such as {loose[0]}.")
    if {x.is_dir() for folder in folders for x in children(folder)} == {True}:
        say(f"Taking {folders[0].name} and the like for classes, though they hold only folders.")
    class_of = {}
    for folder in folders:
        files = files_under(folder)
        if not any(map(medium.holds, files)):
            kinds = ", ".join(medium.extensions)
            raise UserError(f"The class folder {folder} holds no {medium.noun}s ({kinds}).")
        class_of.update(dict.fromkeys(files, folder.name))
    return [_entry(path, root, class_of[path], medium) for path in medium.among(class_of)]


def _entry(path: Path, root: Path, class_name: str, medium: Medium = IMAGES) -> Entry:
    # macOS stores an accent apart from its letter, and other systems do not.
    key, class_name = (
        unicodedata.normalize("NFC", x) for x in (path.relative_to(root).as_posix(), class_name)
    )
    return Entry(str(path), key, class_name, functools.partial(medium.decode, path))


def _built_in(data: str, medium: Medium = IMAGES) -> list[Entry]:
    if data != f"{BUILT_IN}digits" or medium is not IMAGES:
        raise UserError(f"The only built-in data is the images {BUILT_IN}digits, not {data!r}.")
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None].repeat(3, axis=-1)
    return [
        Entry(f"digit {row}", f"{label}/{row}", str(label), pixels[row].copy)
        for row, label in enumerate(digits.target)
    ]
