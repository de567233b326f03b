"""Loads saved models, with all of Hornwork's classes registered."""

import zipfile
from pathlib import Path

import keras

# Keras must know all of Hornwork's classes before it loads a file.
from hornwork import layers, losses, metrics, models  # noqa: F401
from hornwork.core import extras, frameworks
from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.training import muon, optimizer, schedules  # noqa: F401


def load(path: str | Path, compile: bool = True) -> keras.Model:
    """Load the model of a run directory, or a `.keras` file, with Keras' safe mode on."""
    frameworks.leave_gpus_to_the_backend()
    file = Path(path).expanduser()
    if file.suffix.lower() != ".keras" or file.is_dir():
        run = Run(path)
        run.read_record()
        if not (file := run.model).is_file():
            raise UserError(f"{file} does not exist. A run writes it when its training ends.")
    if not file.is_file():
        raise UserError(f"{file} does not exist.")
    if not zipfile.is_zipfile(file):
        raise UserError(f"{file} is damaged: it is not a complete .keras file.")
    try:
        model = keras.saving.load_model(file, compile=compile, safe_mode=True)
    except (ImportError, KeyError, TypeError, ValueError) as error:  # Such as an unknown class.
        cause = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        if "keras_nlp" in cause or "keras_hub" in cause:
            extras.require("keras_nlp", "nlp", str(file))
        raise UserError(f"Cannot load {file}: {' '.join(cause.split())[:500]}") from None
    # Keras stores JAX's "auto" as True, which on torch would cost minutes of `torch.compile`.
    if getattr(model, "compiled", False) and model.jit_compile:
        model.jit_compile = None  # Keras then chooses as it does for "auto".
    return model
