"""Libraries that come with an extra."""

import importlib
from types import ModuleType

import keras

from hornwork.errors import UserError


def require(module: str, extra: str, needed_by: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except (ImportError, AttributeError) as error:  # The latter under too new a Keras.
        is_absent = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "")
        cause = f"does not import under Keras {keras.version()} ({error})"
        raise UserError(
            f"{needed_by} needs {module}, which {'is not installed' if is_absent else cause}. "
            f"Install Hornwork with its extra: pip install '.[{extra}]'"
        ) from None
