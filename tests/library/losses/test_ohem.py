import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hornwork.losses import OHEMCrossEntropy
from hornwork.ops.selection import top_k_mask
from tests.support import assert_close, compiled, differentiate, normal, reference, references


def logits_for(*probabilities):
    """Two classes, the first of which has these probabilities."""
    return np.log([[p, 1 - p] for p in probabilities]).astype("float32")


def loss_and_gradient(labels, logits, **options):
    loss = OHEMCrossEntropy(**options)
    value, (gradient,) = differentiate(lambda x: loss(np.array(labels), x), [logits])
    return value, gradient


def equivalent_min_kept(name, peer):
    """Where a peer keeps other pixels than it is asked to, as docs/coming-from.md lists."""
    asked = peer["min_kept"]
    return {
        # PaddleSeg drops the last of the hardest, and in `ties` the two that equal it.
        **dict.fromkeys(
            ["min_kept", "min_kept_ignored", "min_kept_one", "edge_min_kept"], asked - 1
        ),
        "ties": asked - 3,
        "min_kept_zero": peer["labels"].size,  # It then mines nothing.
        # mmsegmentation never keeps the easiest.
        "mmseg_min_kept_over_valid": (peer["labels"] != peer["ignore_index"]).sum() - 1,
    }.get(name, asked)


@pytest.mark.parametrize("name", references("ohem"))
def test_matches_the_peer(name):
    peer = reference("ohem", name)
    loss = OHEMCrossEntropy(
        peer["thresh"],
        equivalent_min_kept(name, peer),
        peer["ignore_index"],
        peer.get("class_weight"),
        peer.get("edge_threshold"),
    )
    edge = {"edge": peer["edge"]} if "edge" in peer else {}
    value, (gradient,) = differentiate(lambda x: loss(peer["labels"], x, **edge), [peer["logits"]])
    np.testing.assert_array_equal(gradient.any(axis=-1), peer["kept"])
    kept = peer["kept"].sum()
    without_epsilon = (kept + peer["eps"] * peer["labels"].size) / max(kept, 1)
    assert_close(
        [value, gradient], [peer["loss"] * without_epsilon, peer["grad_logits"] * without_epsilon]
    )
    if edge:
        assert_close(
            loss(peer["labels"], np.concatenate([peer["logits"], peer["edge"]], -1)), value
        )


def test_keeps_pixels_below_the_threshold():
    value, gradient = loss_and_gradient([0] * 4, logits_for(0.9, 0.2, 0.4, 0.95), min_kept=1)
    assert value == pytest.approx(1.2629, abs=1e-4)
    assert gradient.any(axis=1).tolist() == [False, True, True, False]


def test_keeps_ties_with_the_last_of_the_hardest():
    value, gradient = loss_and_gradient([0] * 4, logits_for(*[0.9] * 4), min_kept=2)
    assert value == pytest.approx(0.10536, abs=1e-5)
    assert gradient.all()


def test_nothing_valid_gives_zero():
    value, gradient = loss_and_gradient([255] * 2, logits_for(0.1, 0.9))
    assert (value, gradient.any()) == (0, False)


def test_min_kept_above_the_pixel_count_gives_the_plain_mean():
    value, _ = loss_and_gradient([0, 0], logits_for(0.8, 0.9), min_kept=10**12)
    assert value == pytest.approx(-np.log([0.8, 0.9]).mean())


def test_ignored_pixels_are_not_in_the_mean():
    assert loss_and_gradient([0, 255, 255, 255], np.zeros((4, 2), "float32"))[0] == pytest.approx(
        0.6931, abs=1e-4
    )


def test_bad_labels_and_logits_are_not_mined_away():
    loss = OHEMCrossEntropy(threshold=0.0, min_kept=1)
    assert np.isnan(float(loss(np.array([0, 7]), logits_for(0.1, 0.9))))
    assert np.isnan(float(loss(np.array([0, 0]), logits_for(0.1, np.nan))))


def test_weights_multiply_and_zero_weights_and_keras_masks_ignore():
    loss, logits = OHEMCrossEntropy(0.0, min_kept=1), logits_for(0.1, 0.5, 0.9)
    assert_close(loss(np.zeros(3), logits, sample_weight=np.array([0, 2, 1])), 2 * np.log(2))
    embed = keras.layers.Embedding(3, 2, mask_zero=True, weights=logits)
    assert_close(loss(np.zeros((1, 3)), embed(np.arange(3)[None])), np.log(2))


def test_class_weights_must_match_the_classes():
    with pytest.raises(ValueError, match="class_weight"):
        OHEMCrossEntropy(class_weight=[1, 2])(np.zeros(4), normal(4, 3))


select = compiled(top_k_mask)


@settings(max_examples=60)
@given(
    arrays(
        "float32",
        20,
        elements=st.floats(0, width=32, allow_subnormal=False)
        | st.floats(1, 1.0000009536743164, width=32),
    ),
    arrays(bool, 20),
    st.integers(0, 22),
)
def test_counting_selects_as_a_sort_does(values, is_valid, k):
    hardest = np.sort(values[is_valid])[::-1][:k]
    expected = is_valid & (values >= hardest[-1]) if len(hardest) else np.zeros(20, bool)
    np.testing.assert_array_equal(select(values, is_valid, np.int32(k)), expected)
