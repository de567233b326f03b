"""The `export` command. It writes under TensorFlow, and keeps only exports that match the model."""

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
from hornwork.core.run_directory import FORMATS, Run, saved_model_files
from hornwork.exporting import portable, saved_model, serving_limits, warm_up
from hornwork.flags.fields import fields_of
from hornwork.tasks import registry, stored
from hornwork.tasks.base import Task
from hornwork.training.loading import load

# Relative to the largest output. A GPU's default matrix products keep only ten mantissa bits.
_TOLERANCE = 5e-3
_USER_ERROR_STATUS = 2


def export(
    run_dir: str | Path, format: str = "saved_model", *, task: str | type[Task] = "", **flags: Any
) -> Path:
    """Write the run as a `saved_model`, `onnx` or `litert`, check it, and return its path.

    A custom task must be named again as `task`. `flags` are task flags.
    """
    if format not in FORMATS:
        raise UserError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}.")
    run, name = Run(run_dir), FORMATS[format]
    served, path = _load_for_export(run, format, task, flags), run.exported(format)
    logger.info(f"Exporting the {name}.")
    with atomic.replacing(path) as draft:
        if keras.backend.backend() == "tensorflow":
            _write(format, served, draft)
        else:
            _write_in_new_process(run, format, flags, draft)
        if format == "saved_model":
            serving_limits.check(draft)
            difference = saved_model.largest_difference(served, draft)
        else:
            difference = portable.largest_difference(format, served, draft)
        if not difference <= _TOLERANCE:
            raise UserError(
                f"The {name} differs from the Keras model by {difference:.2g}, so it was not "
                f"kept. {run.model} is intact."
            )
        if format == "saved_model":
            _copy_user_files(path, draft)
            warm_up.write(served, draft)
    logger.info(f"The {name} matches the Keras model within {difference:.1e}.")
    return path


def _copy_user_files(old: Path, new: Path) -> None:
    """Copy files that the user added to the old export, such as those in assets.extra."""
    for file in ownership.other_files(old, saved_model_files(old)):
        (copy := new / file.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy, follow_symlinks=False)


def check_exportable(task: Task) -> None:
    if registry.name_of(task).startswith("__main__:") and keras.backend.backend() != "tensorflow":
        raise UserError(
            "On this backend a subprocess writes the SavedModel, and it cannot import "
            f"{type(task).__name__} from __main__. Put the class in a module."
        )


def _load_for_export(
    run: Run, format: str, custom_task: str | type[Task], flags: dict[str, Any]
) -> Any:
    task, _, metadata = stored.read(run, custom_task)
    refuse_unknown(flags, fields_of(type(task), command="export"), "export")
    task = dataclasses.replace(task, **flags)
    if format == "saved_model":
        return task.serving(load(run.path), metadata)
    if (spec := task.export_spec(load(run.path), metadata)) is None:
        raise UserError(
            f"--format={format} is for identify, classify, segment and keypoints. For a run of "
            f"{metadata['task']}, use --format=saved_model."
        )
    portable.require(format)
    return spec


def _write(format: str, served: Any, path: Path) -> None:
    if format == "saved_model":
        saved_model.write(served, path)
        serving_limits.remove_xla(path)
    else:
        portable.write(format, served, path)


def _write_in_new_process(run: Run, format: str, flags: dict[str, Any], path: Path) -> None:
    """Export in a TensorFlow subprocess, since JAX and torch cannot export dynamic shapes."""
    request = json.dumps([str(run.path), format, run.read_record()["task"], flags, str(path)])
    backend = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import _main; _main()", request],
        env={**os.environ, **backend, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if process.returncode == errno.ENOSPC:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if process.returncode == _USER_ERROR_STATUS:
        raise UserError(process.stderr.splitlines()[-1])
    if process.returncode:
        raise RuntimeError(f"Writing the {FORMATS[format]} failed:\n{process.stderr}")


def _main() -> None:
    run_dir, format, task, flags, path = json.loads(sys.argv[1])
    try:
        _write(format, _load_for_export(Run(run_dir), format, task, flags), Path(path))
    except UserError as error:
        logger.error(str(error))
        sys.exit(_USER_ERROR_STATUS)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            sys.exit(errno.ENOSPC)
        raise
