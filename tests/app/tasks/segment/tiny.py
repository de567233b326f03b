import numpy as np
from PIL import Image

from hornwork.tasks import Segment
from tests.app.examples import COLOURS, TINY

IN_REPORT = list(COLOURS)
FINE_TUNING = ["--head_first", "--head_epochs=1", "--backbone_rate=0.5", "--freeze_norms"]
VARIANT = ("jax", ["--precision=mixed_float16", "--devices=2", "--loss=edge_ohem", *FINE_TUNING])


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


def make(root):
    return Segment(data=write_segments(root), decoder_width=8, **{**TINY, "blocks": (1, 1)})


def has_learned(scores):
    return scores["mean_iou"] > 0.95
