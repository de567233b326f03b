"""Libraries that come with an extra."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

import keras

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion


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


@contextlib.contextmanager
def loading_preset(
    flag: str, preset: str, built_in: Sequence[str], purpose: str = ""
) -> Iterator[ModuleType]:
    """Give keras-nlp, to load the `preset` that `flag` names. A failure becomes one line."""
    hint = suggestion(preset, built_in)
    hub = require("keras_nlp", "nlp", f"{flag}={preset} is not built in.{hint} A preset")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield hub
    except Exception as error:  # The hubs' clients raise errors of many classes.
        raise UserError(
            f"Cannot load {flag}={preset}{purpose}: {' '.join(str(error).split())[:300]} The "
            f"built-in ones are {', '.join(built_in)}.{hint}"
        ) from None
