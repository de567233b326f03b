"""Paths as a run stores them."""

from pathlib import Path

BUILT_IN = "builtin:"


def absolute(path: str) -> str:
    return path if path.startswith(BUILT_IN) else str(Path(path).expanduser().resolve())
