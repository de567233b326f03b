from hornwork.tasks import RecommendSocial
from tests.app.examples import CYCLE, TINY_TABLE, write

IN_REPORT = ["<i>"]
VARIANT = ("tensorflow", ["--precision=mixed_float16", "--devices=2"])


def make(root):
    """Two camps with opposite tastes. Each has a newcomer, who is known only by whom they trust."""
    rows = [(f"u{u}", x, 1 + 4 * ((u + n) % 2)) for u in range(20) for n, x in enumerate(CYCLE)]
    write(root / "ratings.txt", "".join(f"{u} {item} {rating}\n" for u, item, rating in rows))
    links = [(f"u{u}", f"u{(u + 2) % 20}") for u in range(20)] + [("new0", "u0"), ("new1", "u1")]
    write(root / "trust.txt", "".join(f"{a} {b} 1\n" for a, b in links))
    return RecommendSocial(
        data=root,
        embedding_size=16,
        dropout=0.0,
        shrinkage=0.05,
        batch_size=48,
        repeats=8,
        **TINY_TABLE,
    )


def has_learned(scores):
    return scores["rmse"] < 0.2
