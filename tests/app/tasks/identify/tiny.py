from hornwork.tasks import Identify
from tests.app.examples import COLOURS, TINY, write_splits

IN_REPORT = list(COLOURS)


def make(root):
    return Identify(data=write_splits(root), non_local_after=(1,), embedding_size=8, **TINY)


def has_learned(scores):
    return scores["recall_at_1"] > 0.95
