"""Memory, caches and wait-k, each against whole passes in a slow loop."""

import itertools

import keras
import numpy as np
import pytest
from keras import ops
from keras_nlp import samplers

from hornwork.models.text.continuation import Continuation
from hornwork.models.text.decoding import beam_sampler
from hornwork.models.text.transformer_xl import CarriedMemory, TransformerXL
from hornwork.models.text.translator import Search, Translator
from tests.support import assert_close, compiled, integers, numpy, randomize

START, END = 1, 2


def language_model(**options):
    return randomize(TransformerXL(6, 8, 2, 2, max_distance=5, **options))


def own(logs, targets):
    return np.take_along_axis(numpy(logs), targets[..., None], axis=-1)[..., 0]


@pytest.mark.parametrize("cutoffs", [(), (3,)])
def test_fit_carries_the_memory_of_rows_that_go_on(cutoffs):
    network, ids = language_model(cutoffs=cutoffs), integers(6, 2, 10)
    model = CarriedMemory(network, batch_size=2, slots=6)
    model.compile(keras.optimizers.SGD(0.0), loss=ops.multiply)
    segments = np.concatenate([ids[:, n : n + 4] for n in (0, 3, 6)])
    batch = {"tokens": segments[:, :-1], "targets": segments[:, 1:]}
    batch["number"] = np.int32([0, 5, 1, 6, 2, 9])  # At the last step, the second row jumps.
    history = model.fit(batch, np.ones((6, 3)), batch_size=2, shuffle=False, verbose=0).history

    whole = compiled(network)
    expected = own(whole(ids[:, :-1]), ids[:, 1:])
    expected[1, 6:] = own(whole(ids[1:, 6:-1]), ids[1:, 7:])
    assert history["loss"][0] == pytest.approx(-expected.mean(), rel=1e-5)


def continued(network, sampler, count, window, stop=None):
    prompts = {
        "tokens": np.int32([[3, 1, 4], [0, 0, 5]]),
        "is_real": np.int32([[1, 1, 1], [0, 0, 1]]),
    }
    layer = Continuation(network, sampler, count, window, stop)
    results = layer({**prompts, "seeds": np.int32([0, 1])})
    return [[3, 1, 4], [5]], keras.tree.map_structure(ops.convert_to_numpy, results)


def test_cached_decoding_equals_uncached():
    network = language_model()
    prompts, results = continued(network, samplers.GreedySampler(), 8, window=99)
    whole = compiled(network)
    for row, ids in enumerate(prompts):
        score = 0
        for _ in range(8):
            logs = whole(np.int32([(ids + [0] * 11)[:11]]))[0, len(ids) - 1]
            ids, score = [*ids, logs.argmax()], score + logs.max()
        assert results["tokens"][row, 3:].tolist() == ids[-8:]
        assert results["log_probability"][row] == pytest.approx(score, abs=1e-4)


def test_enough_beams_find_the_likeliest_text_up_to_a_stop():
    network, stop = language_model(), 4
    prompts, results = continued(network, beam_sampler(36), 3, window=99, stop=stop)
    endings = np.int32(list(itertools.product(range(6), repeat=3)))
    is_new = np.cumsum(endings == stop, axis=1) == (endings == stop)
    for row, prompt in enumerate(prompts):
        ids = np.concatenate([np.int32([prompt] * len(endings)), endings], axis=1)
        scores = (own(compiled(network)(ids[:, :-1]), ids[:, 1:])[:, -3:] * is_new).sum(axis=1)
        best = scores.argmax()
        found = results["tokens"][row][results["is_new"][row]]
        assert found.tolist() == endings[best][is_new[best]].tolist()
        assert results["log_probability"][row] == pytest.approx(scores[best], abs=1e-4)


def test_under_wait_k_later_source_tokens_change_nothing():
    model, k = randomize(Translator(9, 8, 2, 2, wait_k=2)), 2
    sources = np.int32([[3] * 6] * 7)
    for n in range(6):
        sources[n + 1, n:] = 7
    logs = compiled(model)({"source": sources, "target": np.int32([[START, 4, 5, 6]] * 7)})
    is_changed = np.abs(logs[1:] - logs[0]).max(axis=-1) > 1e-6
    assert is_changed.tolist() == [[n < k + t - 1 for t in range(1, 5)] for n in range(6)]


@pytest.mark.parametrize("wait_k", [0, 2])
def test_greedy_translation_equals_a_loop_that_is_given_only_what_it_has_read(wait_k):
    model, source = randomize(Translator(9, 8, 1, 2, wait_k=wait_k)), [5, 3, 8, 4, END]
    table = model.embedding.embeddings  # With a logit of 0, the end is seldom the likeliest.
    table.assign(numpy(table) * (np.arange(9) != END)[:, None])
    batch = ops.convert_to_tensor(np.int32([[*source, 0], [4] * 6]))
    found = keras.tree.map_structure(ops.convert_to_numpy, Search(START, END, 1, 1.0)(model, batch))
    whole, target = compiled(model), [START]
    while target[-1] != END and len(target) < 18:
        read = source[: wait_k + len(target) - 1] if wait_k else source
        pair = {"source": (read + [0] * 5)[:5], "target": (target + [0] * 18)[:18]}
        logs = whole({name: np.int32([x]) for name, x in pair.items()})[0, len(target) - 1]
        target.append(logs[END:].argmax() + END)
    assert len(target) > 4
    assert found["tokens"][0][found["is_new"][0]].tolist() == [x for x in target[1:] if x != END]


def test_smoothed_token_losses():
    model, target = randomize(Translator(9, 8, 1, 2)), np.int32([[START, 4, END, 0]])
    pair = {"source": np.int32([[3, END]]), "target": target}
    logs = compiled(model)(pair)[:, :-1]
    expected = -(0.8 * own(logs, target[:, 1:]) + 0.2 * logs.mean(axis=-1)) * [1, 1, 0]
    assert_close(compiled(lambda x: model.token_losses(x, 0.2))(pair), expected)
