"""Matching embeddings against a gallery, which a server reads again whenever its file changes."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from hornwork.core.errors import Unavailable, UserError
from hornwork.tasks.identify import gallery
from hornwork.tasks.identify.gallery import Gallery


class Matcher(NamedTuple):
    gallery: Gallery
    threshold: float

    def verdicts(self, embeddings: np.ndarray, count: int) -> Iterator[dict[str, Any]]:
        """Yield each embedding's identity, or None for a stranger, and its `count` best matches."""
        no_matches: list[list] = [[] for _ in embeddings]
        found = self.gallery.matches(embeddings, count) if self.gallery.images else no_matches
        for matches in found:
            is_unknown = not matches or matches[0]["similarity"] < self.threshold
            yield {
                "identity": None if is_unknown else matches[0]["identity"],
                "unknown": is_unknown,
                "threshold": self.threshold,
                "matches": matches,
            }


class WatchedGallery:
    """A gallery file whose images are named without their folders, which are the server's."""

    def __init__(
        self, path: Path, fingerprint: str, threshold_for: Callable[[Gallery], float]
    ) -> None:
        if not gallery.is_stored(path):
            raise UserError(
                f"A server needs a gallery file as --gallery, and {path} is none. Make one with "
                "`hornwork enrol`."
            )
        self._path, self._fingerprint, self._threshold_for = path, fingerprint, threshold_for
        self._version: tuple = ()
        self.current()

    def current(self) -> Matcher:
        """Return the file's gallery as it is now. An older one might name a removed person."""
        try:
            status = self._path.stat()
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if version != self._version:
                stored = gallery.read(self._path, self._fingerprint)
                names = [PureWindowsPath(x).name for x in stored.images]  # At either kind of slash.
                named = dataclasses.replace(stored, images=names)
                self._matcher, self._version = Matcher(named, self._threshold_for(named)), version
        except (OSError, UserError) as error:
            raise Unavailable(str(error)) from None
        return self._matcher
