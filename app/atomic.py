"""Files and folders that appear whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX = ".writing-"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path to write to, which becomes `path` if the block succeeds."""
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        for written in [draft, *draft.rglob("*")]:
            if written.is_file():
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
        if draft.is_dir() and path.is_dir():  # A folder cannot be renamed over another.
            path.rename(scratch / f"{path.name}.old")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
