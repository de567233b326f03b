"""Lay the source folders out as the one package they install as, in links, with no pip."""

import shutil
import sys
import tomllib
from pathlib import Path


def link_packages(root: Path, target: Path) -> None:
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    shutil.rmtree(target / "hornwork", ignore_errors=True)
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        for source in (root / folder).rglob("*"):
            if source.suffix not in (".py", ".pyi", ".html"):
                continue
            link = target.joinpath(*package.split("."), source.relative_to(root / folder))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


if __name__ == "__main__":
    link_packages(Path(__file__).resolve().parents[1], Path(sys.argv[1]))
