"""The threshold at which a gallery names few strangers. docs/identities.md has the method."""

import numpy as np
from scipy import stats

from hornwork.report.sections import spaced
from hornwork.tasks.identify.gallery import Gallery

# A run's threshold may rest on very few people, so it counts for only this many.
_VALIDATION_PEOPLE = 12
_MOST_IMAGES_COMPARED = 2048
_COSINE_OF_A_COPY = 0.999


def gallery_threshold(
    known: Gallery, rate: float, pair_threshold: float, pair_rate: float
) -> float:
    """Return a cosine that at most `rate` of strangers are expected to reach with any image.

    Args:
        known: the gallery as it is now.
        rate: the false-positive identification rate.
        pair_threshold: the cosine that `pair_rate` of validation's impostor pairs reach.
        pair_rate: the false accept rate for one pair.
    """
    # A stranger meets every image, so each may take only its share of the rate.
    per_image, people = rate / len(known.images), len(known.identities)
    impostors = _impostor_scores(known)
    validation_deviation = _fisher(pair_threshold) / stats.norm.isf(min(pair_rate, 0.1))

    # Scores are nearly normal after Fisher's transform. Each side counts by its pairs of people.
    own_pairs = people * (people - 1) if len(impostors) else 0
    share = own_pairs / (own_pairs + _VALIDATION_PEOPLE * (_VALIDATION_PEOPLE - 1))
    own_mean, own_square = (np.mean(impostors**n) if share else 0.0 for n in (1, 2))
    mean = share * own_mean
    deviation = np.sqrt(share * own_square + (1 - share) * validation_deviation**2 - mean**2)
    # Student's t widens the tail where people are few. Pairs share people, so those count.
    score = mean + deviation * stats.t.isf(per_image, people + _VALIDATION_PEOPLE)

    if len(impostors):  # Validation flatters a model if its people also trained.
        score = max(score, impostors.mean() + impostors.std() * stats.norm.isf(per_image))
    if len(impostors) and len(known.images) * rate >= 1:  # Then the gallery's own tail shows.
        score = max(score, np.quantile(impostors, 1 - per_image, method="higher"))
    return max(float(np.tanh(score)), pair_threshold)


def _fisher(cosines: np.ndarray | float) -> np.ndarray:
    return np.arctanh(np.clip(cosines, -_COSINE_OF_A_COPY, _COSINE_OF_A_COPY))


def _impostor_scores(known: Gallery) -> np.ndarray:
    """Of the pairs of two people, among evenly spaced images. A copy of an image is no impostor."""
    rows = spaced(len(known.images), _MOST_IMAGES_COMPARED)
    owners, embeddings = np.searchsorted(known.starts, rows, side="right"), known.embeddings[rows]
    cosines = (embeddings @ embeddings.T)[owners[:, None] < owners]
    return _fisher(cosines[cosines < _COSINE_OF_A_COPY].astype(np.float64))
