"""Atomic writes of files and folders."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX = ".writing-"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add `path` to an OSError that names no file or only a temporary one, as on a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and SCRATCH_PREFIX not in str(error.filename)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    The new file inherits the permissions of the old one. Until then, only its owner can read it.
    """
    with (
        naming(path),
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as scratch,
    ):
        draft = Path(scratch, path.name)
        yield draft
        for written in [draft, *draft.rglob("*")]:
            if written.is_file() and not written.is_symlink() and os.access(written, os.W_OK):
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        if draft.is_dir() and path.is_dir():  # A folder cannot be renamed over another.
            path.rename(Path(scratch, f"{path.name}.old"))
        draft.replace(path)


def remove_scratch(folder: Path, name: str = "") -> None:
    """Remove the temporary folders that killed writers left, or only those that hold `name`."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        if not name or os.path.lexists(scratch / name):
            shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
