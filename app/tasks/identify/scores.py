"""Verification and retrieval scores for each evaluation protocol."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.data.images.image_set import ImageSet
from hornwork.metrics import identity
from hornwork.tasks.base import Evaluation
from hornwork.tasks.identify import embedding, pictures
from hornwork.tasks.identify.protocols import Pairs, Retrieval
from hornwork.tasks.options.images import LabeledImages
from hornwork.training.headline import Baseline, Headline, bootstrap, wilson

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


def _hit_interval(is_hit: np.ndarray, ids: np.ndarray) -> tuple[float, float]:
    """Resample identities. Wilson's interval widens the result, which has no width if all hit."""
    counts = np.c_[is_hit, np.ones(len(ids))]
    bounds = [*wilson(is_hit), *(bootstrap(counts, lambda x: x[0] / x[1], ids) or ())]
    return min(bounds), max(bounds)


def recall_headline(
    comparison: identity.Comparison, ids: np.ndarray, chances: np.ndarray
) -> Headline:
    """`chances` holds the fraction of each query's candidates that have its identity."""
    has_match = ~np.isnan(comparison.average_precisions)
    interval = _hit_interval(comparison.is_nearest_genuine[has_match], ids[has_match])
    baseline = Baseline("Picking a neighbor at random", float(chances[has_match].mean()))
    return Headline("recall_at_1", interval, baseline)


def by_query(
    comparison: identity.Comparison, queries: ImageSet, gallery: ImageSet
) -> Iterator[dict[str, Any]]:
    """Yield rows whose loss is 1 − average precision, or 0 for a query with no genuine pair."""
    losses = np.nan_to_num(1 - comparison.average_precisions)
    for row, entry in enumerate(queries.entries):
        impostor = gallery.entries[comparison.nearest_impostor[row]]
        yield {
            "input": entry.name,
            "label": entry.class_name,
            "prediction": (entry if comparison.is_nearest_genuine[row] else impostor).class_name,
            "nearest_impostor": impostor.name,
            "loss": losses[row],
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
) -> Evaluation:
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
    by_source = Counter(zip(ids, sources, strict=True))
    excluded = np.array([by_source[x] for x in zip(query_ids, query_sources, strict=True)])
    genuine = np.bincount(ids, minlength=len(names))[query_ids] - excluded
    chances = genuine / np.maximum(len(ids) - excluded, 1)
    return Evaluation(
        {**identity.retrieval_scores(comparison), **scores},
        lambda: [pictures.verification(comparison.histograms, scores["threshold"])],
        {"threshold": scores["threshold"]},
        headline=recall_headline(comparison, query_ids, chances),
        by_example=lambda: by_query(comparison, *readable),
    )


def score_pairs(
    task: LabeledImages, model: keras.Model, pairs: Pairs, rate: float, threshold: float | None
) -> Evaluation:
    embeddings = embedding.embed(task, model, pairs.images)
    is_readable = pairs.images.is_readable()[pairs.rows].all(axis=1)
    first, second = pairs.rows[is_readable].T
    cosines = (embeddings[first] * embeddings[second]).sum(axis=1)
    is_genuine = pairs.images.labels[first] == pairs.images.labels[second]
    scores = _benchmark_scores(identity.histograms_of(cosines, is_genuine), rate, threshold)
    errors, ids = _ranking_errors(cosines, is_genuine), pairs.images.labels[first]

    def by_example() -> Iterator[dict[str, Any]]:
        entries, kinds = pairs.images.entries, ("different", "same")
        is_accepted = cosines >= (scores["threshold"] if threshold is None else threshold)
        for row, cosine in enumerate(cosines):
            yield {
                "input": entries[first[row]].name,
                "other": entries[second[row]].name,
                "label": kinds[int(is_genuine[row])],
                "prediction": kinds[int(is_accepted[row])],
                "cosine": cosine,
                "loss": errors[row],
            }

    if pairs.folds == 1:
        headline = _auc_headline(scores["roc_auc"], errors, is_genuine, ids)
        return Evaluation(scores, headline=headline, by_example=by_example)
    folds = (np.arange(len(pairs)) * pairs.folds // len(pairs))[is_readable]
    majority = float(np.bincount(is_genuine).max() / len(cosines))
    headline = Headline(
        "accuracy",
        _hit_interval(_cross_validated_hits(cosines, is_genuine, folds), ids),
        Baseline("Giving every pair the more common answer", majority),
    )
    scores = {"accuracy": cross_validated_accuracy(cosines, is_genuine, folds), **scores}
    return Evaluation(scores, headline=headline, by_example=by_example)


def _ranking_errors(cosines: np.ndarray, is_genuine: np.ndarray) -> np.ndarray:
    """Return the fraction of the other kind's pairs that each pair is on the wrong side of."""

    def fraction_below(others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        ranks = np.searchsorted(others, cosines) + np.searchsorted(others, cosines, "right")
        return ranks / (2 * len(others))

    genuine, impostor = cosines[is_genuine], cosines[~is_genuine]
    return np.where(is_genuine, 1 - fraction_below(impostor), fraction_below(genuine))


def _auc_headline(
    auc: float, errors: np.ndarray, is_genuine: np.ndarray, ids: np.ndarray
) -> Headline:
    """Resample each pair's first-order effect on the AUC, which is additive."""
    effects = (errors.mean() - errors) / np.where(is_genuine, is_genuine.sum(), (~is_genuine).sum())
    interval = bootstrap(effects, lambda x: float(np.clip(auc + x, 0, 1)), ids)
    return Headline("roc_auc", interval, Baseline("Ranking the pairs at random", 0.5))


def cross_validated_accuracy(
    cosines: np.ndarray, is_genuine: np.ndarray, folds: np.ndarray
) -> float:
    """Return LFW's accuracy: each fold is scored at the best threshold of the other folds."""
    is_hit = _cross_validated_hits(cosines, is_genuine, folds)
    return float(np.mean([is_hit[folds == fold].mean() for fold in np.unique(folds)]))


def _cross_validated_hits(
    cosines: np.ndarray, is_genuine: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    is_hit = np.zeros(len(cosines), bool)
    for in_fold in (folds == fold for fold in np.unique(folds)):
        values = np.unique(cosines[~in_fold])
        thresholds = np.r_[-np.inf, (values[1:] + values[:-1]) / 2, np.inf]
        impostor, genuine = (np.sort(cosines[~in_fold & (is_genuine == x)]) for x in (False, True))
        gains = np.searchsorted(impostor, thresholds) - np.searchsorted(genuine, thresholds)
        best = thresholds[gains.argmax()]
        is_hit[in_fold] = (cosines[in_fold] >= best) == is_genuine[in_fold]
    return is_hit
