"""The rule for all outputs: Hornwork replaces or deletes only what it wrote, and never an input."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from hornwork.core.errors import UserError


def own_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the files in `folder` that have the names which Hornwork gives to its own."""
    return [x for pattern in patterns for x in sorted(folder.glob(pattern)) if not x.is_dir()]


def other_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the rest, which are the user's."""
    own = set(own_files(folder, patterns))
    return [x for x in folder.rglob("*") if x not in own and (x.is_symlink() or not x.is_dir())]


def remove_empty_parents(files: Iterable[Path], top: Path) -> None:
    """Remove the folders below `top` that held these files and hold nothing now."""
    folders = {x for file in files for x in file.parents if top in x.parents}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):  # It holds something of the user's.
            folder.rmdir()


class Inputs:
    """A command's inputs. `path in inputs` is true of one of them by any name, or a file in one."""

    def __init__(self, given: Iterable[str | Path]) -> None:
        # An input may be a sentence, which the system would refuse as a path.
        paths = filter(os.path.exists, map(os.path.expanduser, given))
        self._inodes = {_inode(Path(x)) for x in paths}

    def __contains__(self, path: Path) -> bool:
        if not path.exists():
            return False
        return any(_inode(x) in self._inodes for x in [path, *path.resolve().parents])


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def refuse_inputs(outputs: Iterable[Path], given: Iterable[str | Path], remedy: str) -> None:
    inputs = Inputs(given)
    if (clash := next((x for x in outputs if x in inputs), None)) is not None:
        raise UserError(f"{clash} is an input of this command, and would be replaced. {remedy}")
