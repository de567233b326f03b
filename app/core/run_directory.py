"""The run directory. docs/command-line.md describes its format."""

import contextlib
import hashlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import filelock

from hornwork.core import atomic, ownership
from hornwork.core.errors import UserError
from hornwork.core.upgrade import upgrade_run
from hornwork.flags import files as flagfiles

FORMAT_VERSION = 2
FORMATS = {"saved_model": "SavedModel", "onnx": "ONNX model", "litert": "LiteRT model"}

# Every file that Hornwork writes into a run. Any other file there belongs to the user.
_SAVED_MODEL_FILES = ("saved_model.pb", "fingerprint.pb", "variables/variables.*", "assets/*")
# Users write warm-up requests too. The file is Hornwork's only while it matches the digest.
WARM_UP, WARM_UP_DIGEST = "assets.extra/tf_serving_warmup_requests", "warmup.sha256"
EVENT_FILES = "events.out.tfevents.*.hornwork"
_OWN_FILES = (
    "metrics.json",
    "history.csv",
    f"tensorboard/{EVENT_FILES}",
    "checkpoints/step-*[0-9].npz",
    "samples/epoch-*[0-9].png",
    "model.keras",
    "report.html",
    "model.onnx",
    "model.tflite",
    # These are removed last, so that a partly cleared directory is still recognized as a run.
    "run.flags",
    "run.json",
)


class Header(TypedDict):
    """The keys that every run.json has. The other keys are the `Metadata` of the run's task."""

    format_version: int
    task: str
    packages: dict[str, str]


class Run:
    """The paths in a run directory, and its lock."""

    def __init__(self, path: str | Path) -> None:
        if not str(path):
            raise UserError("--run_dir is required.")
        self.path = Path(path).expanduser()
        self.flags = self.path / "run.flags"
        self.record = self.path / "run.json"
        self.metrics = self.path / "metrics.json"
        self.history = self.path / "history.csv"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.samples = self.path / "samples"
        self.model = self.path / "model.keras"
        self.report = self.path / "report.html"
        self.saved_model = self.path / "saved_model"
        self.onnx = self.path / "model.onnx"
        self.litert = self.path / "model.tflite"
        self.replaced = self.path / "replaced.run"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the directory's write lock. The system releases the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another run is writing to {self.path}. Wait for it, or use another directory."
            ) from None
        with lock:
            atomic.remove_scratch(self.path)
            atomic.remove_scratch(self.checkpoints)
            yield

    def check_free(self, overwrite: bool) -> None:
        """Refuse a directory whose contents a new run would mix with or destroy."""
        if self.record.exists():
            self.read_record()  # Another program's run.json does not make this a run.
            if not overwrite:
                raise UserError(
                    f"{self.path} already holds a run. Choose another --run_dir, or pass --resume "
                    "to continue it, or --overwrite to replace it."
                )
        elif self.path.exists() and (not self.path.is_dir() or self._holds_other_files()):
            raise UserError(f"{self.path} exists and is not a run. Choose a new --run_dir.")

    def _holds_other_files(self) -> bool:
        return any(self.path.glob("[!.]*")) and not self.replaced.exists()

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("step-*.npz"))

    def move_to_replaced(self) -> None:
        """Clear the directory. A run with weights stays in `replaced` until a new run succeeds."""
        with tempfile.TemporaryDirectory(prefix=atomic.SCRATCH_PREFIX, dir=self.path) as scratch:
            old = Path(scratch)
            if self.model.exists() or self.has_checkpoints:
                later = (self.replaced / f"later-{n}" for n in itertools.count(1))
                old = next(x for x in itertools.chain([self.replaced], later) if not x.exists())
                old.mkdir()
            for file in (files := self.own_files()):
                moved = old / file.relative_to(self.path)
                moved.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, moved)  # A folder of the run may be a link to another disk.
            ownership.remove_empty_parents(files, self.path)

    def own_files(self) -> list[Path]:
        exported = ownership.own_files(self.saved_model, saved_model_files(self.saved_model))
        return exported + ownership.own_files(self.path, _OWN_FILES)

    def refuse_inputs(self, paths: Mapping[str, str]) -> None:
        """Refuse flags that name a file of this run, which a new run here would replace."""
        folder = self.path.resolve()
        # A parent folder, or the run directory itself as --data, does not read the run's files.
        inputs = [
            path
            for name, path in paths.items()
            if Path(path).is_relative_to(folder) and (name, Path(path)) != ("data", folder)
        ]
        ownership.refuse_inputs(self._with_replaced(), inputs, "Choose another --run_dir.")

    def _replaced_runs(self) -> list["Run"]:
        return [Run(x) for x in [*self.replaced.glob("later-*"), self.replaced]]

    def _with_replaced(self) -> list[Path]:
        return [file for run in [self, *self._replaced_runs()] for file in run.own_files()]

    def exported(self, format: str) -> Path:
        return getattr(self, format)

    def sample_at(self, epoch: int) -> Path:
        return self.samples / f"epoch-{epoch:04}.png"

    def finish(self) -> None:
        files = [file for run in self._replaced_runs() for file in run.own_files()]
        for file in files:
            file.unlink()
        ownership.remove_empty_parents(files, self.path)

    def read_record(self) -> Any:
        """Return run.json, upgraded: the `Header` and the task's metadata, in one dict."""
        record = self._stored_record()
        is_current = record["format_version"] == FORMAT_VERSION
        flags = [] if is_current or not self.flags.exists() else flagfiles.read(self.flags)
        return upgrade_run(record, flags)[0]

    def read_flags(self) -> list[str]:
        """Return the arguments in run.flags, in the current format."""
        return upgrade_run(self._stored_record(), flagfiles.read(self.flags))[1]

    def _stored_record(self) -> dict[str, Any]:
        if not self.record.is_file():
            raise UserError(f"{self.path} is not a run directory: it has no run.json.")
        try:
            record = json.loads(self.record.read_text(encoding="utf-8-sig"))
            is_newer = record["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{self.record} is damaged, or not Hornwork's: {error!r}") from None
        if is_newer:
            raise UserError(
                f"{self.path} has format version {record['format_version']}, and this Hornwork "
                f"reads up to {FORMAT_VERSION}. Upgrade Hornwork."
            )
        return record


def saved_model_files(folder: Path) -> list[str]:
    """Return the patterns of the files that Hornwork wrote into the SavedModel at `folder`."""
    requests, stored = folder / WARM_UP, folder / WARM_UP_DIGEST
    is_linked = requests.is_symlink() or requests.parent.is_symlink()
    are_present = requests.is_file() and stored.is_file() and not is_linked
    is_own = are_present and stored.read_bytes() == digest(requests)
    return [*_SAVED_MODEL_FILES, *([WARM_UP] if is_own else []), WARM_UP_DIGEST]


def digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def write_json(path: Path, value: Any) -> None:
    atomic.write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
