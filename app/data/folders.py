"""Listing of the images or audio files in a folder, and of their classes."""

import contextlib
import functools
import itertools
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
# A repository keeps the pictures of its card in these.
PICTURE_FOLDERS = {"assets", "docs", "figures", "figs", "media", "examples", "samples", "static"}
_RUN_FILES = ("run.flags", "replaced.run", "study.journal")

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
    find = functools.partial(_find_class_folders, file_type=file_type)
    return splits.DatasetFormat(find, functools.partial(_classes, file_type=file_type))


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


def _find_class_folders(data: str, file_type: FileType) -> splits.Splits[Path]:
    root = existing_folder(data)
    base = unwrapped(root, file_type)
    roles, found = split_folders(base), splits.find(functools.partial(split_folder, base))
    used = list(filter(None, found))
    others = (
        [x for x in subfolders(base) if x not in used and roles.get(x) != "test"] if used else []
    )
    # A class may be called "train" or "valid" too, but then it holds files rather than classes.
    if not used or (others and len(used) < 2 and not subfolders(used[0])):
        logger.info(f"Reading {root} as class folders.")
        return splits.Splits(root, None)
    logger.info(f"Reading {' and '.join(map(str, used))} as class folders.")
    for other in others:
        logger.info(f"Not using {other}: it is neither the training nor the validation folder.")
    return found


def unwrapped(root: Path, file_type: FileType) -> Path:
    """Descend while one subfolder holds all files of this type, as in an unpacked archive."""
    inner = list(itertools.islice(holding(root, file_type), 2))
    is_wrapper = len(inner) == 1 and not splits.roles_among([inner[0].name])
    return unwrapped(inner[0], file_type) if is_wrapper else root


def holding(root: Path, file_type: FileType) -> Iterator[Path]:
    """Yield the subfolders with a file of this type at any depth, except a card's pictures."""
    bar, skipped = progress("Listing files"), PICTURE_FOLDERS if (root / "data").is_dir() else ()
    for x in _listed(root):
        is_data = x.is_dir() and x.name.lower() not in skipped and not _holds_only_runs(x)
        if is_data and any(map(file_type.holds, names_under(root / x.name, bar))):
            yield root / x.name


def split_folders(root: Path) -> dict[Path, str]:
    """Return the split of each subfolder that is named as one."""
    roles = splits.roles_among(x.name for x in _listed(root) if x.is_dir())
    return {root / x: role for x, role in roles.items() if not _holds_only_runs(root / x)}


def split_folder(root: Path, words: Collection[str]) -> Path | None:
    """Return the folder of the split that `words` name. As for every task, dev is not one."""
    role = splits.SPLIT_NAMES[min(words)]
    alike = {x.name.lower() for x, y in split_folders(root).items() if y == role} - set(splits.DEV)
    return subfolder(root, alike & set(words) or alike) if alike else None


def subfolders(folder: Path) -> list[Path]:
    return [folder / x.name for x in _visible(folder) if x.is_dir()]


def subfolder(root: Path, names: Collection[str]) -> Path | None:
    matches = [root / x.name for x in _listed(root) if x.name.lower() in names and x.is_dir()]
    matches = [x for x in matches if not _holds_only_runs(x)]
    if len(matches) > 1:
        raise UserError(f"{root} has both {matches[0].name} and {matches[1].name}. Keep one.")
    return matches[0] if matches else None


def children(folder: Path) -> list[Path]:
    return [folder / x.name for x in _visible(folder)]


def _listed(folder: str | Path) -> list[os.DirEntry]:
    with os.scandir(folder) as found:
        visible = [x for x in found if x.name[0] != "." and x.name.lower() not in _CLUTTER]
    return sorted(visible, key=lambda x: os.path.normcase(x.name))


def _visible(folder: str | Path) -> list[os.DirEntry]:
    return [x for x in _listed(folder) if not (x.is_dir() and _holds_only_runs(x))]


def _holds_only_runs(path: os.PathLike) -> bool:
    """Return whether `path` is a run directory, or a folder of them such as runs/."""
    folder = os.fspath(path)
    if any(os.path.exists(f"{folder}/{x}") for x in _RUN_FILES):  # noqa: PTH110
        return True
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        visible = (x for x in found if x.name[0] != ".")
        are_runs = (x.is_dir(follow_symlinks=False) and _holds_only_runs(x) for x in visible)
        # A run that has just started holds only its lock.
        return next(are_runs, os.path.exists(f"{folder}/.lock")) and all(are_runs)  # noqa: PTH110
    return False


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
    if len(folders) == 1 and subfolders(folders[0]) and folders[0].name in (root.name, "images"):
        return _classes(folders[0], file_type)  # As in seg_train/seg_train/<class>.
    _check_not_splits(root, [x.name for x in folders])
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


def _check_not_splits(root: Path, names: Sequence[str]) -> None:
    if not (roles := splits.roles_among(names)):
        return
    nested = [x for x in roles if subfolders(root / x)]
    plain = (root / x for x in names if x not in roles)
    kinds = {tuple(splits.words_of(x)) for x in roles}  # The classes may be test1 and test2.
    if (len(roles) == len(names) and len(kinds) > 1) or (
        nested and not all(map(subfolders, plain))
    ):
        raise UserError(
            f"{root / min(nested or roles)} is named as a split, and not as a class. Put the class "
            "folders in a folder named train, or give the labels in a table with --labels."
        )
    if splits.role_of(root.name) and len(roles) == 1:  # CIFAR's train folder has a class of trains.
        return
    logger.warning(
        f"Treating {', '.join(roles)} in {root} as a class, though the name suggests a split. "
        "Move the folder away if it is not a class."
    )


def entry(root: Path, name: str, class_name: str) -> Entry:
    path = name if str(root) == "." else os.path.join(root, name)  # noqa: PTH118
    # macOS stores names with decomposed accents (NFD), unlike other systems.
    key, class_name = unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", class_name)
    return Entry(path, key, class_name, lambda: open(path, "rb"))  # noqa: PTH123
