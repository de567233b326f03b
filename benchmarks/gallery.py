"""One query against stored galleries of a hundred and a million embeddings, start-up included.

python -m benchmarks.gallery RUN IMAGE
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hornwork
from hornwork.core.run_directory import Run
from hornwork.tasks import Identify, stored
from hornwork.tasks.identify import gallery

SIZES, IMAGES_OF_EACH, ROUNDS = (100, 1_000_000), 5, 3


def write_random(path: Path, size: int, width: int, fingerprint: str) -> None:
    embeddings = np.random.default_rng(0).standard_normal((size, width), np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    owners = [f"person {row // IMAGES_OF_EACH}" for row in range(size)]
    images = [f"/photographs/staff/{name}/{row}.jpg" for row, name in enumerate(owners)]
    digests = [f"{row:024x}" for row in range(size)]
    gallery.write(path, gallery.Gallery.of(owners, embeddings, images, digests), fingerprint)


def seconds_to_query(run: str, path: Path, image: str) -> float:
    command = ["hornwork", "predict", f"--run_dir={run}", f"--gallery={path}", image]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True)
    return time.perf_counter() - start


def main(run: str, image: str) -> None:
    task = stored.read(Run(run)).task
    assert isinstance(task, Identify)
    fingerprint = gallery.fingerprint(task, hornwork.load(run))
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{size}.gallery") for size in SIZES]
        for path, size in zip(paths, SIZES, strict=True):
            write_random(path, size, task.embedding_size, fingerprint)
        rounds = [[seconds_to_query(run, path, image) for path in paths] for _ in range(ROUNDS)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for path, size, seconds in zip(paths, SIZES, medians, strict=True):
            print(f"{size:>9,} embeddings, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s")
    print(f"ratio {medians[1] / medians[0]:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
