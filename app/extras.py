"""Libraries that come with an extra."""

import importlib
from types import ModuleType

import keras

from hornwork.errors import UserError


def require(module: str, extra: str, needed_by: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except (ImportError, AttributeError) as error:  # The latter under too new a Keras.
        raise UserError(
            f"{needed_by} needs {module}, which does not import under Keras {keras.version()} "
            f"({error}). Install Hornwork with its extra: pip install '.[{extra}]'"
        ) from None
