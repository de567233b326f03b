import itertools

import numpy as np
import pytest

from hornwork.training import identity_batches


def test_batches_hold_whole_groups_and_all_take_turns():
    labels = np.repeat(list("abcd"), [6, 6, 6, 2])
    batches = np.stack(list(itertools.islice(identity_batches(labels, 2, 3, seed=1), 4)))
    groups = labels[batches].reshape(4, 2, 3)
    assert (groups == groups[..., :1]).all()
    assert (groups[:, 0, 0] != groups[:, 1, 0]).all()
    counts = np.bincount(batches.ravel())
    assert counts[:18].tolist() == [1] * 18
    assert counts[18:].min() >= 2
    assert (next(identity_batches(labels, 2, 3, seed=1)) == batches[0]).all()


def test_too_few_identities_are_refused_at_once():
    with pytest.raises(ValueError, match="at most the 2"):
        identity_batches([0, 0, 1], 3, 2)
