"""The rule for all outputs: Hornwork replaces or deletes only what it wrote, and never an input."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from hornwork.core.errors import UserError


def own_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the files in `folder` that match `patterns`, the names that Hornwork writes."""
    return [x for pattern in patterns for x in sorted(folder.glob(pattern)) if not x.is_dir()]


def other_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the user's files: those under `folder` that match none of `patterns`."""
    written = set(own_files(folder, patterns))
    return [x for x in folder.rglob("*") if x not in written and (x.is_symlink() or not x.is_dir())]


def remove_empty_parents(files: Iterable[Path], top: Path) -> None:
    """Remove the folders below `top` that held `files` and are now empty."""
    folders = {x for file in files for x in file.parents if top in x.parents}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):  # The folder still holds the user's files.
            folder.rmdir()


class Inputs:
    """A command's inputs. `in` matches an input under any name, or a file in an input folder."""

    def __init__(self, input_paths: Iterable[str | Path]) -> None:
        # An input may be a sentence, which the system would refuse as a path.
        paths = filter(os.path.exists, map(os.path.expanduser, input_paths))
        self._inodes = {_inode(Path(x)) for x in paths}

    def __contains__(self, path: Path) -> bool:
        if not path.exists():
            return False
        return any(_inode(x) in self._inodes for x in [path, *path.resolve().parents])


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def refuse_inputs(outputs: Iterable[Path], input_paths: Iterable[str | Path], remedy: str) -> None:
    inputs = Inputs(input_paths)
    if (clash := next((x for x in outputs if x in inputs), None)) is not None:
        raise UserError(f"{clash} is an input of this command, and would be replaced. {remedy}")
