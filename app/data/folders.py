"""Which images or sounds a folder holds, and in which classes."""

import functools
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hornwork.core.console import say
from hornwork.core.errors import UserError
from hornwork.data import splits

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


class Entry(NamedTuple):
    name: str  # For people: the file's path.
    key: str  # The same wherever the folder is moved to.
    class_name: str
    decode: Callable[[], Any]


def class_folders(medium: Medium) -> splits.Layout:
    """DATA/{train,val}/<class>/<file>, or DATA/<class>/<file>."""
    return splits.Layout(_find_class_folders, functools.partial(_classes, medium=medium))


def list_under(folder: Path, root: Path, medium: Medium, class_name: str = "") -> list[Entry]:
    """The files in `folder`, with keys from `root` on."""
    if not (paths := medium.among(files_under(folder))):
        raise UserError(f"{folder} holds no {medium.noun}s.")
    return [_entry(path, root, class_name, medium) for path in paths]


def list_inputs(inputs: Sequence[str], medium: Medium) -> list[Entry]:
    """The files named, and those in the folders named."""
    if not inputs:
        raise UserError("Give at least one input after the flags.")
    entries = []
    for path in (Path(given).expanduser() for given in inputs):
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_dir():
            entries += list_under(path, path, medium)
        else:
            entries.append(_entry(path, path.parent, "", medium))
    return entries


def existing_folder(data: str) -> Path:
    root = Path(data)
    if not root.is_dir():
        raise UserError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}.")
    return root


def find_subfolders(data: str) -> splits.Splits[Path]:
    root = existing_folder(data)
    return splits.find(functools.partial(subfolder, root), whole=root)


def _find_class_folders(data: str) -> splits.Splits[Path]:
    root, parts = Path(data), find_subfolders(data)
    named = [x for x in parts if x and x != root]
    # A class may be called "train" or "valid" too, but then it holds files rather than classes.
    if len(named) < 2 and not any(x.is_dir() for part in named for x in children(part)):
        return splits.Splits(root, None)
    for other in children(root):
        if other.is_dir() and other not in named:
            say(f"Not using {other}: it is neither the training nor the validation folder.")
    return parts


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


def _classes(root: Path, medium: Medium) -> list[Entry]:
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


def _entry(path: Path, root: Path, class_name: str, medium: Medium) -> Entry:
    # macOS stores an accent apart from its letter, and other systems do not.
    key, class_name = (
        unicodedata.normalize("NFC", x) for x in (path.relative_to(root).as_posix(), class_name)
    )
    return Entry(str(path), key, class_name, functools.partial(medium.decode, path))
