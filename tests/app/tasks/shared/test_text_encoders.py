"""Tokens, their packing and order, and the encoders."""

import dataclasses

import keras
import numpy as np
import pytest

import hornwork
from hornwork.data.text import tokens
from hornwork.networks.text_encoder import build_encoder
from hornwork.tasks import ClassifyText, Tag
from hornwork.tasks.shared import packing
from hornwork.tasks.shared.texts import tokenizer_for
from hornwork.training import inference
from hornwork.training.batching import padding
from hornwork.training.batching.samplers import ByLength, Streams
from tests.app.examples import write, write_table
from tests.app.tasks.language_model.tiny import VERSE
from tests.support import assert_close, randomize

LETTERS = tokens.Characters("abcdefgh ")  # a is 4.
PAIRS = [("text", "other", "label"), *[("a b", "a", "yes"), ("b", "c c c a", "no")] * 8]
PAIRS += [("a a", "a", "yes"), ("b", "c c", "no")] * 8


def test_the_longer_text_of_a_pair_is_cut():
    parts = [LETTERS.encode(x) for x in (["aaaaaaa", "a", "aaaaa"], ["b", "bbbbbbb", "bbbbb"])]
    packed = packing.pack(parts, LETTERS, 8)
    assert packed["token_ids"].to_list() == [
        [2, 4, 4, 4, 4, 3, 5, 3],
        [2, 4, 3, 5, 5, 5, 5, 3],
        [2, 4, 4, 4, 3, 5, 5, 3],
    ]
    assert packed["segment_ids"].to_list()[1] == [0, 0, 0, 1, 1, 1, 1, 1]


def test_subwords_give_back_any_text():
    tokenizer = tokens.tokenizer(tokens.learn_subwords([VERSE * 9], 300, keep_spaces=True))
    text = " Zoë  has\n\tﬁve 猫 "
    assert tokenizer.decode(tokenizer.encode([text])).numpy()[0].decode() == text


def test_orders():
    rng, lengths = np.random.default_rng(0), np.arange(40) % 4
    rows = ByLength(lengths).rows(40, 5, rng)
    assert sorted(rows.ravel()) == list(range(40))
    assert not np.ptp(lengths[rows], axis=1).any()
    rows = Streams().rows(40, 5, rng)
    assert sorted(rows.ravel()) == list(range(40))
    assert (np.diff(rows, axis=0) % 40 == 1).all()


def test_weights_make_a_mean_over_the_real_tokens():
    weights = padding.mean_weights(np.array([[1, 1, 0], [1, 0, 0]], bool))
    assert np.mean(weights * [[1, 2, 99], [6, 99, 99]]) == pytest.approx(3)


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    from keras_nlp import models

    folder, words = tmp_path_factory.mktemp("bert"), ["a", "b", "c", "##c"]
    models.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]).save_to_preset(
        folder
    )
    models.BertBackbone(9, 1, 2, 8, 8, max_sequence_length=16).save_to_preset(folder)
    return str(folder)


@pytest.mark.parametrize("encoder", ["bilstm", "transformer", "preset"])
@pytest.mark.parametrize("siamese", [False, True])
def test_padding_changes_nothing(encoder, siamese, tiny_bert, tmp_path):
    task = ClassifyText(
        data=write_table(tmp_path / "pairs.csv", PAIRS),
        encoder=tiny_bert if encoder == "preset" else encoder,
        **{"pair_column": "other", "siamese": siamese, "width": 8, "max_length": 16},
    )
    metadata = task.read_training(0)[2]
    model = randomize(task.build_model(metadata))
    serve = task.serving(model, metadata)["serve"].function

    def call(layer, x):
        return layer(x)

    both = serve(call, ["a b", "c c b a c"], ["b", "a a a a"]).numpy()
    assert_close(serve(call, ["a b"], ["b"]), both[:1])
    assert abs(serve(call, ["a b"], ["c"])[0, 0] - both[0, 0]) > 1e-6


@pytest.mark.slow
def test_a_run_from_a_preset_keeps_all_that_it_needs(tiny_bert, tmp_path):
    encoder = tmp_path / "encoder"
    encoder.symlink_to(tiny_bert)
    data = write(tmp_path / "a.conll", "a O\nccc B-x\nb O\n\nb O\ncc B-x\n\n" * 16)
    task = Tag(
        data=data, encoder=encoder, max_length=16, learning_rate=0.02, batch_size=4, repeats=3
    )
    assert hornwork.train(task, tmp_path / "run")["f1"] == 1
    flags = tmp_path / "run/run.flags"
    flags.write_text(flags.read_text().replace(tiny_bert, str(tmp_path / "gone")))
    (record,) = hornwork.predict(tmp_path / "run", "a ccc b")
    assert record["tags"] == ["O", "B-x", "O"]
    with pytest.raises(hornwork.UserError, match="--max_length must be at most 16"):
        hornwork.train(dataclasses.replace(task, max_length=17), tmp_path / "other")


@pytest.mark.slow
def test_a_real_encoder_loads_by_name(tmp_path):
    data = write_table(tmp_path / "pairs.csv", PAIRS)
    task = ClassifyText(data=data, encoder="hf://distilbert/distilbert-base-uncased")
    metadata = task.read_training(0)[2]
    tokenizer = tokens.tokenizer(metadata["tokenizer"])
    parts = [tokenizer.encode(["Hello, World", "hi, earth", "tax law reform"])]
    inputs = packing.dense(packing.pack(parts, tokenizer, 16))
    assert inputs["token_ids"][0].numpy().tolist() == [101, 7592, 1010, 2088, 102]
    features = keras.utils.normalize(
        inference.call(build_encoder(task, metadata["tokenizer"]), inputs).mean(axis=1)
    )
    assert features[0] @ features[1] > features[0] @ features[2] + 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased",
        "sentence-transformers/all-MiniLM-L12-v2",
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_a_pair_has_the_ids_of_the_presets_own_tokenizer(name):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    peer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    peer.no_padding()
    tokenizer = tokens.tokenizer(tokenizer_for(ClassifyText(encoder=f"hf://{name}"), [], None))
    for text in [
        "Müller's café, 你好",
        "Die Straße… ÉCOLE naïve™ ½ ﬁne",
        "soft\xadhyphen\xa0and  two\tspaces\u200b 😀 $5+3=8 @a #b “c”",
        "İstanbul Привет 한국어 がぎ",
    ]:
        parts = [tokenizer.encode([x]) for x in (text, "It is so.")]
        ids = packing.pack(parts, tokenizer, 128)["token_ids"].to_list()
        assert ids == [peer.encode(text, "It is so.").ids], text
    assert packing.pack(parts, tokenizer, 9)["token_ids"].row_lengths() == 9


def test_a_resumed_run_keeps_the_tokenizer_that_it_was_trained_with(tiny_bert):
    stored = {"tokenizer": {"layer": "as it was"}}
    assert tokenizer_for(ClassifyText(encoder=tiny_bert), [], stored) == stored["tokenizer"]


def test_a_mistyped_encoder_is_named(tmp_path):
    task = ClassifyText(data=write_table(tmp_path / "pairs.csv", PAIRS), encoder="bi-lstm")
    with pytest.raises(hornwork.UserError, match="Did you mean bilstm"):
        task.read_training(0)
