"""Fail if a wheel lacks a tracked source file: setuptools leaves unmapped folders out silently."""

import subprocess
import sys
import zipfile
from pathlib import PurePosixPath

NOT_SHIPPED = {".ci", ".github", "benchmarks", "docs", "examples", "scripts", "tests"}


def missing_files(wheel: str) -> list[str]:
    shipped = zipfile.ZipFile(wheel).namelist()
    tracked = subprocess.check_output(["git", "ls-files"], text=True).splitlines()
    return [
        name
        for name in tracked
        if "/" in name
        and PurePosixPath(name).parts[0] not in NOT_SHIPPED
        and f"hornwork/{name.removeprefix('app/')}" not in shipped
    ]


if __name__ == "__main__":
    if missing := missing_files(sys.argv[1]):
        sys.exit(f"The wheel lacks {', '.join(missing)}.")
