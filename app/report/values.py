"""Pictures of predicted numbers."""

import numpy as np
from matplotlib.figure import Figure

from hornwork.report.sections import Section, plot, spaced

_MOST_POINTS = 5000


def agreement(wanted: np.ndarray, predicted: np.ndarray, name: str) -> Section:
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    points, errors = figure.subplots(1, 2)
    rows = spaced(len(wanted), _MOST_POINTS)
    points.scatter(wanted[rows], predicted[rows], 9, alpha=min(20 / len(rows) ** 0.5, 1), lw=0)
    points.axline([wanted.mean()] * 2, slope=1, color="gray", lw=1)
    points.set(xlabel="true", ylabel="predicted")
    errors.hist(predicted - wanted, 40)
    errors.set(xlabel="predicted − true", ylabel="rows")
    for axes in (points, errors):
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    note = f"Of {name}, on the validation rows."
    return Section("Predicted against true", note, plot(figure, "Predictions and their errors"))
