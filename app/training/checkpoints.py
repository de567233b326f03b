"""Checkpoints: NumPy archives of whole arrays and one JSON text, so loading runs no code."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from hornwork.core import atomic
from hornwork.core.console import say
from hornwork.core.errors import UserError

FORMAT_VERSION = 1
_NAME = re.compile(r"step-(\d+)\.npz")


@dataclasses.dataclass
class Checkpoint:
    """
    step: the batches trained on so far.
    history: a row for each finished epoch.
    settings: what must be the same for training to go on from here.
    arrays: lists of values, for "model", "optimizer", "metrics", the "best" weights, and the
        "rate" if a callback has set it.
    unvalidated: the last epoch's training metrics, if a bad file stopped its validation.
    """

    step: int
    history: list[dict[str, float]]
    settings: dict[str, Any]
    arrays: dict[str, list[np.ndarray]]
    unvalidated: dict[str, float] | None = None


def saved(folder: Path) -> list[Path]:
    """The checkpoints in `folder`, oldest first."""
    return sorted((x for x in folder.glob("*") if _NAME.fullmatch(x.name)), key=_step)


def _step(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def save(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    groups = checkpoint.arrays
    record = {
        "format_version": FORMAT_VERSION,
        **{name: x for name, x in vars(checkpoint).items() if x is not None},
        "arrays": {name: len(group) for name, group in groups.items()},
    }
    arrays: dict[str, Any] = {
        f"{name}/{index}": x for name, group in groups.items() for index, x in enumerate(group)
    }
    folder.mkdir(exist_ok=True)
    with atomic.replacing(folder / f"step-{checkpoint.step:08}.npz") as draft:
        np.savez(draft, record=json.dumps(record), **arrays)
    # Any later ones were passed over as damaged, and must not push good ones out.
    kept = [x for x in saved(folder) if _step(x) <= checkpoint.step][-keep:]
    for path in set(saved(folder)) - set(kept):
        path.unlink()


def latest(folder: Path) -> Checkpoint | None:
    """The newest that is whole, or None if there is no checkpoint at all."""
    paths = saved(folder)
    for path in reversed(paths):
        try:
            return _read(path)
        except (UserError, MemoryError, PermissionError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise errors of many classes.
            say(f"Warning: passing over {path}, which is damaged ({error}).")
    if paths:
        raise UserError(f"No checkpoint in {folder} can be read. Start afresh with --overwrite.")
    return None


def _read(path: Path) -> Checkpoint:
    with np.load(path, allow_pickle=False) as archive:  # The archive's checksums find damage.
        record = json.loads(archive["record"].item())
        if (version := record.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"{path} has the newer format version {version}. Upgrade Hornwork.")
        record["arrays"] = {
            name: [archive[f"{name}/{index}"] for index in range(count)]
            for name, count in record["arrays"].items()
        }
    return Checkpoint(**record)
