"""Which of a table's columns matter, by permutation importance (Breiman, 2001)."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from hornwork.report.sections import Section, spaced, text
from hornwork.tasks.shared.table_rows import Rows

_MAX_ROWS, _MAX_COLUMNS, _SHOWN, _BAR_WIDTH = 2000, 200, 20, 300


def increases(examples: Rows, loss_of: Callable[[Rows], float], molecule: str) -> dict[str, float]:
    """Return how much shuffling each column raises the loss. `molecule` names the SMILES column."""
    rows = spaced(len(examples), _MAX_ROWS)
    sample = dataclasses.replace(
        examples,
        table=examples.table.subset(rows),
        cells={kind: x[rows] for kind, x in examples.cells.items()},
        graphs=[examples.graphs[n] for n in rows] if molecule else [],
        targets=examples.targets[rows],
    )
    unshuffled = loss_of(sample)
    return {name: loss_of(x) - unshuffled for name, x in _shuffled(sample, molecule)}


def _shuffled(examples: Rows, molecule: str) -> Iterator[tuple[str, Rows]]:
    order = np.random.default_rng(0).permutation(len(examples))
    if molecule:
        yield molecule, dataclasses.replace(examples, graphs=[examples.graphs[n] for n in order])
    for kind, cells in examples.cells.items():
        for index, name in enumerate(getattr(examples.columns, kind)):
            changed = cells.copy()
            changed[:, index] = cells[order, index]
            yield name, dataclasses.replace(examples, cells={**examples.cells, kind: changed})


def section(examples: Rows, loss_of: Callable[[Rows], float], molecule: str) -> Section:
    title = "Columns that matter"
    if sum(x.shape[1] for x in examples.cells.values()) > _MAX_COLUMNS:
        return Section(title, f"Not measured for more than {_MAX_COLUMNS} columns.", "")
    ranked = sorted(increases(examples, loss_of, molecule).items(), key=lambda x: -x[1])[:_SHOWN]
    scale = _BAR_WIDTH / max(ranked[0][1], 1e-9)
    rows = "".join(
        f"<tr><th>{text(name)}</th><td>{x:+.3f}</td>"
        f'<td><div class="bar" style="width: {max(x, 0) * scale:.0f}px"></div></td></tr>'
        for name, x in ranked
    )
    note = (
        "How much the validation loss rises when a column's values are shuffled. This shows what "
        "the model relies on, and not what causes the target. Correlated columns share the credit."
    )
    return Section(title, note, f"<table>{rows}</table>")
