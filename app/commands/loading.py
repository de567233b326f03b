"""Stored models, with all of Hornwork's classes registered."""

import zipfile
from pathlib import Path

import keras

from hornwork import layers, losses, metrics, models  # noqa: F401
from hornwork.errors import UserError
from hornwork.runs import Run
from hornwork.training import muon, optimizer, schedules  # noqa: F401


def load(path: str | Path) -> keras.Model:
    """Load the model of a run directory, or a `.keras` file, with Keras' safe mode on."""
    file = Path(path).expanduser()
    if file.suffix != ".keras" or file.is_dir():
        run = Run(path)
        run.read_record()
        file = run.model
    if not file.is_file():
        raise UserError(f"{file} does not exist. A run writes it when its training ends.")
    if not zipfile.is_zipfile(file):
        raise UserError(f"{file} is damaged: it is not a whole .keras file.")
    return keras.saving.load_model(file, safe_mode=True)
