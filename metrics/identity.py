"""Retrieval and verification scores for embeddings, a block of pairs at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hornwork.ops import checks

_PAIRS_AT_ONCE = 2**22
_BINS = 2**16
_FALSE_ACCEPT_RATES = (0.01, 0.001)


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def cosine_blocks(queries: np.ndarray, gallery: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield some queries' row numbers and their cosines with the whole gallery."""
    queries, gallery = _unit(queries), _unit(gallery)
    step = max(_PAIRS_AT_ONCE // len(gallery), 1)
    for start in range(0, len(queries), step):
        rows = np.arange(start, min(start + step, len(queries)))
        yield rows, queries[rows] @ gallery.T


def nearest_others(
    embeddings: np.ndarray, count: int, queries: np.ndarray | None = None
) -> np.ndarray:
    """The rows of the `count` nearest others, nearest first, for the rows `queries` or for all."""
    queries, found = np.arange(len(embeddings)) if queries is None else queries, []
    for rows, cosines in cosine_blocks(embeddings[queries], embeddings):
        cosines[np.arange(len(rows)), queries[rows]] = -np.inf
        best = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
        order = np.argsort(-np.take_along_axis(cosines, best, axis=1), axis=1)
        found.append(np.take_along_axis(best, order, axis=1))
    return np.concatenate(found)


def compare_all(
    embeddings: np.ndarray, ids: np.ndarray, on_rows: Callable[[int], None] = lambda _: None
) -> tuple[np.ndarray, np.ndarray]:
    """Each one's nearest other, and histograms (2, bins) of the distances of false and true pairs.

    `on_rows` is told how many more embeddings are done.
    """
    nearest, counts = np.zeros(len(ids), int), np.zeros(2 * _BINS, np.int64)
    for rows, cosines in cosine_blocks(embeddings, embeddings):
        later = np.arange(rows[0], len(ids))
        # Distance, unlike the cosine, spreads out the close pairs that set strict thresholds.
        half_distance = np.sqrt(np.clip((1 - cosines[:, rows[0] :]) / 2, 0, 1))
        bins = np.minimum((half_distance * _BINS).astype(np.int32), _BINS - 1)
        bins[ids[rows, None] == ids[later]] += _BINS
        counts += np.bincount(bins[rows[:, None] < later], minlength=2 * _BINS)
        cosines[np.arange(len(rows)), rows] = -np.inf
        nearest[rows] = cosines.argmax(axis=1)
        on_rows(len(rows))
    return nearest, counts.reshape(2, _BINS)


def scores_of(
    ids: np.ndarray,
    nearest: np.ndarray,
    histograms: np.ndarray,
    rates: Sequence[float] = _FALSE_ACCEPT_RATES,
) -> dict[str, float]:
    """`identity_scores` from what `compare_all` gave."""
    impostors, genuine = histograms / histograms.sum(axis=1, keepdims=True)
    false_accepts = np.cumsum(impostors)
    scores = {
        "recall_at_1": (ids[nearest] == ids)[np.bincount(ids)[ids] > 1].mean(),
        "roc_auc": genuine @ (1 - false_accepts + impostors / 2),
        **{f"tar_at_far_{x:g}": genuine[false_accepts <= x + 1e-12].sum() for x in rates},
    }
    return {name: min(float(score), 1.0) for name, score in scores.items()}


def identity_scores(
    embeddings: ArrayLike,
    labels: ArrayLike,
    false_accept_rates: Sequence[float] = _FALSE_ACCEPT_RATES,
) -> dict[str, float]:
    """How well cosines between embeddings (n, width) tell identities (n,) apart.

    - `recall_at_1`: the share of examples whose nearest other has their label, among those whose
      label occurs twice or more.
    - `roc_auc`: the probability that a pair with one label is closer than a pair with two.
    - `tar_at_far_<rate>`: the share of the pairs with one label that are accepted, at the loosest
      threshold that accepts at most `rate` of the others.

    The last two count all pairs, in 65,536 bins of distance, so memory is linear in n.

    >>> identity_scores([[1, 0], [1, 0.1], [0, 1], [0.1, 1]], ["a", "a", "b", "b"], [0.01])
    {'recall_at_1': 1.0, 'roc_auc': 1.0, 'tar_at_far_0.01': 1.0}
    """
    vectors = np.asarray(embeddings, np.float32)
    checks.shape("embeddings", vectors.shape, (None, None))
    checks.shape("labels", np.shape(labels), vectors.shape[:1])
    rates = [checks.number("false_accept_rates", x, above=0, below=1) for x in false_accept_rates]
    if not np.isfinite(vectors).all():
        raise ValueError("`embeddings` must be finite. Received NaN or infinity.")
    _, ids, sizes = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        raise ValueError("`labels` must hold two identities or more, one of them twice or more.")
    return scores_of(ids, *compare_all(vectors, ids), rates)
