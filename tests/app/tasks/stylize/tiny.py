from hornwork.tasks import Stylize
from tests.app.examples import COLOURS, TINY, write_classes, write_splits

RED, _, BLUE = COLOURS.values()

IN_REPORT = ["<i>0.png"]
VARIANT = ("jax", ["--precision=mixed_float16", "--devices=2"])


def make(root):
    styles = write_classes(root / "styles", 3, {"red": RED, "blue": BLUE}, seed=1)
    style = {"style": styles / "blue/<i>0.png", "style_size": 8, "backbone": "resnet", "stages": 1}
    painting = {"generator_width": 4, "generator_blocks": 1, "learning_rate": 0.01, "repeats": 2}
    return Stylize(data=write_splits(root / "data"), **{**TINY, **painting, **style})


def has_learned(scores):
    return scores["style_loss_ratio"] < 0.2
