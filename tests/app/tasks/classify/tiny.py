from hornwork.tasks import Classify
from tests.app.examples import COLOURS, TINY, write_splits

IN_REPORT = [*COLOURS, "F1", "Constant: top5 at 1."]


def make(root):
    return Classify(data=write_splits(root), **TINY)


def has_learned(scores):
    return scores["top1"] > 0.95
