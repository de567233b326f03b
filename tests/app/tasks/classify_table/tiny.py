import numpy as np

from hornwork.tasks import ClassifyTable
from tests.app.examples import MARKUP, TINY_TABLE, write_table

IN_REPORT = [MARKUP, "Columns that matter"]
VARIANT = ("jax", ["--precision=mixed_bfloat16"])


def accounts(count):
    """The first number and the plan decide a class, of which one is rare. The rest is noise."""
    rng = np.random.default_rng(count)
    yield "a", "b", "c", "d", "plan", "target"
    for _ in range(count):
        numbers, plan = rng.normal(size=4).round(2), rng.choice(["=free", "paid"])
        common = MARKUP if plan == "paid" else "stays"
        yield *numbers, plan, "=rare" if numbers[0] > 1.2 else common


def make(root):
    data = write_table(root / "accounts.csv", accounts(300))
    sizes = {"width": 8, "depth": 1, "ensemble": 2, "trees": 40, "number_embedding": 2}
    return ClassifyTable(data=data, batch_size=24, repeats=3, monitor="", **sizes, **TINY_TABLE)


def has_learned(scores):
    return scores["accuracy_low"] > scores["accuracy_baseline"] and scores["macro_f1"] > 0.9
