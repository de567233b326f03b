from hornwork.tasks import Generate
from tests.app.examples import COLOURS, write_splits

IN_REPORT = list(COLOURS)
VARIANT = ("tensorflow", ["--precision=mixed_float16", "--devices=2", "--mode=wgangp"])


def make(root):
    sizes = {"image_size": 8, "generator_width": 4, "noise_size": 4, "epochs": 12, "batch_size": 6}
    return Generate(
        data=write_splits(root), conditional=True, repeats=8, learning_rate=0.005, **sizes
    )


def has_learned(scores):
    return scores["recognised"] > 0.95
