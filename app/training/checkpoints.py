"""Checkpoints: NumPy archives of whole arrays and one JSON text, so loading runs no code."""

import dataclasses
import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from hornwork.core import atomic
from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.core.upgrade import upgrade_checkpoint
from hornwork.ops.split_variables import SplitArray

FORMAT_VERSION = 2
_NAME = re.compile(r"step-(\d+)\.npz")

Value: TypeAlias = np.ndarray | SplitArray


class NamedArrays(dict[str, Value]):
    """The values of one group of variables, by the names that `variable_names` gives them."""

    def in_order(self, names: Sequence[str]) -> list[Value]:
        """Return the values for `names`. Raise if any name is missing or extra."""
        missing, extra = [x for x in names if x not in self], sorted(self.keys() - set(names))
        if missing or extra:
            raise UserError(
                "The checkpoint belongs to another model or optimizer. Missing from it: "
                f"{listed(missing, 5) or 'nothing'}. Extra in it: {listed(extra, 5) or 'nothing'}."
            )
        return [self[name] for name in names]


@dataclasses.dataclass
class Checkpoint:
    """The state that training resumes from.

    step: the number of batches trained on so far.
    history: a row for each finished epoch.
    settings: the values that must not change when training resumes.
    arrays: the values of "model", "optimizer", "metrics", the "best" weights, and the
        "rate" if a callback has set it.
    unvalidated: the last epoch's training metrics, if a bad file stopped its validation.
    """

    step: int
    history: list[dict[str, float]]
    settings: dict[str, Any]
    arrays: dict[str, NamedArrays]
    unvalidated: dict[str, float] | None = None


def saved(folder: Path) -> list[Path]:
    """Return the checkpoints in `folder`, oldest first."""
    return sorted((x for x in folder.glob("*") if _NAME.fullmatch(x.name)), key=_step)


def _step(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def save(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    groups = checkpoint.arrays
    record = {
        "format_version": FORMAT_VERSION,
        **{name: x for name, x in vars(checkpoint).items() if x is not None},
        "arrays": {name: list(group) for name, group in groups.items()},
    }
    arrays = {f"{name}/{key}": x for name, group in groups.items() for key, x in group.items()}
    folder.mkdir(exist_ok=True)
    with (
        atomic.replacing(folder / f"step-{checkpoint.step:08}.npz") as draft,
        zipfile.ZipFile(draft, "w") as archive,
    ):
        for name, value in {"record": np.array(json.dumps(record)), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _write_array(file, value)
    # Any later checkpoints were skipped as damaged, and must not displace good ones.
    kept = [x for x in saved(folder) if _step(x) <= checkpoint.step][-keep:]
    for path in set(saved(folder)) - set(kept):
        path.unlink()


def _write_array(file: IO[bytes], value: Value) -> None:
    """Write one .npy entry. A sharded array is streamed in blocks, to save host memory."""
    if not isinstance(value, SplitArray):
        np.save(file, value, allow_pickle=False)
        return
    header = {"descr": value.dtype.str, "fortran_order": False, "shape": value.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in value.blocks():
        file.write(block.tobytes())


def send_to_writer(groups: dict[str, NamedArrays]) -> None:
    """Join the reads of sharded arrays, in every process except the one that calls `save`."""
    for value in (
        x for group in groups.values() for x in group.values() if isinstance(x, SplitArray)
    ):
        for _ in value.blocks():
            pass


def latest(folder: Path) -> Checkpoint | None:
    """Return the newest undamaged checkpoint, or None if there are no checkpoints."""
    paths = saved(folder)
    for path in reversed(paths):
        try:
            return _read(path)
        except (UserError, MemoryError, PermissionError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise errors of many classes.
            logger.warning(f"Skipping {path}, which is damaged ({error}).")
    if paths:
        raise UserError(f"No checkpoint in {folder} can be read. Start over with --overwrite.")
    return None


def _read(path: Path) -> Checkpoint:
    with np.load(path, allow_pickle=False) as archive:  # The archive's checksums find damage.
        record = json.loads(archive["record"].item())
        if (version := record["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{path} has the newer format version {version}. Upgrade Hornwork.")
        record["arrays"] = upgrade_checkpoint(record, archive) or {
            group: NamedArrays({name: archive[f"{group}/{name}"] for name in names})
            for group, names in record["arrays"].items()
        }
    del record["format_version"]
    return Checkpoint(**record)
