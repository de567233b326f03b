"""How many strangers a gallery names, and how many of its own people, over random splits.

python -m benchmarks.strangers FACES [--splits=20] [-- FLAGS OF TRAIN]

FACES has a folder for each of 40 people or more. In each split, 25 go to `hornwork train`. The
next 5 or 10 are enrolled with half of their images, and all after the first 35 are strangers.
"""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

import hornwork
from hornwork.cli import main as command

_SPLITS = flags.DEFINE_integer("splits", 20, "How many random splits to try.", lower_bound=1)
_TRAINED, _GALLERIES = 25, (5, 10)


def _shares(people: Sequence[Path], seed: int, train_flags: Sequence[str]) -> list[list[float]]:
    """For each gallery, the shares of strangers named, and of the enrolled named rightly."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        data, run, gallery = (Path(folder, x) for x in ("faces", "run", "gallery"))
        for person in people[:_TRAINED]:
            shutil.copytree(person, data / person.name)
        preset = ["--preset=finetune", "--task=identify", f"--seed={seed}"]
        if command(["train", *preset, f"--data={data}", f"--run_dir={run}", *train_flags]):
            sys.exit(f"Training failed in split {seed}.")
        shares, queries = [], list[Path]()
        for first, last in zip((0, *_GALLERIES), _GALLERIES, strict=False):
            for person in people[_TRAINED + first : _TRAINED + last]:
                images = sorted(person.iterdir())
                for image in images[: len(images) // 2]:
                    (copy := Path(folder, "staff", person.name)).mkdir(parents=True, exist_ok=True)
                    shutil.copy(image, copy)
                queries += images[len(images) // 2 :]
            hornwork.enrol(run, gallery, Path(folder, "staff"))
            strangers = people[_TRAINED + max(_GALLERIES) :]
            records = hornwork.predict(run, [*queries, *strangers], gallery=gallery)
            is_right = [x["identity"] == Path(x["input"]).parent.name for x in records]
            named = np.mean([not x["unknown"] for x in records[len(queries) :]])
            shares.append([float(named), float(np.mean(is_right[: len(queries)]))])
        return shares


def main(arguments: Sequence[str]) -> None:
    if len(arguments) < 2:
        raise app.UsageError("Give the folder of faces.")
    people, results = sorted(x for x in Path(arguments[1]).iterdir() if x.is_dir()), []
    for seed in range(_SPLITS.value):
        order = np.random.default_rng(seed).permutation(len(people))
        results.append(_shares([people[x] for x in order], seed, arguments[2:]))
        print(f"Split {seed}: {results[-1]}", flush=True)
    for size, shares in zip(_GALLERIES, np.swapaxes(results, 0, 1), strict=True):
        named, right = (
            f"{x.mean():.1%} ± {x.std():.1%} ({x.min():.0%} to {x.max():.0%})" for x in shares.T
        )
        print(f"{size} people: strangers named {named}; enrolled named rightly {right}.")


if __name__ == "__main__":
    app.run(main)
