"""Print pip's requirements for the lowest versions that pyproject.toml allows.

Usage: lowest_versions.py [EXTRA ...]
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = (x for name in sys.argv[1:] for x in project["optional-dependencies"][name])
print("\n".join(x.replace(">=", "==") for x in [*project["dependencies"], *extras]))
