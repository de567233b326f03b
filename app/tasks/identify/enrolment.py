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
from hornwork.tasks.options.images import LabelledImages


def embedded(task: LabelledImages, model: keras.Model, entries: Sequence[Entry]) -> Gallery:
    rows, embeddings = embedding.embed_readable(task, model, entries)
    kept = [entries[row] for row in rows]
    digests = list(map(gallery.digest_of, kept))
    return Gallery.of([x.class_name for x in kept], embeddings, [x.name for x in kept], digests)


def open_gallery(task: LabelledImages, model: keras.Model, given: str) -> Gallery:
    """A stored one, or else one that is embedded now."""
    if not gallery.is_stored(path := Path(absolute(given))):
        return embedded(task, model, embedding.list_identities(task, absolute(given)))
    if not (known := gallery.read(path, gallery.fingerprint(task, model))).identities:
        raise UserError(f"{path} holds nobody. Add people with `hornwork enrol`.")
    return known


def update(
    task: LabelledImages,
    model: keras.Model,
    path: Path,
    inputs: Sequence[str],
    identity: str,
    remove: Sequence[str],
) -> dict[str, int]:
    """Remove first, so that one call can replace a person's images. A failure changes nothing."""
    if path.is_dir() or format_of(path.name):
        raise UserError(f"--gallery={path} must name a file to write, such as people.gallery.")
    if not inputs and not path.exists():
        raise UserError(f"{path} does not exist. Give the images to enrol after the flags.")
    entries, model_fingerprint = _listed(task, inputs, identity), gallery.fingerprint(task, model)
    path = path.resolve()  # Replacing a link would leave the people in the file that it names.
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        atomic.remove_scratch(path.parent, path.name)
        nobody = Gallery.of([], np.zeros((0, model.backbone.output.shape[-1])), [], [])
        old = gallery.read(path, model_fingerprint) if path.exists() else nobody
        new = kept = _without(old, remove, path)
        if unseen := _unseen(entries, kept):
            new = kept.joined(embedded(task, model, unseen))
        if new is not old:
            gallery.write(path, new, model_fingerprint)
    return {
        "identities": len(new.identities),
        "images": len(new.images),
        "added": len(new.images) - len(kept.images),
        "removed": len(old.images) - len(kept.images),
    }


def _as_a_folders_name(identity: str) -> str:
    return unicodedata.normalize("NFC", identity)


def _listed(task: LabelledImages, inputs: Sequence[str], identity: str) -> list[Entry]:
    paths = [Path(absolute(x)) for x in inputs]
    if identity:
        if not identity.isprintable():
            raise UserError(f"--identity must be printable, not {identity!r}.")
        entries = folders.list_inputs(list(map(str, paths)), layouts.IMAGES)
        return [x._replace(class_name=_as_a_folders_name(identity)) for x in entries]
    for path in paths:
        if folders.is_flat(path, layouts.IMAGES):
            raise UserError(
                f"{path} has no folder for each identity. For one person's images, give "
                "--identity=NAME."
            )
    return [x for path in paths for x in embedding.list_identities(task, path)]


def _without(known: Gallery, given: Sequence[str], path: Path) -> Gallery:
    names = set(map(_as_a_folders_name, given))
    if unknown := sorted(names.difference(known.identities)):
        raise UserError(f"{path} has no {unknown[0]!r}.{suggestion(unknown[0], known.identities)}")
    return known.without(names) if names else known


def _unseen(entries: Sequence[Entry], known: Gallery) -> list[Entry]:
    owners, unseen = dict(zip(known.digests, known.owners, strict=True)), []
    pairs = set(zip(known.digests, known.owners, strict=True))
    for entry in entries:
        digest, name = gallery.digest_of(entry), entry.class_name
        if not digest or (digest, name) not in pairs:
            pairs.add((digest, name))
            unseen.append(entry)
            if digest and (other := owners.setdefault(digest, name)) != name:
                logger.warning(f"{entry.name} is now enrolled both as {other!r} and as {name!r}.")
    return unseen
