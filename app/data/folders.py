"""Listing of the images or audio files in a folder, and of their classes."""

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
    noun: str
    extensions: tuple[str, ...]

    def holds(self, path: str | Path) -> bool:
        return str(path).lower().endswith(self.extensions)

    def among(self, files: Sequence[Name], root: Path = Path()) -> list[Name]:
        if others := [x for x in files if not self.holds(x)]:
            first = root / others[0]
            logger.info(
                f"Not using {len(others):,} file(s) that are not {self.noun}s, such as {first}."
            )
        return list(filter(self.holds, files))


def class_folders(file_type: FileType) -> splits.DatasetFormat:
    """Return the format DATA/{train,val}/<class>/<file>, or DATA/<class>/<file>."""
    return splits.DatasetFormat(
        _find_class_folders, functools.partial(_classes, file_type=file_type)
    )


def list_under(
    folder: Path, root: Path, file_type: FileType, class_name: str = ""
) -> Sequence[Entry]:
    """List the files under `folder`, with keys relative to `root`."""
    if not (names := file_type.among(list(names_under(folder)), folder)):
        raise UserError(f"{folder} holds no {file_type.noun}s.")
    prefix = "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
    return Lazy(len(names), lambda row: entry(root, prefix + names[row], class_name))


def list_inputs(inputs: Sequence[str], file_type: FileType) -> list[Entry]:
    """List the given files, and the files under the given folders."""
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
    """Return whether `folder` holds files of this type and no subfolders."""
    contents = children(folder) if folder.is_dir() else [folder]
    return any(map(file_type.holds, contents)) and not any(x.is_dir() for x in contents)


def find_subfolders(data: str) -> splits.Splits[Path]:
    root = existing_folder(data)
    return splits.find(functools.partial(subfolder, root), whole=root)


def _find_class_folders(data: str) -> splits.Splits[Path]:
    root, found = Path(data), find_subfolders(data)
    split_folders = [x for x in found if x and x != root]
    # A class may be called "train" or "valid" too, but then it holds files rather than classes.
    if len(split_folders) < 2 and not any(
        x.is_dir() for split in split_folders for x in children(split)
    ):
        return splits.Splits(root, None)
    for other in children(root):
        if other.is_dir() and other not in [*split_folders, *splits.find_test(data)]:
            logger.info(f"Not using {other}: it is neither the training nor the validation folder.")
    return found


def subfolder(root: Path, names: Collection[str]) -> Path | None:
    matches = [x for x in children(root) if x.is_dir() and x.name.lower() in names]
    if len(matches) > 1:
        raise UserError(f"{root} has both {matches[0].name} and {matches[1].name}. Keep one.")
    return matches[0] if matches else None


def children(folder: Path) -> list[Path]:
    return [folder / x.name for x in _visible(folder)]


def _visible(folder: str | Path) -> list[os.DirEntry]:
    with os.scandir(folder) as found:
        visible = [x for x in found if x.name[0] != "." and x.name.lower() not in _CLUTTER]
    return sorted(visible, key=lambda x: os.path.normcase(x.name))


def files_under(folder: Path) -> list[Path]:
    return [folder / name for name in names_under(folder)]


def names_under(folder: Path, bar: tqdm | None = None) -> Iterator[str]:
    """Yield the file paths relative to `folder`, as strings: a million `Path`s are slow to make."""
    bar = progress("Listing files") if bar is None else bar

    def walk(path: str | Path, prefix: str, parents: tuple[str, ...]) -> Iterator[str]:
        if (here := os.path.realpath(path)) in parents:
            raise UserError(f"{path} links back to one of its parent folders. Remove the link.")
        for child in _visible(path):
            if child.is_dir():
                yield from walk(child.path, f"{prefix}{child.name}/", (*parents, here))
            else:
                bar.update()
                yield prefix + child.name

    return walk(folder, "", ())


def _classes(root: Path, file_type: FileType) -> Sequence[Entry]:
    contents = _visible(root)
    folders = [root / x.name for x in contents if x.is_dir()]
    if not folders:
        raise UserError(f"{root} has no class folders. Give each class its own subfolder.")
    if loose := [x.path for x in contents if x.is_file() and file_type.holds(x.name)]:
        logger.info(
            f"Not using {len(loose):,} file(s) outside the class folders, such as {loose[0]}."
        )
    names, bar = [], progress("Listing files")
    for folder in folders:
        class_files = [f"{folder.name}/{name}" for name in names_under(folder, bar)]
        if not any(map(file_type.holds, class_files)):
            extensions = ", ".join(file_type.extensions)
            raise UserError(f"The class folder {folder} holds no {file_type.noun}s ({extensions}).")
        names += class_files
    if all(name.count("/") > 1 for name in names):
        logger.info(
            f"Treating {folders[0].name} and its siblings as classes, though they hold only "
            "subfolders."
        )
    names = file_type.among(names, root)
    return Lazy(len(names), lambda row: entry(root, names[row], names[row].partition("/")[0]))


def entry(root: Path, name: str, class_name: str) -> Entry:
    path = name if str(root) == "." else os.path.join(root, name)  # noqa: PTH118
    # macOS stores names with decomposed accents (NFD), unlike other systems.
    key, class_name = unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", class_name)
    return Entry(path, key, class_name, lambda: open(path, "rb"))  # noqa: PTH123
