"""On made-up people, whose embeddings scatter around directions of their own."""

import numpy as np
import pytest

from hornwork.tasks.identify.gallery import Gallery
from hornwork.tasks.identify.strangers import gallery_threshold


def people(rng, count, each, alike=0.0):
    """Embeddings (count, each, width). The people have a share `alike` in common."""
    x = rng.normal(size=(count, 1, 64)) + 0.4 * rng.normal(size=(count, each, 64)) + alike
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def gallery_of(embeddings):
    count, each, width = embeddings.shape
    owners = [f"p{n}" for n in range(count) for _ in range(each)]
    return Gallery.of(owners, embeddings.reshape(-1, width), owners, owners)


def pair_threshold(rng):
    first, second = (people(rng, 300, 1)[:, 0] for _ in range(2))
    return np.quantile(first @ second.T, 0.999)


def match_rate(queries, gallery, threshold):
    return ((queries @ gallery.embeddings.T).max(axis=1) >= threshold).mean()


@pytest.mark.parametrize(("count", "each"), [(1, 1), (5, 5), (40, 3), (3000, 1)])
def test_few_strangers_are_named_at_any_size(count, each):
    rng = np.random.default_rng(0)
    enrolled = people(rng, count, each + 1)
    gallery, for_a_pair = gallery_of(enrolled[:, 1:]), pair_threshold(rng)
    threshold = gallery_threshold(gallery, 0.01, for_a_pair, 0.001)
    strangers = people(rng, 3000, 1)[:, 0]
    assert match_rate(strangers, gallery, threshold) <= 0.0125
    assert match_rate(enrolled[:, 0], gallery, threshold) > 0.95
    assert count < 40 or match_rate(strangers, gallery, for_a_pair) > 0.04


def test_people_who_are_more_alike_than_validations_raise_the_threshold():
    rng = np.random.default_rng(0)
    gallery, for_a_pair = gallery_of(people(rng, 6, 3, alike=1)), pair_threshold(rng)
    strangers = people(rng, 3000, 1, alike=1)[:, 0]
    assert match_rate(strangers, gallery, for_a_pair) > 0.9
    assert (
        match_rate(strangers, gallery, gallery_threshold(gallery, 0.01, for_a_pair, 0.001)) < 0.02
    )


def test_one_image_under_two_names_does_not_shut_everyone_out():
    embeddings = people(np.random.default_rng(0), 5, 2)
    embeddings[1, 0] = embeddings[0, 0]
    assert gallery_threshold(gallery_of(embeddings), 0.01, 0.4, 0.001) < 0.8
