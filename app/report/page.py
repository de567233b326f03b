"""The report page: scores, curves, the task's own sections, and flags."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hornwork.core import atomic
from hornwork.core.run_directory import Run
from hornwork.report import samples
from hornwork.report.meanings import meaning_of
from hornwork.report.sections import Section, plot, table, text, without_folders

_COLUMNS = 4
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 1100px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.6em 0 0.2em } p { margin: 0 0 0.8em; color: #566070 }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th { white-space: nowrap }
th, td { padding: 0.2em 0.8em; text-align: left; border-bottom: 1px solid #dde2ea }
.matrix th, .matrix td { padding: 0.15em 0.4em; text-align: right; font-size: 13px }
.matrix td { min-width: 1.3em; text-align: center }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left; border: 0 }
.plot { max-width: 100% } .bar { height: 0.9em; background: #1f77b4 }
.cards { display: flex; flex-wrap: wrap; gap: 10px; margin-bottom: 10px }
figure { margin: 0; width: 120px; font-size: 12px; overflow-wrap: anywhere }
.wide { width: 264px } .picture { width: 100%; image-rendering: pixelated }
.thumbnail { width: 80px; height: 80px; object-fit: contain; image-rendering: pixelated;
             border: 3px solid #dde2ea }
.right .thumbnail { border-color: #1b8a5a } .wrong .thumbnail { border-color: #d1402f }
.passage { margin-bottom: 0.8em; padding-left: 0.8em; border-left: 3px solid #dde2ea;
           overflow-wrap: anywhere }
mark { background: #dcebfb } mark small { color: #1d5ea8; font-weight: 600 }
pre { columns: 3 18em; font-size: 13px; white-space: pre-wrap; overflow-wrap: anywhere }
"""


def data_section(rows: Sequence[tuple[str, str]]) -> Section:
    cells = "".join(f"<tr><th>{text(name)}</th><td>{text(x)}</td></tr>" for name, x in rows)
    return Section("Data", "What Hornwork read.", f"<table>{cells}</table>")


def scores_section(
    validation: Mapping[str, float], metrics: Mapping[str, float], notes: Sequence[str]
) -> Section:
    """Return each score with its meaning, and with the test split's value if `metrics` has one."""
    # Detailed scores, such as iou/road, are left to the task's own sections.
    names = [x for x in validation if "/" not in x]
    prefixes = (
        {"validation": "", **({"test": "test_"} if f"test_{names[0]}" in metrics else {})}
        if names
        else {}
    )
    rows = [
        [
            name,
            *(f"{metrics.get(x + name, math.nan):.4f}" for x in prefixes.values()),
            meaning_of(name),
        ]
        for name in names
    ]
    note = " ".join(notes) or "The saved model's validation scores."
    return Section("Scores", note, table(["score", *prefixes, "meaning"], rows))


def write_report(
    run: Run,
    opening: Sequence[Section],
    history: Sequence[Mapping[str, float]],
    task_sections: Sequence[Section],
) -> None:
    lines = (x.partition("=") for x in run.flags.read_text(encoding="utf-8").splitlines())
    flags = "\n".join(text(f"{name}={without_folders(value)}") for name, _, value in lines)
    grids = [path for row in history if (path := run.sample_at(int(row["epoch"]))).exists()]
    sections = [
        *opening,
        _curves(history),
        *([samples.by_epoch(grids)] if grids else []),
        *task_sections,
        Section("Flags", "From run.flags, with folders removed from paths.", f"<pre>{flags}</pre>"),
    ]
    write(run.report, f"Hornwork run: {run.path.resolve().name}", sections)


def write(path: Path, title: str, sections: Sequence[Section]) -> None:
    title = text(title)
    body = "\n".join(
        f"<section><h2>{text(x.title)}</h2><p>{text(x.note)}</p>{x.html}</section>"
        for x in sections
    )
    atomic.write_text(
        path,
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{_STYLE}</style></head>\n<body><h1>{title}</h1>\n{body}\n</body></html>\n",
    )


def _curves(history: Sequence[Mapping[str, float]]) -> Section:
    """Plot each metric by epoch. A constant one, such as top-5 of five classes, is only listed."""
    values: dict[str, set[float]] = {}
    for key in (x for x in history[0] if x != "epoch" and "/" not in x):
        values.setdefault(key.removeprefix("val_"), set()).update(row[key] for row in history)
    constant = {name: x for name, x in values.items() if len(x) == 1 and len(history) > 1}
    note = "Metrics by epoch. Training metrics are measured on augmented data, if any."
    if constant:
        note += f" Constant: {', '.join(f'{name} at {x:.4g}' for name, (x,) in constant.items())}."
    return Section("Curves", note, _plot(history, [x for x in values if x not in constant]))


def _plot(history: Sequence[Mapping[str, float]], names: Sequence[str]) -> str:
    rows = -(-len(names) // _COLUMNS)
    figure = Figure(figsize=(2.6 * _COLUMNS, 2.2 * rows), layout="constrained")
    epochs = [row["epoch"] for row in history]
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, _COLUMNS, index)
        for key, label, color in [(name, "training", "C0"), (f"val_{name}", "validation", "C1")]:
            if key in history[0]:
                axes.plot(epochs, [row[key] for row in history], ".-", ms=3, c=color, label=label)
        axes.set_title(name, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.tick_params(labelsize=8)
        axes.legend(fontsize=7, frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    return plot(figure, "Metrics by epoch")
