"""A sentence on what each score means."""

import re

# By a regular expression for the score's whole name.
_MEANINGS = {
    "loss": "The training objective, on data that was not trained on. Lower is better.",
    "accuracy|top1": "The fraction of predictions that are right.",
    "top5": "The fraction of examples whose class is among the five most probable.",
    "balanced_accuracy": "The mean of each class's recall, so that rare classes count fully.",
    "macro_f1": "The mean of each class's F1, the harmonic mean of its precision and recall.",
    "auc": "The chance that an example of a class outranks one of another class. 0.5 is chance.",
    "calibration_error": "How far the top probability is from the accuracy, on average. 0 is best.",
    "rmse": "The root mean squared error, in the target's units.",
    "mae": "The mean absolute error, in the target's units.",
    "r2": "The fraction of the target's variance that is explained. Predicting the mean gives 0.",
    "pearson": "The correlation of the predictions with the targets. 1 is best.",
}


def meaning_of(score: str) -> str:
    """Return the sentence, or "" for a score that only a custom task has."""
    return next((text for name, text in _MEANINGS.items() if re.fullmatch(name, score)), "")
