import numpy as np

from hornwork.tasks import Regress
from tests.app.examples import (
    MARKUP,
    TINY_TABLE,
    write_table,
)

DRUGS = {"C": 0, "CCO": 10, "c1ccccc1 ": 20}
TISSUES = {MARKUP: 0, "NA": 10, "blé": -10}

IN_REPORT = ["mut_<i>"]
VARIANT = (
    "torch",
    [
        "--precision=mixed_float16",
        "--loss=smooth_l1",
        "--number_embedding=2",
        "--number_scale=quantiles",
    ],
)


def responses(count):
    """A made-up drug screen, in which each kind of column matters."""
    rng = np.random.default_rng(count)
    yield "drug", "mut_a", "mut_<i>", "expr_a", "expr_b", "tissue", "ic50"
    for _ in range(count):
        drug, tissue = rng.choice(list(DRUGS)), rng.choice(list(TISSUES))
        mutations, levels = rng.integers(2, size=2), rng.normal(size=2).round(2)
        is_gap = rng.uniform() < 0.2
        effects = 10 * mutations[0] + (15 if is_gap else 5 * levels[0])
        response = 1000 + DRUGS[drug] + TISSUES[tissue] + effects
        yield drug, *mutations, "" if is_gap else levels[0], levels[1], tissue, response


def make(root):
    columns = {"target_column": "ic50", "smiles_column": "drug", "column_groups": ("mut*", "expr*")}
    data = write_table(root / "screen.csv", responses(300))
    columns |= {"number_scale": "standard", "number_embedding": 0, "dropout": 0, "monitor": ""}
    return Regress(data=data, width=16, depth=1, batch_size=24, repeats=5, **columns, **TINY_TABLE)


def has_learned(scores):
    return scores["r2"] > 0.95
