"""The scores of each way to compare images."""

import math

import keras
import numpy as np

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.metrics import identity
from hornwork.tasks.identify import embedding
from hornwork.tasks.identify.protocols import Pairs, Retrieval
from hornwork.tasks.options.images import LabelledImages

# With no error in n trials, the rate is below 3 / n, at 95% confidence.
_RULE_OF_THREE = 3


def false_pairs(labels: np.ndarray) -> int:
    return int(len(labels) ** 2 - np.square(np.bincount(labels)).sum()) // 2


def warn_of_few_pairs(count: int, rate: float) -> None:
    if count < (needed := math.ceil(_RULE_OF_THREE / rate)):
        logger.warning(
            f"Validation has too few pairs for --false_accept_rate={rate:g}: {count:,} of "
            f"two identities, where {needed:,} are needed. The threshold may accept more strangers."
        )


def verification(histograms: np.ndarray, rate: float) -> dict[str, float]:
    return {
        **identity.roc_scores(histograms),
        "eer": identity.equal_error_rate(histograms),
        "threshold": identity.threshold_at(histograms, rate),
    }


def _of_benchmark(histograms: np.ndarray, rate: float, threshold: float | None) -> dict[str, float]:
    """Also what a `threshold` that was chosen on other images does to these."""
    if not histograms.sum(axis=1).all():
        raise UserError("The scores need a pair of one identity, and a pair of two.")
    warn_of_few_pairs(histograms[0].sum(), rate)
    scores = verification(histograms, rate)
    if threshold is None:
        return scores
    edge = identity.nearest_edge(threshold)
    false, true = identity.accept_rates(histograms)[:, edge].tolist()
    return {**scores, "tar_at_threshold": true, "far_at_threshold": false}


def of_retrieval(
    task: LabelledImages, model: keras.Model, sets: Retrieval, rate: float, threshold: float | None
) -> dict[str, float]:
    parts = sets.queries, sets.gallery
    queries, known = (embedding.embed(task, model, x)[x.is_good()] for x in parts)
    readable = [x.readable() for x in parts]
    names = sorted({name for x in readable for name in x.class_names})
    query_ids, ids = (x.labels_among(names) for x in readable)
    sources = np.unique([y for x in readable for y in sets.sources(x)], return_inverse=True)[1]
    query_sources, sources = np.split(sources, [len(queries)])

    def left_out(rows: np.ndarray) -> np.ndarray:
        return (query_ids[rows, None] == ids) & (query_sources[rows, None] == sources)

    if sets.has_cameras:
        logger.info("Leaving out the pairs of one identity under one camera, as Market-1501 does.")
    bar = progress("Scoring", len(queries))
    comparison = identity.compare(queries, query_ids, known, ids, left_out, bar.update)
    scores = _of_benchmark(comparison.histograms, rate, threshold)
    if lone := np.isnan(comparison.average_precisions).sum():
        logger.info(
            f"{lone:,} of {len(queries):,} queries have no match, and count only in false pairs."
        )
    return {**identity.retrieval_scores(comparison), **scores}


def of_pairs(
    task: LabelledImages, model: keras.Model, pairs: Pairs, rate: float, threshold: float | None
) -> dict[str, float]:
    embeddings = embedding.embed(task, model, pairs.images)
    is_good = pairs.images.is_good()[pairs.rows].all(axis=1)
    first, second = pairs.rows[is_good].T
    cosines = (embeddings[first] * embeddings[second]).sum(axis=1)
    is_true = pairs.images.labels[first] == pairs.images.labels[second]
    scores = _of_benchmark(identity.histograms_of(cosines, is_true), rate, threshold)
    if pairs.folds == 1:
        return scores
    folds = (np.arange(len(pairs)) * pairs.folds // len(pairs))[is_good]
    return {"accuracy": cross_validated_accuracy(cosines, is_true, folds), **scores}


def cross_validated_accuracy(cosines: np.ndarray, is_true: np.ndarray, folds: np.ndarray) -> float:
    """LFW's score: each fold is judged at the threshold that is best on the others."""
    accuracies = []
    for is_own in (folds == fold for fold in np.unique(folds)):
        values = np.unique(cosines[~is_own])
        cuts = np.r_[-np.inf, (values[1:] + values[:-1]) / 2, np.inf]
        false, true = (np.sort(cosines[~is_own & (is_true == x)]) for x in (False, True))
        best = cuts[(np.searchsorted(false, cuts) - np.searchsorted(true, cuts)).argmax()]
        accuracies.append(((cosines[is_own] >= best) == is_true[is_own]).mean())
    return float(np.mean(accuracies))
