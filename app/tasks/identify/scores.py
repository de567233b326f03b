"""Verification and retrieval scores for each evaluation protocol."""

import math

import keras
import numpy as np

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.metrics import identity
from hornwork.tasks.identify import embedding
from hornwork.tasks.identify.protocols import Pairs, Retrieval
from hornwork.tasks.options.images import LabeledImages

# With no error in n trials, the rate is below 3 / n, at 95% confidence.
_RULE_OF_THREE = 3


def impostor_pairs(labels: np.ndarray) -> int:
    return int(len(labels) ** 2 - np.square(np.bincount(labels)).sum()) // 2


def warn_of_few_pairs(count: int, rate: float) -> None:
    if count < (needed := math.ceil(_RULE_OF_THREE / rate)):
        logger.warning(
            f"Validation has {count:,} impostor pairs, and --false_accept_rate={rate:g} needs "
            f"{needed:,}. The threshold may accept more strangers than that rate. Add identities."
        )


def verification(histograms: np.ndarray, rate: float) -> dict[str, float]:
    return {
        **identity.roc_scores(histograms),
        "eer": identity.equal_error_rate(histograms),
        "threshold": identity.threshold_at(histograms, rate),
    }


def _benchmark_scores(
    histograms: np.ndarray, rate: float, threshold: float | None
) -> dict[str, float]:
    """Return the verification scores, with TAR and FAR at `threshold` if one is given."""
    if not histograms.sum(axis=1).all():
        raise UserError("Scoring needs at least one genuine pair and one impostor pair.")
    warn_of_few_pairs(histograms[0].sum(), rate)
    scores = verification(histograms, rate)
    if threshold is None:
        return scores
    edge = identity.nearest_edge(threshold)
    far, tar = identity.accept_rates(histograms)[:, edge].tolist()
    return {**scores, "tar_at_threshold": tar, "far_at_threshold": far}


def score_retrieval(
    task: LabeledImages, model: keras.Model, sets: Retrieval, rate: float, threshold: float | None
) -> dict[str, float]:
    image_sets = sets.queries, sets.gallery
    queries, candidates = (embedding.embed(task, model, x)[x.is_readable()] for x in image_sets)
    readable = [x.readable() for x in image_sets]
    names = sorted({name for x in readable for name in x.class_names})
    query_ids, ids = (x.labels_among(names) for x in readable)
    sources = np.unique([y for x in readable for y in sets.sources(x)], return_inverse=True)[1]
    query_sources, sources = np.split(sources, [len(queries)])

    def left_out(rows: np.ndarray) -> np.ndarray:
        return (query_ids[rows, None] == ids) & (query_sources[rows, None] == sources)

    if sets.has_cameras:
        logger.info("Leaving out genuine pairs from the same camera, as Market-1501 does.")
    bar = progress("Scoring", len(queries))
    comparison = identity.compare(queries, query_ids, candidates, ids, left_out, bar.update)
    scores = _benchmark_scores(comparison.histograms, rate, threshold)
    if unmatched := np.isnan(comparison.average_precisions).sum():
        logger.info(
            f"{unmatched:,} of {len(queries):,} queries have no match in the gallery, so they "
            "count only in impostor pairs."
        )
    return {**identity.retrieval_scores(comparison), **scores}


def score_pairs(
    task: LabeledImages, model: keras.Model, pairs: Pairs, rate: float, threshold: float | None
) -> dict[str, float]:
    embeddings = embedding.embed(task, model, pairs.images)
    is_readable = pairs.images.is_readable()[pairs.rows].all(axis=1)
    first, second = pairs.rows[is_readable].T
    cosines = (embeddings[first] * embeddings[second]).sum(axis=1)
    is_genuine = pairs.images.labels[first] == pairs.images.labels[second]
    scores = _benchmark_scores(identity.histograms_of(cosines, is_genuine), rate, threshold)
    if pairs.folds == 1:
        return scores
    folds = (np.arange(len(pairs)) * pairs.folds // len(pairs))[is_readable]
    return {"accuracy": cross_validated_accuracy(cosines, is_genuine, folds), **scores}


def cross_validated_accuracy(
    cosines: np.ndarray, is_genuine: np.ndarray, folds: np.ndarray
) -> float:
    """Return LFW's accuracy: each fold is scored at the best threshold of the other folds."""
    accuracies = []
    for in_fold in (folds == fold for fold in np.unique(folds)):
        values = np.unique(cosines[~in_fold])
        thresholds = np.r_[-np.inf, (values[1:] + values[:-1]) / 2, np.inf]
        impostor, genuine = (np.sort(cosines[~in_fold & (is_genuine == x)]) for x in (False, True))
        gains = np.searchsorted(impostor, thresholds) - np.searchsorted(genuine, thresholds)
        best = thresholds[gains.argmax()]
        accuracies.append(((cosines[in_fold] >= best) == is_genuine[in_fold]).mean())
    return float(np.mean(accuracies))
