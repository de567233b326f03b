"""The run directory. docs/command-line.md describes its format."""

import contextlib
import importlib.metadata
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from hornwork import __version__, atomic, tasks
from hornwork.errors import UserError
from hornwork.flags import files, parsing
from hornwork.flags.fields import changes, fields_of, fixed_values, pick, values_of
from hornwork.tasks import outside
from hornwork.tasks.base import Facts, Task
from hornwork.training.runtime import CLUSTER_FLAGS, Runtime

FORMAT_VERSION = 1
FORMATS = {"saved_model": "SavedModel", "onnx": "ONNX model", "litert": "LiteRT model"}


class Run:
    """The paths in a run directory, and the reading and writing of its description."""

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
        self._entries = [x for x in vars(self).values() if x is not self.path]
        self.replaced = self.path / "replaced.run"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when a process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another run is writing to {self.path}.") from None
        with held:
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
                    "to go on with it, or --overwrite to replace it."
                )
        elif self.path.exists() and (not self.path.is_dir() or self._holds_other_files()):
            raise UserError(f"{self.path} exists and is not a run. Choose a new --run_dir.")

    def _holds_other_files(self) -> bool:
        return any(self.path.glob("[!.]*")) and not self.replaced.exists()

    def check_resumable(self, task: Task, runtime: Runtime) -> Facts | None:
        """The facts of the run to go on with, or None if it has to start afresh."""
        if not any(self.checkpoints.glob("step-*.npz")):
            if self.model.exists():
                raise UserError(
                    f"{self.path} has finished and has no checkpoints. To train its model further, "
                    "give it as --init_from to a new run."
                )
            self.check_free(overwrite=True)
            return None
        old_task, old_runtime, facts = self.read()
        if type(old_task) is not type(task):
            raise UserError(f"Cannot resume with other flags: --task was {facts['task']}.")
        old, new = (
            {**fixed_values(x, type(task)), **fixed_values(y, Runtime)}
            for x, y in [(old_task, old_runtime), (task, runtime)]
        )
        if changed := changes(old, new, "--"):
            raise UserError(f"Cannot resume with other flags: {changed}.")
        return facts

    def set_aside(self) -> None:
        """Clear the way. A trained run waits in `replaced` until the new one has succeeded."""
        is_trained = self.model.exists() and not self.replaced.exists()
        with tempfile.TemporaryDirectory(prefix=atomic.SCRATCH_PREFIX, dir=self.path) as scratch:
            old = self.replaced if is_trained else Path(scratch)
            old.mkdir(exist_ok=True)
            # run.json goes last, so that the directory is a run for as long as it holds any.
            for entry in sorted(self._entries, key=lambda x: x in (self.flags, self.record)):
                if entry.exists():
                    entry.rename(old / entry.name)

    def exported(self, format: str) -> Path:
        return getattr(self, format)

    def sample_at(self, epoch: int) -> Path:
        return self.samples / f"epoch-{epoch:04}.png"

    def finish(self) -> None:
        shutil.rmtree(self.replaced, ignore_errors=True)

    def describe(self, task: Task, runtime: Runtime, facts: Facts) -> None:
        """Write run.json and run.flags."""
        name = tasks.name_of(task)
        packages = {x: importlib.metadata.version(x) for x in ("keras", "numpy", runtime.backend)}
        record = {
            "format_version": FORMAT_VERSION,
            "task": name,
            "packages": {"hornwork": __version__, **packages},
            **facts,
        }
        write_json(self.record, record)
        values = {"task": name, **values_of(task), **values_of(runtime)}
        stored = {name: x for name, x in values.items() if name not in CLUSTER_FLAGS}
        atomic.write_text(self.flags, files.render(stored))

    def read_record(self) -> dict[str, Any]:
        if not self.record.is_file():
            raise UserError(f"{self.path} is not a run directory: it has no run.json.")
        try:
            record = json.loads(self.record.read_text(encoding="utf-8-sig"))
            is_newer = record["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.record} is damaged, or not Hornwork's: {error!r}") from None
        if is_newer:
            raise UserError(
                f"{self.path} has format version {record['format_version']}, and this Hornwork "
                f"reads up to {FORMAT_VERSION}. Upgrade Hornwork."
            )
        return record

    def find_task(self, named: str | type[Task] = "") -> type[Task]:
        """The run's class. Code from outside is imported only if the user has `named` it."""
        stored = self.read_record().get("task", "")
        is_outside = not isinstance(named, str) or ":" in named
        name = outside.admit(named) if is_outside else named
        if name not in ("", stored):
            raise UserError(f"{self.path} is a run of {stored}, not of {name}.")
        return tasks.find(stored)

    def read(self) -> tuple[Task, Runtime, Facts]:
        """The task and the runtime as they were trained, and the facts about the data."""
        record = self.read_record()
        task_class = self.find_task()
        arguments = [x for x in files.read(self.flags) if not x.startswith("--task=")]
        values, _ = parsing.parse(arguments, fields_of(task_class, Runtime))
        return task_class(**pick(task_class, values)), Runtime(**pick(Runtime, values)), record


def write_json(path: Path, value: Any) -> None:
    atomic.write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
