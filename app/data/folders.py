"""Which images or sounds a folder holds, and in which classes."""

import functools
import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from tqdm import tqdm

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.data.entries import Entry, Lazy

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")

Name = TypeVar("Name", str, Path)


class FileType(NamedTuple):
    """A kind of file."""

    noun: str
    extensions: tuple[str, ...]

    def holds(self, path: str | Path) -> bool:
        return str(path).lower().endswith(self.extensions)

    def among(self, files: Sequence[Name], root: Path = Path()) -> list[Name]:
        if others := [x for x in files if not self.holds(x)]:
            first = root / others[0]
            logger.info(
                f"Not using {len(others):,} file(s) that are no {self.noun}, such as {first}."
            )
        return list(filter(self.holds, files))


def class_folders(file_type: FileType) -> splits.DatasetFormat:
    """DATA/{train,val}/<class>/<file>, or DATA/<class>/<file>."""
    return splits.DatasetFormat(
        _find_class_folders, functools.partial(_classes, file_type=file_type)
    )


def list_under(
    folder: Path, root: Path, file_type: FileType, class_name: str = ""
) -> Sequence[Entry]:
    """The files in `folder`, with keys from `root` on."""
    if not (names := file_type.among(list(names_under(folder)), folder)):
        raise UserError(f"{folder} holds no {file_type.noun}s.")
    start = "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
    return Lazy(len(names), lambda row: entry(root, start + names[row], class_name))


def list_inputs(inputs: Sequence[str], file_type: FileType) -> list[Entry]:
    """The files named, and those in the folders named."""
    if not inputs:
        raise UserError("Give at least one input after the flags.")
    entries: list[Entry] = []
    for path in (Path(given).expanduser() for given in inputs):
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_dir():
            entries += list_under(path, path, file_type)
        else:
            entries.append(entry(path.parent, path.name, ""))
    return entries


def existing_folder(data: str) -> Path:
    root = Path(data)
    if not root.is_dir():
        raise UserError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}.")
    return root


def is_flat(folder: Path, file_type: FileType) -> bool:
    """Whether it holds such files and no folder."""
    contents = children(folder) if folder.is_dir() else [folder]
    return any(map(file_type.holds, contents)) and not any(x.is_dir() for x in contents)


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
            logger.info(f"Not using {other}: it is neither the training nor the validation folder.")
    return parts


def subfolder(root: Path, names: Collection[str]) -> Path | None:
    found = [x for x in children(root) if x.is_dir() and x.name.lower() in names]
    if len(found) > 1:
        raise UserError(f"{root} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def children(folder: Path) -> list[Path]:
    return [folder / x.name for x in _visible(folder)]


def _visible(folder: str | Path) -> list[os.DirEntry]:
    with os.scandir(folder) as found:
        visible = [x for x in found if x.name[0] != "." and x.name.lower() not in _CLUTTER]
    return sorted(visible, key=lambda x: os.path.normcase(x.name))


def files_under(folder: Path) -> list[Path]:
    return [folder / name for name in names_under(folder)]


def names_under(folder: Path, bar: tqdm | None = None) -> Iterator[str]:
    """The paths from `folder` on, as text, since a million `Path`s are slow to make."""
    bar = progress("Listing files") if bar is None else bar

    def walk(path: str | Path, start: str, parents: tuple[str, ...]) -> Iterator[str]:
        if (here := os.path.realpath(path)) in parents:
            raise UserError(f"{path} links back to a folder that holds it.")
        for child in _visible(path):
            if child.is_dir():
                yield from walk(child.path, f"{start}{child.name}/", (*parents, here))
            else:
                bar.update()
                yield start + child.name

    return walk(folder, "", ())


def _classes(root: Path, file_type: FileType) -> Sequence[Entry]:
    contents = _visible(root)
    folders = [root / x.name for x in contents if x.is_dir()]
    if not folders:
        raise UserError(f"{root} has no class folders. Put each class's files in its own.")
    if loose := [x.path for x in contents if x.is_file() and file_type.holds(x.name)]:
        logger.info(
            f"Not using {len(loose):,} file(s) outside the class folders, such as {loose[0]}."
        )
    names, bar = [], progress("Listing files")
    for folder in folders:
        own = [f"{folder.name}/{name}" for name in names_under(folder, bar)]
        if not any(map(file_type.holds, own)):
            kinds = ", ".join(file_type.extensions)
            raise UserError(f"The class folder {folder} holds no {file_type.noun}s ({kinds}).")
        names += own
    if all(name.count("/") > 1 for name in names):
        logger.info(
            f"Taking {folders[0].name} and the like for classes, though they hold only folders."
        )
    names = file_type.among(names, root)
    return Lazy(len(names), lambda row: entry(root, names[row], names[row].partition("/")[0]))


def entry(root: Path, name: str, class_name: str) -> Entry:
    path = name if str(root) == "." else os.path.join(root, name)  # noqa: PTH118
    # macOS stores an accent apart from its letter, and other systems do not.
    key, class_name = unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", class_name)
    return Entry(path, key, class_name, lambda: open(path, "rb"))  # noqa: PTH123
