"""Enrolled identities with their embeddings, and the gallery file format."""

import dataclasses
import hashlib
import itertools
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from hornwork.core import atomic
from hornwork.core.errors import UserError
from hornwork.data.entries import Entry
from hornwork.data.images.shard_formats import format_of
from hornwork.metrics.identity import cosine_blocks
from hornwork.tasks.options.images import LabeledImages
from hornwork.training import state

FORMAT_VERSION = 1
_TEXTS = ("identities", "images", "digests")


@dataclasses.dataclass(frozen=True)
class Gallery:
    """One row per image. An identity's rows are contiguous, and begin at its entry in `starts`."""

    identities: list[str]
    starts: np.ndarray
    embeddings: np.ndarray
    images: list[str]
    digests: list[str]  # Content hashes, so that no image is enrolled twice.

    @classmethod
    def of(
        cls,
        owners: Sequence[str],
        embeddings: np.ndarray,
        images: Sequence[str],
        digests: Sequence[str],
    ) -> Self:
        rows = sorted(range(len(owners)), key=owners.__getitem__)
        groups = {name: len(list(x)) for name, x in itertools.groupby(rows, owners.__getitem__)}
        starts = np.cumsum([0, *groups.values()])[:-1]
        in_order = [images[x] for x in rows], [digests[x] for x in rows]
        return cls(list(groups), starts, embeddings[rows].astype(np.float32), *in_order)

    @property
    def owners(self) -> list[str]:
        """Each row's identity."""
        counts = np.diff(self.starts, append=len(self.images))
        return np.repeat(np.array(self.identities, object), counts).tolist()

    def joined(self, other: Self) -> Self:
        embeddings = np.concatenate([self.embeddings, other.embeddings])
        texts = self.images + other.images, self.digests + other.digests
        return self.of(self.owners + other.owners, embeddings, *texts)

    def without(self, identities: Collection[str]) -> Self:
        is_kept = np.array([x not in identities for x in self.owners], bool)
        columns = self.owners, self.images, self.digests
        owners, images, digests = (list(itertools.compress(x, is_kept)) for x in columns)
        return self.of(owners, self.embeddings[is_kept], images, digests)

    def matches(self, queries: np.ndarray, count: int) -> Iterator[list[dict[str, Any]]]:
        """Yield each query's `count` nearest identities, ranked by their most similar image."""
        count, ends = min(count, len(self.starts)), np.append(self.starts[1:], len(self.images))
        for _, block in cosine_blocks(queries, self.embeddings):
            for cosines in block:
                best = np.maximum.reduceat(cosines, self.starts)
                nearest = np.sort(np.argpartition(-best, count - 1)[:count])
                yield [
                    {
                        "identity": self.identities[n],
                        "similarity": float(best[n]),
                        "image": self.images[
                            self.starts[n] + cosines[self.starts[n] : ends[n]].argmax()
                        ],
                    }
                    for n in nearest[np.argsort(-best[nearest], kind="stable")]
                ]


def digest_of(entry: Entry) -> str:
    """Hash a file's contents. Return "" if it cannot be opened, which decoding reports later."""
    try:
        with entry.open() as file:
            return hashlib.blake2b(file.read(), digest_size=12).hexdigest()
    except OSError:
        return ""


def fingerprint(task: LabeledImages, model: keras.Model) -> str:
    """Hash the backbone weights and resizing flags, which determine an embedding."""
    digest = hashlib.blake2b(f"{task.image_size} {task.resize}".encode(), digest_size=16)
    for values in state.read(model.backbone.weights):
        digest.update(values.tobytes())
    return digest.hexdigest()


def is_stored(path: Path) -> bool:
    return path.is_file() and not format_of(path.name)


def write(path: Path, gallery: Gallery, model_fingerprint: str) -> None:
    # Strings are NUL-terminated, since a NumPy string array pads each to the longest.
    joined = {name: "\0".join([*getattr(gallery, name), ""]) for name in _TEXTS}
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": model_fingerprint,
        "starts": gallery.starts,
        "embeddings": gallery.embeddings,
        **{x: np.frombuffer(joined[x].encode(errors="surrogateescape"), np.uint8) for x in _TEXTS},
    }
    with atomic.replacing(path) as draft, draft.open("wb") as file:
        draft.chmod(0o600)  # Embeddings identify people.
        np.savez(file, **arrays)


def read(path: Path, model_fingerprint: str) -> Gallery:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            # If an array's header is damaged, NumPy may stop reading before the checksum.
            if zipfile.ZipFile(file).testzip():
                raise EOFError
            _check(path, int(stored["format_version"]), str(stored["model"]) == model_fingerprint)
            identities, images, digests = (
                stored[x].tobytes().decode(errors="surrogateescape").split("\0")[:-1]
                for x in _TEXTS
            )
            return Gallery(identities, stored["starts"], stored["embeddings"], images, digests)
    except (UserError, MemoryError, PermissionError, FileNotFoundError):
        raise
    except Exception:  # zipfile and NumPy raise errors of many classes.
        raise UserError(f"{path} is damaged, or is not a gallery from `hornwork enrol`.") from None


def _check(path: Path, version: int, is_same_model: bool) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has the newer gallery format {version}. Upgrade Hornwork.")
    if not is_same_model:
        raise UserError(
            f"{path} was embedded by another model, so this model cannot use it. "
            "Enroll its images again, into a new file."
        )
