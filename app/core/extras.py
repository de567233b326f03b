"""Imports of optional dependencies, and loading of keras-nlp presets."""

import contextlib
import importlib
import importlib.metadata
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion


def require(module: str, extra: str, needed_by: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except (ImportError, AttributeError) as error:  # AttributeError: Keras is too new.
        is_absent = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "")
        cause = f"does not import under Keras {importlib.metadata.version('keras')} ({error})"
        raise UserError(
            f"{needed_by} needs {module}, which {'is not installed' if is_absent else cause}. "
            f"Install Hornwork with its extra: pip install '.[{extra}]'"
        ) from None


@contextlib.contextmanager
def loading_preset(
    flag: str, preset: str, built_in: Sequence[str], purpose: str = ""
) -> Iterator[ModuleType]:
    """Yield keras-nlp to load the `preset` that `flag` names. Turn any failure into a UserError."""
    hint = suggestion(preset, built_in)
    hub = require("keras_nlp", "nlp", f"{flag}={preset} is not built in.{hint} A preset")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield hub
    except Exception as error:  # The hubs' clients raise errors of many classes.
        others = f" The built-in ones are {', '.join(built_in)}.{hint}" if built_in else ""
        cause = _hub_error(preset) or " ".join(str(error).split())[:300]
        if "Unknown preset identifier" in cause:
            cause = "it is not a folder, a keras-nlp preset or an hf://OWNER/NAME address."
        raise UserError(f"Cannot load {flag}={preset}{purpose}: {cause}{others}") from None


def download_preset(flag: str, preset: str) -> None:
    """Make sure that a preset from Hugging Face can be loaded, or raise a UserError."""
    require("keras_nlp", "nlp", f"Loading {preset}")
    with loading_preset(flag, preset, ()):
        from huggingface_hub import hf_hub_download

        for name in ("config.json", "model.safetensors"):
            hf_hub_download(preset.removeprefix("hf://"), name)


def transformers_config(preset: str, name: str) -> dict[str, Any] | None:
    """Return the preset's Hugging Face Transformers JSON file `name`, or None if it has none."""
    from huggingface_hub import errors, hf_hub_download

    try:
        if preset.startswith("hf://"):
            return json.loads(
                Path(hf_hub_download(preset.removeprefix("hf://"), name)).read_bytes()
            )
        return json.loads(Path(preset, name).read_bytes())
    except (FileNotFoundError, errors.EntryNotFoundError):
        return None


def _hub_error(preset: str) -> str:
    """Ask the hub why loading failed, since keras-nlp reports no answer as a missing file."""
    from huggingface_hub import errors, hf_hub_download

    try:
        if preset.startswith("hf://"):
            hf_hub_download(preset.removeprefix("hf://"), "config.json")
    except errors.GatedRepoError:
        return "the model is gated. Request access on its Hugging Face page, and set HF_TOKEN."
    except errors.RepositoryNotFoundError:
        return "the hub has no such model, or you do not have access to it."
    except (OSError, ValueError, errors.EntryNotFoundError) as error:
        responses = (getattr(x, "response", None) for x in (error, error.__cause__))
        if status := max(getattr(x, "status_code", 0) for x in responses):
            return f"it is not on this machine, and the hub answers with status {status}."
        if isinstance(error, errors.LocalEntryNotFoundError):
            return "it is not on this machine, and the hub cannot be reached."
    return ""
