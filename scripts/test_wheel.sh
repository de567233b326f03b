#!/usr/bin/env bash
# Install the wheel as a user would: outside the checkout, without extras, and so with the newest
# Keras. Then run the main job and the library's tests there, and the main job again under the
# lowest versions that pyproject.toml allows.
set -euo pipefail
python=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Building writes beside the sources, so it gets a copy.
mkdir "$work/source"
git ls-files -z | tar --null -T - -cf - | tar -xf - -C "$work/source"
"$python" -m venv "$work/venv"
"$work/venv/bin/pip" install build
"$work/venv/bin/python" -m build --outdir "$work/dist" "$work/source" > "$work/build.log" 2>&1 ||
    { cat "$work/build.log"; exit 1; }
"$python" scripts/check_wheel.py "$work"/dist/*.whl
"$python" scripts/lowest_versions.py > "$work/lowest.txt"
cp -r tests README.md docs pyproject.toml "$work"

cd "$work"
venv/bin/pip install dist/*.whl
export KERAS_BACKEND=tensorflow

train_digits() {
    "$1/bin/hornwork" train --preset=digits --json > scores.json
    "$1/bin/python" - <<'PYTHON'
import json
from importlib.metadata import version

recall = json.load(open("scores.json"))["recall_at_1"]
print(f"recall_at_1 is {recall:.4f} under Keras {version('keras')} and NumPy {version('numpy')}")
assert recall >= 0.98
PYTHON
}
train_digits venv

venv/bin/pip install hypothesis pytest
OMP_NUM_THREADS=1 venv/bin/pytest -q tests/library

"$python" -m venv lowest
lowest/bin/pip install --no-compile -r lowest.txt dist/*.whl
train_digits lowest
