"""The folder that `predict` writes masks and images to."""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from hornwork.core import atomic, ownership
from hornwork.core.errors import UserError


class Outputs:
    """The folder that a task's `predict` writes to, if the task `writes_files`.

    The folder is created with its first file. The default is the first unused `predictions-N`.
    """

    def __init__(
        self, folder: str | Path = "", overwrite: bool = False, inputs: Sequence[str] = ()
    ) -> None:
        defaults = (Path(f"predictions{f'-{n}' if n > 1 else ''}") for n in itertools.count(1))
        self.folder = Path(folder or next(x for x in defaults if not x.exists())).expanduser()
        if self.folder.is_file() or self.folder.suffix.lower() in (
            ".json",
            ".jsonl",
            ".png",
            ".csv",
        ):
            raise UserError(
                f"This task writes several files, so --output={folder} must be a folder."
            )
        if any(self.folder.glob("[!.]*")) and not overwrite:
            raise UserError(f"{self.folder} is not empty. Name a new folder, or pass --overwrite.")
        self._taken: set[str] = set()
        self._inputs = ownership.Inputs(inputs)

    def _path(self, stem: str, suffix: str) -> Path:
        """Return a path that is neither an input nor already used, even if case is ignored."""
        stem = re.sub(r"[/\\\0]", "_", stem)
        names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        free = (x for x in names if x.casefold() not in self._taken)
        name = next(x for x in free if self.folder / x not in self._inputs)
        self._taken.add(name.casefold())
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def save_image(self, stem: str, kind: str, image: Image.Image) -> str:
        """Write STEM_KIND.png, with a number if that name is taken, and return its path."""
        path = self._path(stem, f"_{kind}.png")
        with atomic.replacing(path) as draft:
            image.save(draft)
        return str(path)

    def save_json(self, stem: str, value: Any) -> str:
        """Write STEM.json, with a number if that name is taken, and return its path."""
        atomic.write_text(path := self._path(stem, ".json"), json.dumps(value) + "\n")
        return str(path)
