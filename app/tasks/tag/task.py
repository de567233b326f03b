"""Sequence tagging with an encoder and a softmax at each word's first token."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.outputs import Outputs
from hornwork.data import duplicates, labels
from hornwork.data.split_readers import RowReader
from hornwork.data.text import tokens
from hornwork.data.text.tagged_files import TaggedReader, find_splits
from hornwork.data.text.tags import Sentence, entities
from hornwork.flags.fields import LATER, flag
from hornwork.networks import text_encoder
from hornwork.networks.text_encoder import token_inputs
from hornwork.report import classes, previews
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Defaults, Endpoint, Evaluation, Service, TrainingSetup
from hornwork.tasks.options.text_files import BadRows
from hornwork.tasks.options.texts import EncoderTask
from hornwork.tasks.shared import endpoints, packing, recipes
from hornwork.tasks.shared.endpoints import TEXT_PROBES, strings
from hornwork.tasks.shared.scores import cross_entropies, f1_scores
from hornwork.tasks.shared.texts import TokenMetadata, texts_in, tokenizer_for, tokenizer_of
from hornwork.tasks.tag import pictures, windows
from hornwork.training import inference
from hornwork.training.batching import padding
from hornwork.training.batching.samplers import ByLength
from hornwork.training.headline import Baseline, Headline, bootstrap

_UNTAGGED = -1
_REPORT_SENTENCES = 300


class Metadata(TokenMetadata):
    class_names: list[str]
    is_character_level: bool  # Whether each character has a tag, rather than each word.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Tag(BadRows, EncoderTask):
    """Tags each word or character, and extracts the spans that the tags mark."""

    text_column: str = flag(
        "text",
        "The text column: a name in a table, or a number in a CoNLL file. By default, it is "
        "chosen by name and content.",
        also_for=LATER,
    )
    label_column: str = flag("label", "The tag column, given like --text_column.", also_for=LATER)

    head: ClassVar[str] = "logits"

    def defaults(self, given: Collection[str]) -> Defaults:
        def read_texts() -> list[str]:
            path = find_splits(Path(self.data)).training
            return [_joined(x) for x in self.read_file(path)] if path else []

        return recipes.for_texts(self, given, read_texts, 4000, learning_rate=8e-5, monitor="f1")

    def _files(self, known: Collection[str] = ()) -> TaggedReader:
        word = "" if self.text_column == "text" else self.text_column
        tag = "" if self.label_column == "label" else self.label_column
        return TaggedReader(word, tag, self.encoding, self.skip_bad_rows, known)

    def read_file(self, path: Path) -> list[Sentence]:
        return self._files().sentences(path)

    def _reader(self, metadata: Metadata | None) -> RowReader:
        files = self._files(metadata["class_names"] if metadata else ())
        return RowReader(self, find_splits, files.sentences, content=_word_keys)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[packing.Packed, list[Sentence], Metadata]:
        sentences, validation, split_metadata = self._reader(stored).training(seed, stored)
        names = labels.class_names(_tags(sentences), self.data)
        labels.class_ids(_tags(validation), names)
        tag_ids = labels.class_ids(_tags(sentences), names)
        labels.announce(names, np.bincount(tag_ids), "tokens")
        metadata: Metadata = {
            "class_names": names,
            "is_character_level": sentences[0].is_character_level,
            **split_metadata,
            "tokenizer": tokenizer_for(self, list(map(_joined, sentences)), stored),
        }
        packed, firsts = self._pack(_ragged([x.words for x in sentences]), metadata)
        ids, (window, offset) = packed["token_ids"], firsts.numpy().T
        tags = np.full(len(ids.values), _UNTAGGED, "int32")
        tags[ids.row_starts().numpy()[window] + offset] = tag_ids
        targets = tokens.rows_of(ids.with_values(tags))
        return packing.Packed.of(packed, targets, tokenizer_of(metadata)), validation, metadata

    def read_validation(self, data: str, metadata: Metadata) -> list[Sentence]:
        return self._reader(metadata).validation(data, metadata)

    def _pack(self, words: tf.RaggedTensor, metadata: Metadata) -> tuple[dict[str, Any], tf.Tensor]:
        """Return the windows' inputs, and the (window, offset) of each word's first token."""
        tokenizer = tokenizer_of(metadata)
        cut = windows.cut(
            words, tokenizer, self.max_length - 2, spaced=not metadata["is_character_level"]
        )
        after_the_start_token = tf.add(cut.firsts, [0, 1])
        return packing.pack([cut.tokens], tokenizer, self.max_length), after_the_start_token

    def preview(
        self, training: packing.Packed, validation: list[Sentence], metadata: Any
    ) -> list[Section]:
        return previews.of_splits(
            None, validation, lambda x: pictures.labeled(x, metadata["class_names"])
        )

    def build_model(self, metadata: Metadata) -> keras.Model:
        inputs = token_inputs()
        dropout = keras.layers.Dropout(self.dropout)
        x = dropout(text_encoder.build_encoder(self, metadata["tokenizer"])(inputs))
        logits = keras.layers.Dense(len(metadata["class_names"]), dtype="float32", name="logits")(x)
        return keras.Model(inputs, logits, name="tagger")

    def training_setup(
        self, model: keras.Model, examples: packing.Packed, metadata: Any
    ) -> TrainingSetup:
        return TrainingSetup(ByLength(examples.lengths()))

    def objective(self, metadata: Any) -> dict[str, Any]:
        return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)}

    def training_batch(
        self, examples: packing.Packed, indices: np.ndarray, rng: np.random.Generator, metadata: Any
    ) -> tuple:
        tags = padding.pad([examples.targets[n] for n in indices], _UNTAGGED)
        inputs = examples.batch(indices, self.token_dropout, rng)
        return inputs, np.maximum(tags, 0), padding.mean_weights(tags != _UNTAGGED)

    def _softmax(self, call: Call, model: keras.Model, words: Any, metadata: Metadata) -> Any:
        """Return probabilities (texts, words, tags). The windows run one batch at a time."""
        packed, firsts = self._pack(words, metadata)
        inputs, size = packing.dense(packed), self.batch_size
        count = tf.shape(inputs["token_ids"])[0]

        def add(start: Any, logits: Any) -> tuple:
            batch_logits = call(
                model, {name: x[start : start + size] for name, x in inputs.items()}
            )
            return start + size, tf.concat([logits, batch_logits], axis=0)

        tags = len(metadata["class_names"])
        logits = tf.while_loop(
            lambda start, _: start < count,
            add,
            (0, tf.zeros([0, tf.shape(inputs["token_ids"])[1], tags])),
            (tf.TensorShape([]), tf.TensorShape([None, None, tags])),
            parallel_iterations=1,
        )[1]
        return words.with_values(tf.nn.softmax(tf.gather_nd(logits, firsts)))

    def _probabilities(self, model: keras.Model, sentences: list, metadata: Metadata) -> np.ndarray:
        """Return an array (words, tags) for each sentence."""

        def predict_batch(rows: np.ndarray) -> Iterator[np.ndarray]:
            words = _ragged([sentences[n].words for n in rows])
            yield from tokens.rows_of(self._softmax(inference.call, model, words, metadata))

        lengths = [len(" ".join(x.words)) for x in sentences]
        return inference.collect(predict_batch, len(sentences), self.batch_size, lengths=lengths)

    def score(self, model: keras.Model, examples: list[Sentence], metadata: Metadata) -> Evaluation:
        ids = labels.class_ids(_tags(examples), names := metadata["class_names"])
        per_sentence = self._probabilities(model, examples, metadata)
        probabilities = np.concatenate(list(per_sentence))
        predictions = [_best_tags(x, names) for x in per_sentence]
        counts = _span_counts(examples, predictions, names)
        losses = cross_entropies(probabilities, ids)
        metrics = {
            "loss": float(losses.mean()),
            "accuracy": float((probabilities.argmax(axis=1) == ids).mean()),
            **f1_scores(*counts.sum(axis=0).tolist()),
        }
        common = names[np.bincount(ids).argmax()]
        constant = _span_counts(examples, [[common] * len(x.tags) for x in examples], names)
        headline = Headline(
            "f1",
            bootstrap(counts, _f1, self._reader(metadata).groups_of(examples)),
            Baseline("Always predicting the most common tag", _f1(constant.sum(axis=0))),
        )

        def by_example() -> Iterator[dict[str, Any]]:
            by_word = np.split(losses, np.cumsum([len(x.tags) for x in examples])[:-1])
            for sentence, tags, loss in zip(examples, predictions, by_word, strict=True):
                yield {
                    "input": _joined(sentence),
                    "label": _listed_spans(sentence, sentence.tags, names),
                    "prediction": _listed_spans(sentence, tags, names),
                    "worst_word": sentence.words[loss.argmax()],
                    "loss": loss.max(),
                }

        return Evaluation(
            metrics,
            lambda: self._report_sections(model, examples, metadata),
            headline=headline,
            by_example=by_example,
        )

    def _report_sections(
        self, model: keras.Model, examples: list[Sentence], metadata: Metadata
    ) -> list[Section]:
        shown, names = examples[:_REPORT_SENTENCES], metadata["class_names"]
        predictions = [_best_tags(x, names) for x in self._probabilities(model, shown, metadata)]
        y_pred = labels.class_ids([tag for tags in predictions for tag in tags], names)
        source = f" Of the first {len(shown):,} sentences."
        confusion = classes.confusion(labels.class_ids(_tags(shown), names), y_pred, names, source)
        return [confusion, pictures.tagged_sentences(shown, predictions, names)]

    def _serve(self, call: Call, model: keras.Model, texts: Any, metadata: Metadata) -> dict:
        words, starts = windows.split_words(texts, metadata["is_character_level"])
        ends = starts + tf.strings.length(words, unit="UTF8_CHAR")
        scores = self._softmax(call, model, words, metadata).to_tensor()
        return {"probabilities": scores, "start": starts.to_tensor(-1), "end": ends.to_tensor(-1)}

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        texts = texts_in(inputs, self._files(names := metadata["class_names"]).texts)

        def predict_batch(rows: np.ndarray) -> Iterator[dict[str, Any]]:
            batch = [texts[n] for n in rows]
            served = self._serve(inference.call, model, tf.constant(batch), metadata)
            columns = (served[x].numpy() for x in ("probabilities", "start", "end"))
            for text, scores, starts, ends in zip(batch, *columns, strict=True):
                yield _record(text, scores[starts >= 0], starts.tolist(), ends.tolist(), names)

        lengths = list(map(len, texts))
        return iter(inference.collect(predict_batch, len(texts), self.batch_size, lengths=lengths))

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return Service("A first text.", text="a text")

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        serve = Endpoint(
            [strings("texts")],
            lambda call, sentences: self._serve(call, model, sentences, metadata),
            TEXT_PROBES,
            resources=tokenizer_of(metadata).resources,
        )
        return {"serve": serve, "class_names": endpoints.names(metadata["class_names"])}


def _joined(sentence: Sentence) -> str:
    return ("" if sentence.is_character_level else " ").join(sentence.words)


def _word_keys(sentences: Sequence[Sentence]) -> list[tuple]:
    return [duplicates.text_key(*x.words) for x in sentences]


def _tags(sentences: Sequence[Sentence]) -> list[str]:
    return [tag for sentence in sentences for tag in sentence.tags]


def _ragged(rows: Sequence[list[str]]) -> tf.RaggedTensor:
    words = tf.constant([word for row in rows for word in row], tf.string)
    return tf.RaggedTensor.from_row_lengths(words, np.array([len(row) for row in rows], "int64"))


def _best_tags(probabilities: np.ndarray, names: list[str]) -> list[str]:
    return [names[n] for n in probabilities.argmax(axis=1)]


def _span_counts(sentences: Sequence[Sentence], predictions: list, names: list[str]) -> np.ndarray:
    """Return each sentence's numbers of correct, predicted and true entities."""
    counts = []
    for sentence, tags in zip(sentences, predictions, strict=True):
        y_pred, y_true = (set(entities(x, names)) for x in (tags, sentence.tags))
        counts.append((len(y_pred & y_true), len(y_pred), len(y_true)))
    return np.array(counts)


def _f1(counts: np.ndarray) -> float:
    return f1_scores(*counts.tolist())["f1"]


def _listed_spans(sentence: Sentence, tags: list[str], names: list[str]) -> str:
    return "; ".join(
        f"{_joined(sentence._replace(words=sentence.words[start:end]))} ({kind})"
        for start, end, kind in entities(tags, names)
    )


def _record(
    text: str, probabilities: np.ndarray, starts: list, ends: list, names: list[str]
) -> dict[str, Any]:
    tags = _best_tags(probabilities, names)
    spans = [
        {
            "text": text[starts[first] : ends[after - 1]],
            "label": label,
            "start": starts[first],
            "end": ends[after - 1],
            "probability": float(probabilities[first:after].max(axis=1).mean()),
        }
        for first, after, label in entities(tags, names)
    ]
    return {"input": text, "spans": spans, "tags": tags}
