"""The open-set identification threshold of a gallery. docs/identities.md has the method."""

import numpy as np
from scipy import stats

from hornwork.report.sections import spaced
from hornwork.tasks.identify.gallery import Gallery

# A run's threshold may come from very few people, so it is weighted as only this many.
_VALIDATION_PEOPLE = 12
_MAX_IMAGES = 2048
_DUPLICATE_COSINE = 0.999


def gallery_threshold(
    gallery: Gallery, rate: float, pair_threshold: float, pair_rate: float
) -> float:
    """Return a cosine that at most `rate` of strangers are expected to reach with any image.

    Args:
        gallery: the enrolled people.
        rate: the false-positive identification rate.
        pair_threshold: the cosine that `pair_rate` of validation's impostor pairs reach.
        pair_rate: the false accept rate for one pair.
    """
    # A stranger is compared with every image, so the rate is divided among the images.
    per_image, people = rate / len(gallery.images), len(gallery.identities)
    impostors = _impostor_scores(gallery)
    validation_deviation = _fisher(pair_threshold) / stats.norm.isf(min(pair_rate, 0.1))

    # Scores are nearly normal after Fisher's transform. The gallery's and validation's estimates
    # are weighted by their numbers of pairs of people.
    gallery_pairs = people * (people - 1) if len(impostors) else 0
    weight = gallery_pairs / (gallery_pairs + _VALIDATION_PEOPLE * (_VALIDATION_PEOPLE - 1))
    gallery_mean, gallery_square = (np.mean(impostors**n) if weight else 0.0 for n in (1, 2))
    mean = weight * gallery_mean
    deviation = np.sqrt(weight * gallery_square + (1 - weight) * validation_deviation**2 - mean**2)
    # Student's t widens the tail for small samples. Pairs are not independent, so the degrees of
    # freedom count people.
    score = mean + deviation * stats.t.isf(per_image, people + _VALIDATION_PEOPLE)

    if len(impostors):  # Validation is optimistic if its people were also in training.
        score = max(score, impostors.mean() + impostors.std() * stats.norm.isf(per_image))
    if len(impostors) and len(gallery.images) * rate >= 1:  # Enough data for a quantile.
        score = max(score, np.quantile(impostors, 1 - per_image, method="higher"))
    return max(float(np.tanh(score)), pair_threshold)


def _fisher(cosines: np.ndarray | float) -> np.ndarray:
    return np.arctanh(np.clip(cosines, -_DUPLICATE_COSINE, _DUPLICATE_COSINE))


def _impostor_scores(gallery: Gallery) -> np.ndarray:
    """Return the Fisher-transformed cosines of impostor pairs among evenly spaced images.

    Duplicates of an image under two identities are left out.
    """
    rows = spaced(len(gallery.images), _MAX_IMAGES)
    owners, embeddings = (
        np.searchsorted(gallery.starts, rows, side="right"),
        gallery.embeddings[rows],
    )
    cosines = (embeddings @ embeddings.T)[owners[:, None] < owners]
    return _fisher(cosines[cosines < _DUPLICATE_COSINE].astype(np.float64))
