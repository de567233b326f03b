import json

import numpy as np
from PIL import Image

from hornwork.tasks import Keypoints
from tests.app.examples import (
    COLOURS,
    TINY,
)

IN_REPORT = list(COLOURS)
VARIANT = ("torch", ["--precision=mixed_bfloat16", "--flip", "--flip_average"])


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


def make(root):
    sizes = {**TINY, "blocks": (1, 1), "image_size": 16, "decoder_width": 8}
    return Keypoints(data=write_poses(root), heatmap_stride=1, sigma=1.0, repeats=2, **sizes)


def has_learned(scores):
    return scores["pck"] > 0.95
