from hornwork.tasks import TranslateImages
from tests.app.examples import COLOURS, write_classes

RED, _, BLUE = COLOURS.values()

IN_REPORT = ["<i>0.png"]
VARIANT = ("torch", ["--precision=mixed_bfloat16"])


def make(root):
    write_classes(root, 12, {"trainA": RED, "trainB": BLUE})
    write_classes(root, 3, {"testA": RED, "testB": BLUE}, seed=1)
    sizes = {"image_size": 8, "generator_width": 4, "generator_blocks": 1, "batch_size": 6}
    return TranslateImages(data=root, epochs=12, learning_rate=0.01, repeats=2, **sizes)


def has_learned(scores):
    return scores["recognised"] > 0.95
