"""Made-up images, which a tiny network can tell apart by colour."""

import json
from html.parser import HTMLParser

import numpy as np
import tensorflow as tf
from PIL import Image

COLOURS = {"<b>red & co": (220, 20, 20), "=1+$x_$": (20, 220, 20), "blé 青": (20, 20, 220)}
TINY = {
    "image_size": 8,
    "width": 4,
    "blocks": (1,),
    "epochs": 12,
    "batch_size": 6,
    "learning_rate": 0.03,
}
TINY_FLAGS = ["--image_size=8", "--width=4", "--blocks=1", "--non_local_after=1", "--epochs=2"]


def write_classes(root, count, colours=COLOURS, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = colour + rng.integers(-20, 20, (10, 12, 3))
            Image.fromarray(pixels.astype("uint8")).save(root / name / f"<i>{number}.png")
    return root


def write_masks(root, masks):
    """Each image shows its mask in the classes' colours."""
    colours = np.zeros((256, 3), "uint8")
    colours[:3] = list(COLOURS.values())
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, mask in enumerate(np.asarray(x, "uint8") for x in masks):
        Image.fromarray(colours[mask]).save(root / f"images/<i>{number}.png")
        Image.fromarray(mask).save(root / f"masks/<i>{number}.png")
    return root


def write_segments(root):
    rng = np.random.default_rng(0)
    for split, count in [("train", 24), ("val", 3)]:
        tiles = rng.choice([0, 1, 2, 255], (count, 3, 4))
        write_masks(root / split, tiles.repeat(3, axis=1).repeat(3, axis=2))
    (root / "classes.txt").write_text("\n".join(COLOURS), encoding="utf-8")
    return root


def write_poses(root):
    """Each keypoint is a dot of its colour."""
    rng = np.random.default_rng(0)
    for split, count in [("train", 24), ("val", 3)]:
        (root / split).mkdir(parents=True)
        images, annotations = [], []
        for number in range(count):
            points = np.stack([rng.permutation([4, 10, 16]), rng.integers(3, 15, 3)], axis=1)
            pixels = np.zeros((18, 21, 3), "uint8")
            for (x, y), colour in zip(points, COLOURS.values(), strict=True):
                pixels[y - 1 : y + 2, x - 1 : x + 2] = colour
            Image.fromarray(pixels).save(root / split / f"<i>{number}.png")
            images.append(
                {"id": number, "file_name": f"<i>{number}.png", "width": 21, "height": 18}
            )
            keypoints = np.pad(points, [(0, 0), (0, 1)], constant_values=2).ravel().tolist()
            box = {"bbox": [2, 1, 17, 15], "keypoints": keypoints}
            annotations.append({"id": number, "image_id": number, "category_id": 7, **box})
        categories = [{"id": 7, "name": "dots", "keypoints": list(COLOURS), "skeleton": [[1, 2]]}]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"{split}.json").write_text(json.dumps(content))
    return root


def write_pages(root):
    """Each line of text is a dark bar."""
    rng = np.random.default_rng(0)
    for split, count in [("train", 24), ("val", 3)]:
        for folder in ("images", "labels"):
            (root / split / folder).mkdir(parents=True)
        for number in range(count):
            pixels, lines = np.full((24, 22, 3), 255, "uint8"), []
            for top in rng.integers(0, 3, 2) + np.array([1, 13]):
                left, right, bottom = rng.integers(1, 5), rng.integers(16, 21), top + 8
                pixels[top:bottom, left:right] = 0
                lines.append(f"{left},{top},{right},{top},{right},{bottom},{left},{bottom},a, b")
            Image.fromarray(pixels).save(root / split / f"images/<i>{number}.png")
            (root / split / f"labels/<i>{number}.txt").write_text("\n".join(lines))
    return root


def write_domains(root):
    red, _, blue = COLOURS.values()
    write_classes(root, 12, {"trainA": red, "trainB": blue})
    return write_classes(root, 3, {"testA": red, "testB": blue}, seed=1)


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
