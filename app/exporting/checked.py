"""Exports: each is written under the TensorFlow backend, and kept only if it matches the model."""

import dataclasses
import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import keras

from hornwork.core import atomic, ownership
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.options import refuse_unknown
from hornwork.core.run_directory import FORMATS, SAVED_MODEL_FILES, Run
from hornwork.exporting import portable, saved_model
from hornwork.flags.fields import fields_of
from hornwork.tasks import registry, stored
from hornwork.tasks.base import Task
from hornwork.training.loading import load

# Relative to the largest output. A GPU's default matrix products keep only ten bits.
_TOLERANCE = 5e-3
_REFUSED = 2


def export(
    run_dir: str | Path, format: str = "saved_model", *, task: str | type[Task] = "", **flags: Any
) -> Path:
    """Write the run as a `saved_model`, `onnx` or `litert`, check it, and return its path.

    `task` names the run's task again, if that is your own. `flags` are the task's.
    """
    if format not in FORMATS:
        raise UserError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}.")
    run, name = Run(run_dir), FORMATS[format]
    served, path = _served(run, format, task, flags), run.exported(format)
    logger.info(f"Exporting the {name}.")
    with atomic.replacing(path) as draft:
        if keras.backend.backend() == "tensorflow":
            _write(format, served, draft)
        else:
            _write_in_new_process(run, format, flags, draft)
        if format == "saved_model":
            difference = saved_model.largest_difference(served, draft)
        else:
            difference = portable.largest_difference(format, served, draft)
        if not difference <= _TOLERANCE:
            raise UserError(
                f"The {name} differs from the Keras model by {difference:.2g}, so it was not "
                f"kept. {run.model} is intact."
            )
        if format == "saved_model":
            _keep_the_users_files(path, draft)
    logger.info(f"The {name} matches the Keras model within {difference:.1e}.")
    return path


def _keep_the_users_files(old: Path, new: Path) -> None:
    """Such as the warm-up requests in assets.extra."""
    for file in ownership.other_files(old, SAVED_MODEL_FILES):
        (copy := new / file.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy, follow_symlinks=False)


def check_exportable(task: Task) -> None:
    if registry.name_of(task).startswith("__main__:") and keras.backend.backend() != "tensorflow":
        raise UserError(
            f"On this backend a second process writes the SavedModel, and must import "
            f"{type(task).__name__}. Put the class in a module."
        )


def _served(run: Run, format: str, named: str | type[Task], flags: dict[str, Any]) -> Any:
    task, _, metadata = stored.read(run, named)
    refuse_unknown(flags, fields_of(type(task), command="export"), "export")
    task = dataclasses.replace(task, **flags)
    if format == "saved_model":
        return task.serving(load(run.path), metadata)
    if (network := task.export_spec(load(run.path), metadata)) is None:
        raise UserError(
            f"--format={format} is for identify, classify, segment and keypoints. A run of "
            f"{metadata['task']} has its SavedModel."
        )
    portable.require(format)
    return network


def _write(format: str, served: Any, path: Path) -> None:
    if format == "saved_model":
        saved_model.write(served, path)
    else:
        portable.write(format, served, path)


def _write_in_new_process(run: Run, format: str, flags: dict[str, Any], path: Path) -> None:
    """Export from JAX or torch fails on free sizes, and a process has one backend for good."""
    request = json.dumps([str(run.path), format, run.read_record()["task"], flags, str(path)])
    backend = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import _answer; _answer()", request],
        env={**os.environ, **backend, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if process.returncode == errno.ENOSPC:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if process.returncode == _REFUSED:
        raise UserError(process.stderr.splitlines()[-1])
    if process.returncode:
        raise RuntimeError(f"Writing the {FORMATS[format]} failed:\n{process.stderr}")


def _answer() -> None:
    run_dir, format, task, flags, path = json.loads(sys.argv[1])
    try:
        _write(format, _served(Run(run_dir), format, task, flags), Path(path))
    except UserError as error:
        logger.error(str(error))
        sys.exit(_REFUSED)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            sys.exit(errno.ENOSPC)
        raise
