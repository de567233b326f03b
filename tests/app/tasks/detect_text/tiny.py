import numpy as np
from PIL import Image

from hornwork.tasks import DetectText
from tests.app.examples import TINY

IN_REPORT = ["<i>0.png"]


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


def make(root):
    sizes = {**TINY, "blocks": (1, 1), "image_size": 16, "decoder_width": 8}
    return DetectText(data=write_pages(root), repeats=3, **sizes)


def has_learned(scores):
    return scores["f1"] > 0.95
