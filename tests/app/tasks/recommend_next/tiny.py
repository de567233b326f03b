from hornwork.tasks import RecommendNext
from tests.app.examples import CYCLE, TINY_TABLE, write_table

IN_REPORT = ["<i>"]
VARIANT = ("jax", ["--precision=mixed_float16", "--devices=2"])


def make(root):
    """Each user goes round the cycle from some place. The rows are not in the order of time."""
    rows = [(f"u{u}", CYCLE[(u + t) % 12], 5 + t) for u in range(36) for t in range(5)]
    data = write_table(root / "events.csv", [("user", "item", "timestamp"), *rows[::-1]])
    return RecommendNext(
        data=data,
        embedding_size=16,
        max_length=3,
        dropout=0.0,
        batch_size=12,
        repeats=20,
        **TINY_TABLE,
    )


def has_learned(scores):
    return scores["ndcg_at_10"] > 0.95
