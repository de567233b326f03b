"""The commands that need a run of the `identify` task."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hornwork.commands.on_run import as_texts, open_run
from hornwork.core.errors import UserError
from hornwork.data import folders
from hornwork.data.images import layouts
from hornwork.tasks.identify import embedding, enrolment
from hornwork.tasks.identify.task import NO_THRESHOLD, Identify, threshold_of
from hornwork.training.devices import Devices
from hornwork.training.loading import load


def verify(
    run_dir: str | Path, first: str | Path, second: str | Path, **flags: Any
) -> dict[str, Any]:
    """Return whether two images show the same identity, as `same`, `similarity` and `threshold`.

    `flags` are those of `predict`, such as `threshold`.
    """
    task, metadata, connected = _open(run_dir, "verify", flags)
    if flags.get("gallery"):
        raise UserError("`verify` compares two images, and takes no --gallery. `predict` does.")
    if (threshold := threshold_of(task, metadata)) is None:
        raise UserError(NO_THRESHOLD)
    if any(Path(x).expanduser().is_dir() for x in (first, second)):
        raise UserError("`verify` takes two images, but one of the inputs is a folder.")
    entries = folders.list_inputs([str(first), str(second)], layouts.IMAGES)
    with connected.scope():
        rows, embeddings = embedding.embed_readable(task, load(run_dir), entries)
    if len(rows) < 2:
        raise UserError("`verify` needs both images, but one is unreadable. Fix or replace it.")
    similarity = float(embeddings[0] @ embeddings[1])
    return {"same": similarity >= threshold, "similarity": similarity, "threshold": threshold}


def enrol(
    run_dir: str | Path,
    gallery: str | Path,
    inputs: str | Path | Iterable[str | Path] = (),
    *,
    identity: str = "",
    remove: str | Iterable[str] = (),
    **flags: Any,
) -> dict[str, int]:
    """Create or update the gallery file that `predict` matches against.

    `inputs` hold one folder for each identity, or are images of `identity`. The identities in
    `remove` are removed first. `flags` are those of `predict`. Return the numbers of `identities`
    and `images` in the gallery, and of images `added` and `removed`.
    """
    task, _, connected = _open(run_dir, "enrol", flags)
    if not os.fspath(gallery):
        raise UserError("--gallery is required: the file to keep the embeddings in.")
    change = as_texts(inputs), identity, as_texts(remove)
    with connected.scope():
        return enrolment.update(task, load(run_dir), Path(gallery).expanduser(), *change)


def _open(run_dir: str | Path, command: str, flags: dict) -> tuple[Identify, Any, Devices]:
    task, metadata, connected = open_run(run_dir, "predict", flags)
    if not isinstance(task, Identify):
        raise UserError(f"`{command}` needs a run of identify, not of {metadata['task']}.")
    return task, metadata, connected
