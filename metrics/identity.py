"""Retrieval and verification scores for embeddings, a block of pairs at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hornwork.ops import checks

_PAIRS_AT_ONCE = 2**22
_BINS = 2**16
FALSE_ACCEPT_RATES = (0.01, 0.001)


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def cosine_blocks(queries: np.ndarray, gallery: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield blocks of query indices, each with its cosines against the whole gallery."""
    queries, gallery = _unit(queries), _unit(gallery)
    step = max(_PAIRS_AT_ONCE // len(gallery), 1)
    for start in range(0, len(queries), step):
        rows = np.arange(start, min(start + step, len(queries)))
        yield rows, queries[rows] @ gallery.T


def nearest_neighbors(
    embeddings: np.ndarray, count: int, queries: np.ndarray | None = None
) -> np.ndarray:
    """Return the indices of each row's `count` nearest neighbors, nearest first.

    A row is not its own neighbor. `queries` selects the rows, and None means all rows.
    """
    queries, neighbors = np.arange(len(embeddings)) if queries is None else queries, []
    for rows, cosines in cosine_blocks(embeddings[queries], embeddings):
        cosines[np.arange(len(rows)), queries[rows]] = -np.inf
        best = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
        order = np.argsort(-np.take_along_axis(cosines, best, axis=1), axis=1)
        neighbors.append(np.take_along_axis(best, order, axis=1))
    return np.concatenate(neighbors)


class Comparison(NamedTuple):
    """A summary of all query-gallery pairs. Every field but `histograms` has one row per query."""

    histograms: np.ndarray  # (2, bins), of the distances of impostor and of genuine pairs.
    average_precisions: np.ndarray  # NaN for a query with no genuine pair.
    is_nearest_genuine: np.ndarray
    nearest_impostor: np.ndarray  # Rows of the gallery.
    farthest_genuine: np.ndarray


def histograms_of(cosines: np.ndarray, is_true: np.ndarray) -> np.ndarray:
    # Distance, unlike the cosine, spreads out the close pairs that set strict thresholds.
    half_distance = np.sqrt(np.clip((1 - cosines) / 2, 0, 1))
    bins = np.minimum((half_distance * _BINS).astype(np.int32), _BINS - 1)
    bins[is_true] += _BINS
    return np.bincount(bins, minlength=2 * _BINS).reshape(2, _BINS)


def edge_cosines() -> np.ndarray:
    """Return the cosines at the edges of the histogram bins, from 1 down to −1."""
    return 1 - 2 * np.square(np.arange(_BINS + 1) / _BINS)


def compare(
    queries: np.ndarray,
    query_ids: np.ndarray,
    gallery: np.ndarray,
    gallery_ids: np.ndarray,
    left_out: Callable[[np.ndarray], np.ndarray] | None = None,
    on_rows: Callable[[int], None] = lambda _: None,
) -> Comparison:
    """Compare every query with the gallery.

    `left_out(rows)` marks the pairs (rows, gallery) to exclude. Without `left_out`, the queries
    must be the gallery, and each unordered pair counts once. `on_rows` is called with the number of
    queries in each finished block.
    """
    histograms, columns = np.zeros((2, _BINS), np.int64), np.arange(len(gallery))
    parts: list[tuple] = []
    for rows, cosines in cosine_blocks(queries, gallery):
        is_used = ~left_out(rows) if left_out else rows[:, None] != columns
        is_counted = is_used if left_out else rows[:, None] < columns
        is_true = (query_ids[rows, None] == gallery_ids) & is_used
        histograms += histograms_of(cosines[is_counted], is_true[is_counted])
        cosines[~is_used] = -np.inf
        parts += map(_ranked, cosines, is_true)
        on_rows(len(rows))
    return Comparison(histograms, *map(np.array, zip(*parts, strict=True)))


def _ranked(cosines: np.ndarray, is_true: np.ndarray) -> tuple[float, bool, int, int]:
    """Return one query's row of a `Comparison`. This overwrites `cosines`."""
    true_rows, is_nearest_genuine = np.flatnonzero(is_true), is_true[cosines.argmax()]
    if not len(true_rows):
        return np.nan, False, int(cosines.argmax()), 0
    farthest, true = true_rows[cosines[true_rows].argmin()], np.sort(cosines[true_rows])
    near = np.sort(cosines[cosines >= true[0]])
    precisions = (len(true) - np.searchsorted(true, true)) / (
        len(near) - np.searchsorted(near, true)
    )
    cosines[true_rows] = -np.inf
    return precisions.mean(), is_nearest_genuine, int(cosines.argmax()), int(farthest)


def accept_rates(histograms: np.ndarray) -> np.ndarray:
    """Return the FAR and the TAR (2, bins + 1) at each threshold in `edge_cosines`."""
    totals = np.pad(np.cumsum(histograms, axis=1), [(0, 0), (1, 0)])
    return totals / totals[:, -1:]


def nearest_edge(threshold: float) -> int:
    return int(np.abs(edge_cosines() - threshold).argmin())


def retrieval_scores(comparison: Comparison) -> dict[str, float]:
    """Return recall at 1 and mean AP over the queries that have a genuine pair."""
    has_match = ~np.isnan(comparison.average_precisions)
    return {
        "recall_at_1": float(comparison.is_nearest_genuine[has_match].mean()),
        "mean_ap": float(comparison.average_precisions[has_match].mean()),
    }


def roc_scores(
    histograms: np.ndarray, rates: Sequence[float] = FALSE_ACCEPT_RATES
) -> dict[str, float]:
    far, tar = accept_rates(histograms)
    return {
        "roc_auc": min(float(np.diff(far) @ (tar[1:] + tar[:-1]) / 2), 1.0),
        **{f"tar_at_far_{x:g}": float(tar[_loosest_edge(far, x)]) for x in rates},
    }


def equal_error_rate(histograms: np.ndarray) -> float:
    """Return the rate at which FAR equals FRR on the linearly interpolated ROC curve."""
    far, tar = accept_rates(histograms)
    return float(np.interp(1, far + tar, far))


def threshold_at(histograms: np.ndarray, rate: float) -> float:
    """Return the cosine threshold that maximizes TAR with FAR ≤ `rate`.

    Of the thresholds that do so, the middle one leaves the widest margin on both sides.
    """
    far, tar = accept_rates(histograms)
    loosest = _loosest_edge(far, rate)
    strictest = np.searchsorted(tar, tar[loosest])
    return float(edge_cosines()[[loosest, strictest]].mean())


def _loosest_edge(false_accepts: np.ndarray, rate: float) -> int:
    return int(np.searchsorted(false_accepts, rate + 1e-12, side="right")) - 1


def identity_scores(
    embeddings: ArrayLike,
    labels: ArrayLike,
    false_accept_rates: Sequence[float] = FALSE_ACCEPT_RATES,
) -> dict[str, float]:
    """Return retrieval and verification scores of embeddings (n, width) with labels (n,).

    - `recall_at_1`: the fraction of examples whose nearest neighbor by cosine has the same label,
      among the examples whose label occurs at least twice.
    - `roc_auc`: the probability that a genuine pair (same label) is closer than an impostor pair
      (different labels).
    - `tar_at_far_<rate>`: the fraction of genuine pairs that are accepted, at the loosest threshold
      that accepts at most `rate` of the impostor pairs.

    The last two count all pairs, in 65,536 bins of distance, so memory is linear in n.

    >>> identity_scores([[1, 0], [1, 0.1], [0, 1], [0.1, 1]], ["a", "a", "b", "b"], [0.01])
    {'recall_at_1': 1.0, 'roc_auc': 1.0, 'tar_at_far_0.01': 1.0}
    """
    scores = all_identity_scores(embeddings, labels, false_accept_rates)
    return {name: x for name, x in scores.items() if name != "mean_ap"}


def all_identity_scores(
    embeddings: ArrayLike, labels: ArrayLike, false_accept_rates: Sequence[float]
) -> dict[str, float]:
    vectors = np.asarray(embeddings, np.float32)
    checks.shape("embeddings", vectors.shape, (None, None))
    checks.shape("labels", np.shape(labels), vectors.shape[:1])
    rates = checked_rates(false_accept_rates)
    if not np.isfinite(vectors).all():
        raise ValueError("`embeddings` must be finite. Received NaN or infinity.")
    ids = identity_ids(labels)
    comparison = compare(vectors, ids, vectors, ids)
    return retrieval_scores(comparison) | roc_scores(comparison.histograms, rates)


def checked_rates(rates: Sequence[float]) -> list[float]:
    return [checks.number("false_accept_rates", x, above=0, below=1) for x in rates]


def identity_ids(labels: ArrayLike) -> np.ndarray:
    _, ids, sizes = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        raise ValueError(
            "`labels` must hold two identities or more, and at least one identity must have two "
            "examples or more."
        )
    return ids
