"""Made-up data that several tasks' tests share. Its names are markup, to catch unescaped text."""

import csv
import importlib
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import hornwork

COLOURS = {"<b>red & co": (220, 20, 20), "=1+$x_$": (20, 220, 20), "blé 青": (20, 20, 220)}
MARKUP = "<b>x</b>"
CYCLE = [MARKUP, "é", "0", *(f"<i>{n}" for n in range(9))]

TINY = {
    "image_size": 8,
    "width": 4,
    "blocks": (1,),
    "epochs": 12,
    "batch_size": 6,
    "learning_rate": 0.03,
}
TINY_TABLE = {"epochs": 3, "learning_rate": 0.02, "weight_decay": 0.0}
TINY_TEXT = {**TINY_TABLE, "epochs": 2, "batch_size": 8}
TINY_TEXT |= {"width": 16, "heads": 2, "depth": 1, "dropout": 0.0}
TINY_FLAGS = ["--image_size=8", "--width=4", "--blocks=1", "--non_local_after=1", "--epochs=2"]


def write_classes(root, count, colours=COLOURS, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = colour + rng.integers(-20, 20, (10, 12, 3))
            Image.fromarray(pixels.astype("uint8")).save(root / name / f"<i>{number}.png")
    return root


def write_splits(root):
    write_classes(root / "train", 8)
    write_classes(root / "val", 3, seed=1)
    return root


def noise(*shape):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


def encoded(image, kind="png", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def assert_serves(run, request, expected, read=lambda output: output):
    """Both `serve` and the default signature give what `predict` did."""
    model = served(run)
    tensors = {key: tf.constant(x) for key, x in request.items()}
    (by_signature,) = model.signatures["serving_default"](**tensors).values()
    for output in (model.serve(*request.values()), by_signature):
        np.testing.assert_allclose(read(output.numpy()), np.stack(expected), atol=1e-4)


def predict_images(run, folder, output=""):
    """A request of some of the folder's images, and the records that `predict` gives for them."""
    paths = sorted(x for x in Path(folder).rglob("*0.png") if x.parent.name != "masks")
    records = hornwork.predict(run, paths, output=output)
    assert [record["input"] for record in records] == list(map(str, paths))
    return {"images": np.stack([Image.open(x) for x in paths])}, records


def served(run):
    return tf.saved_model.load(str(run / "saved_model"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def tiny(name):
    """A task's module of made-up data. CONTRIBUTING.md says what it holds."""
    return importlib.import_module(f"tests.app.tasks.{name}.tiny")
