"""The class names that a Hugging Face data set declares for its integer label columns."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

# A data set's description is optional, and other programs write files with the same names.
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)


def in_parquet(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Return the class names by column, from the metadata of a Parquet file's schema."""
    with contextlib.suppress(*_MALFORMED):
        return _in_features(json.loads((metadata or {})[b"huggingface"])["info"]["features"])
    return {}


def beside(path: Path) -> dict[str, list[str]]:
    """Return the class names by column, from the dataset_info.json or the card above a file."""
    for folder in path.absolute().parents[:3]:
        with contextlib.suppress(*_MALFORMED):
            return _in_features(json.loads((folder / "dataset_info.json").read_bytes())["features"])
        with contextlib.suppress(*_MALFORMED):
            front_matter = (folder / "README.md").read_text("utf-8").split("---\n")[1]
            # The base loader keeps names such as "no" as text.
            info = yaml.load(front_matter, yaml.BaseLoader)["dataset_info"]
            configs = info if isinstance(info, list) else [info]
            (config,) = [x for x in configs if x.get("config_name") in path.parts] or configs
            types = {
                x["name"]: x.get("dtype") or x.get("sequence") or x.get("list")
                for x in config["features"]
            }
            return _in_features(
                {name: x.get("class_label") for name, x in types.items() if isinstance(x, dict)}
            )
    return {}


def _in_features(features: dict[str, Any]) -> dict[str, list[str]]:
    # A list of labels, such as ner_tags, wraps the feature of its items.
    features = {
        name: x[0] if isinstance(x, list) else x and x.get("feature", x)
        for name, x in features.items()
    }
    found = {name: x["names"] for name, x in features.items() if x and "names" in x}
    return {
        name: [str(x[str(n) if isinstance(x, dict) else n]) for n in range(len(x))]
        for name, x in found.items()
    }
