"""The report section on regression errors."""

import numpy as np
from matplotlib.figure import Figure

from hornwork.report.sections import Section, plot, spaced

_MAX_POINTS = 5000


def predicted_vs_true(y_true: np.ndarray, y_pred: np.ndarray, name: str) -> Section:
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    points, errors = figure.subplots(1, 2)
    rows = spaced(len(y_true), _MAX_POINTS)
    points.scatter(y_true[rows], y_pred[rows], 9, alpha=min(20 / len(rows) ** 0.5, 1), lw=0)
    points.axline([y_true.mean()] * 2, slope=1, color="gray", lw=1)
    points.set(xlabel="true", ylabel="predicted")
    errors.hist(y_pred - y_true, 40)
    errors.set(xlabel="predicted − true", ylabel="rows")
    for axes in (points, errors):
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    note = f"Predictions of {name} on the validation set, and their errors."
    return Section("Predicted against true", note, plot(figure, "Predictions and their errors"))
