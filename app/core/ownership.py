"""The rule for all outputs: Hornwork replaces or deletes only what it wrote, and never an input."""

import contextlib
import os
from collections.abc import Iterable, Sequence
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


def is_input(path: Path, inputs: Sequence[str | Path]) -> bool:
    """Whether an existing file is one of the inputs, by any name, or lies in one of them."""
    if not path.exists():
        return False
    # An input may be a sentence, which the system would refuse as a path.
    given = [x for x in map(os.path.expanduser, inputs) if os.path.exists(x)]  # noqa: PTH110
    return any(x.samefile(y) for x in [path, *path.resolve().parents] for y in given)


def refuse_inputs(outputs: Iterable[Path], inputs: Sequence[str | Path], remedy: str) -> None:
    if (clash := next((x for x in outputs if is_input(x, inputs)), None)) is not None:
        raise UserError(f"{clash} is an input of this command, and would be replaced. {remedy}")
