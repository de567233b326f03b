"""Adding people to a stored gallery, and removing them."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import filelock
import keras
import numpy as np

from hornwork.core import atomic
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.data import folders
from hornwork.data.entries import Entry
from hornwork.data.images import layouts
from hornwork.data.images.shard_formats import format_of
from hornwork.flags.parsing import suggestion
from hornwork.tasks.identify import embedding, gallery
from hornwork.tasks.identify.gallery import Gallery
from hornwork.tasks.options.images import LabeledImages


def _embed_gallery(task: LabeledImages, model: keras.Model, entries: Sequence[Entry]) -> Gallery:
    rows, embeddings = embedding.embed_readable(task, model, entries)
    kept = [entries[row] for row in rows]
    digests = list(map(gallery.digest_of, kept))
    return Gallery.of([x.class_name for x in kept], embeddings, [x.name for x in kept], digests)


def open_gallery(task: LabeledImages, model: keras.Model, source: str) -> Gallery:
    """Read a gallery file, or embed a dataset of identities as a gallery."""
    if not gallery.is_stored(path := Path(absolute(source))):
        return _embed_gallery(task, model, embedding.list_identities(task, absolute(source)))
    if not (stored := gallery.read(path, gallery.fingerprint(task, model))).identities:
        raise UserError(f"{path} is an empty gallery. Add people with `hornwork enrol`.")
    return stored


def update(
    task: LabeledImages,
    model: keras.Model,
    path: Path,
    inputs: Sequence[str],
    identity: str,
    remove: Sequence[str],
) -> dict[str, int]:
    """Remove identities from a gallery file and then add images. A failure changes nothing.

    Removal comes first, so that one call can replace a person's images.
    """
    if path.is_dir() or format_of(path.name):
        raise UserError(f"--gallery={path} must name a file to write, such as people.gallery.")
    if not inputs and not path.exists():
        raise UserError(f"{path} does not exist. Give the images to enroll after the flags.")
    entries = _list_images(task, inputs, identity)
    model_fingerprint = gallery.fingerprint(task, model)
    path = path.resolve()  # Replacing a symlink would leave removed people in its target.
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        atomic.remove_scratch(path.parent, path.name)
        empty = Gallery.of([], np.zeros((0, model.backbone.output.shape[-1])), [], [])
        old = gallery.read(path, model_fingerprint) if path.exists() else empty
        new = kept = _without(old, remove, path)
        if new_entries := _new_entries(entries, kept):
            new = kept.joined(_embed_gallery(task, model, new_entries))
        if new is not old:
            gallery.write(path, new, model_fingerprint)
    return {
        "identities": len(new.identities),
        "images": len(new.images),
        "added": len(new.images) - len(kept.images),
        "removed": len(old.images) - len(kept.images),
    }


def _normalized(identity: str) -> str:
    """Normalize a name to NFC, as the names of class folders are."""
    return unicodedata.normalize("NFC", identity)


def _list_images(task: LabeledImages, inputs: Sequence[str], identity: str) -> list[Entry]:
    paths = [Path(absolute(x)) for x in inputs]
    if identity:
        if not identity.isprintable():
            raise UserError(f"--identity must be printable, not {identity!r}.")
        entries = folders.list_inputs(list(map(str, paths)), layouts.IMAGES)
        return [x._replace(class_name=_normalized(identity)) for x in entries]
    for path in paths:
        if folders.is_flat(path, layouts.IMAGES):
            raise UserError(
                f"{path} does not have one folder per identity. For one person's images, give "
                "--identity=NAME."
            )
    return [x for path in paths for x in embedding.list_identities(task, path)]


def _without(enrolled: Gallery, identities: Sequence[str], path: Path) -> Gallery:
    names = set(map(_normalized, identities))
    if unknown := sorted(names.difference(enrolled.identities)):
        raise UserError(
            f"{path} has no identity {unknown[0]!r}.{suggestion(unknown[0], enrolled.identities)}"
        )
    return enrolled.without(names) if names else enrolled


def _new_entries(entries: Sequence[Entry], enrolled: Gallery) -> list[Entry]:
    owners, new_entries = dict(zip(enrolled.digests, enrolled.owners, strict=True)), []
    pairs = set(zip(enrolled.digests, enrolled.owners, strict=True))
    for entry in entries:
        digest, name = gallery.digest_of(entry), entry.class_name
        if not digest or (digest, name) not in pairs:
            pairs.add((digest, name))
            new_entries.append(entry)
            if digest and (other := owners.setdefault(digest, name)) != name:
                logger.warning(f"{entry.name} is now enrolled both as {other!r} and as {name!r}.")
    return new_entries
