"""Print pip's requirements for the lowest versions that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
print("\n".join(x.replace(">=", "==") for x in project["dependencies"]))
