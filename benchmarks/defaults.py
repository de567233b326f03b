"""Hornwork's defaults beside a few lines of scikit-learn, on data that neither has seen.

    python -m benchmarks.defaults classify CLASS_FOLDERS --size=50 [--classes=A,B,C]
    python -m benchmarks.defaults classify_text FILE --size=600 --text=COLUMN --target=COLUMN
    python -m benchmarks.defaults regress FILE --size=800 --target=COLUMN [--drop=A,B] [--copies=3]
    python -m benchmarks.defaults classify_table sklearn:breast_cancer --size=300

Each seed draws `--size` examples (for photos, of each class), and scores on the others. The
baseline trains on all of them, and Hornwork holds some out. Flags after `--` go to Hornwork.
"""

import argparse
import csv
import json
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from PIL import Image
from sklearn import datasets, ensemble
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import hornwork
from hornwork.flags import parsing
from hornwork.flags.fields import fields_of
from hornwork.networks import backbone
from hornwork.tasks import registry
from hornwork.tasks.shared.recipes import RESNET

_FRESH_ROWS, _FRESH_TEXTS, _FRESH_PHOTOS = 5000, 800, 60
_HEADLINES = {"classify": "top1", "regress": "r2"}


class Trial(NamedTuple):
    flags: dict[str, Any]  # Those that name the data and its columns.
    fresh: Path
    baseline: float


def photos(options: argparse.Namespace, rng: np.random.Generator, work: Path) -> Trial:
    """The baseline is logistic regression on the averaged features of a frozen ResNet-18."""
    root = Path(options.data)
    for name in options.classes or sorted(x.name for x in root.iterdir()):
        files = rng.permutation(np.array(sorted((root / name).iterdir())))
        for part, chosen in zip(("data", "fresh"), np.split(files, [options.size]), strict=True):
            (work / part / name).mkdir(parents=True)
            for file in chosen if part == "data" else chosen[:_FRESH_PHOTOS]:
                shutil.copy(file, work / part / name)
    flags = backbone.Backbone(backbone=RESNET, image_size=224)
    network = keras.Model(*backbone.pooled_features(flags, "average"))

    def features_and_labels(part: str) -> tuple[np.ndarray, list[str]]:
        files = sorted((work / part).glob("*/*"))
        images = (Image.open(x).convert("RGB") for x in files)
        pixels = np.stack([np.asarray(x.resize((224, 224))) for x in images])
        return network.predict(pixels, verbose=0), [x.parent.name for x in files]

    model = LogisticRegression(max_iter=1000).fit(*features_and_labels("data"))
    return Trial(
        {"data": work / "data"}, work / "fresh", model.score(*features_and_labels("fresh"))
    )


def _read(options: argparse.Namespace) -> tuple[list[str], np.ndarray]:
    if options.data.startswith("sklearn:"):
        bunch = getattr(datasets, f"load_{options.data.removeprefix('sklearn:')}")()
        header = [*(f"x{n}" for n in range(bunch.data.shape[1])), "target"]
        return header, np.column_stack([bunch.data, bunch.target]).astype(str).astype(object)
    dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if ".tsv" in options.data else {}
    with Path(options.data).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, **dialect)  # type: ignore[arg-type]
    kept = [n for n, name in enumerate(header) if name not in options.drop]
    return [header[n] for n in kept], np.array(rows, object)[:, kept]


def _draw(
    options: argparse.Namespace, rng: np.random.Generator, work: Path, fresh: int
) -> tuple[list[str], np.ndarray]:
    """Write data.csv and fresh.csv. Return the header, and the rows of both in that order."""
    header, rows = _read(options)
    rows = rng.permutation(rows)[: options.size + fresh]
    given = rng.permutation(rows[: options.size].repeat(options.copies, axis=0))
    for name, part in [("data.csv", given), ("fresh.csv", rows[options.size :])]:
        with (work / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *part])
    return header, rows


def texts(options: argparse.Namespace, rng: np.random.Generator, work: Path) -> Trial:
    """The baseline is logistic regression on TF-IDF, of words or of characters, whichever wins."""
    header, rows = _draw(options, rng, work, _FRESH_TEXTS)
    x, y = (
        np.split(rows[:, header.index(n)], [options.size]) for n in (options.text, options.target)
    )
    models = [
        make_pipeline(TfidfVectorizer(analyzer=unit, ngram_range=sizes), LogisticRegression(C=10))
        for unit, sizes in [("word", (1, 2)), ("char_wb", (1, 4))]
    ]
    baseline = max(model.fit(x[0], y[0]).score(x[1], y[1]) for model in models)
    columns = {"text_column": options.text, "label_column": options.target}
    return Trial({"data": work / "data.csv", **columns}, work / "fresh.csv", baseline)


def _as_numbers(cells: np.ndarray) -> np.ndarray:
    try:
        return np.where(cells == "", "nan", cells).astype(float)
    except ValueError:
        return np.unique(cells, return_inverse=True)[1]


def tables(options: argparse.Namespace, rng: np.random.Generator, work: Path) -> Trial:
    """The baseline is scikit-learn's histogram-based gradient-boosted trees."""
    header, rows = _draw(options, rng, work, _FRESH_ROWS)
    numbers, target = np.column_stack(list(map(_as_numbers, rows.T))), header.index(options.target)
    x, y = (
        np.split(a, [options.size]) for a in (np.delete(numbers, target, 1), numbers[:, target])
    )
    kind = "Regressor" if options.task == "regress" else "Classifier"
    trees = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0).fit(x[0], y[0])
    flags = {"data": work / "data.csv", "target_column": options.target}
    return Trial(flags, work / "fresh.csv", trees.score(x[1], y[1]))


def compare(options: argparse.Namespace, flags: list[str], seed: int) -> dict[str, float]:
    prepare = {"classify": photos, "classify_text": texts}.get(options.task, tables)
    cls, name = registry.find(options.task), _HEADLINES.get(options.task, "accuracy")
    with tempfile.TemporaryDirectory() as folder:
        trial = prepare(options, np.random.default_rng(seed), Path(folder))
        task, run = cls(**trial.flags, **parsing.parse(flags, fields_of(cls))[0]), f"{folder}/run"
        started = time.perf_counter()
        reported = hornwork.train(task, run, seed=seed)[name]
        seconds = time.perf_counter() - started
        fresh = hornwork.evaluate(run, trial.fresh)
    scores = {"hornwork": fresh[name], "baseline": trial.baseline, "reported": reported}
    scores |= {x: fresh[x] for x in ["calibration_error"] if x in fresh}
    return {**scores, "seconds": seconds}


def main(arguments: list[str]) -> None:
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["classify", "classify_text", "regress", "classify_table"])
    parser.add_argument("data")
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--text", default="text")
    parser.add_argument("--target", default="target")
    for name in ("--classes", "--drop"):
        parser.add_argument(name, type=lambda x: x.split(","), default=[])
    options = parser.parse_args(own)
    logging.getLogger("hornwork").setLevel(logging.ERROR)
    results = [compare(options, arguments[len(own) + 1 :], seed) for seed in options.seeds]
    by_seed = {name: [round(x[name], 3) for x in results] for name in results[0]}
    print(json.dumps({name: [round(float(np.mean(x)), 3), x] for name, x in by_seed.items()}))


if __name__ == "__main__":
    main(sys.argv[1:])
