"""Gives each word or character a tag, and finds the spans that the tags spell.
Data: a CoNLL file, or a table of sequences and label strings; or DATA/{train,val}.conll or .csv."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork import serving
from hornwork.data import packing, padding, tables, tagged, tokens, windows
from hornwork.data.tagged import Sentence
from hornwork.flags.fields import flag
from hornwork.outputs import Outputs
from hornwork.report import classes, texts
from hornwork.report.sections import Section
from hornwork.serving import strings
from hornwork.tasks import label_scores
from hornwork.tasks.base import LATER, Call, Endpoint, Facts
from hornwork.tasks.text_encoder import EncoderTask, token_inputs
from hornwork.tasks.text_task import PROBES
from hornwork.training import inference
from hornwork.training.orders import ByLength, Order

_UNTAGGED = -1
_ILLUSTRATED = 300


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Tag(EncoderTask):
    """An encoder, and a softmax at each word's first token."""

    text_column: str = flag("text", "In a table, the column of the sequence.", also_for=LATER)
    label_column: str = flag("label", "In a table, the column of its tags.", also_for=LATER)

    head: ClassVar[str] = "logits"
    endings: ClassVar[tuple[str, ...]] = tuple(dict.fromkeys(tagged.CONLL + tables.ENDINGS))

    def read_file(self, path: Path) -> list[Sentence]:
        if _is_table(path):
            columns = {"--text_column": self.text_column, "--label_column": self.label_column}
            sentences = tagged.read_table(path, columns, self.encoding)
        else:
            sentences = tagged.read_conll(path, self.encoding)
        tagged.check_tags(path, sentences)
        return sentences

    def read_training(self, seed: int) -> tuple[packing.Packed, list[Sentence], Facts]:
        sentences, validation, facts = self.read_parts(seed)
        names = label_scores.class_names(_tags(sentences), self.data)
        label_scores.class_ids(_tags(validation), names)
        is_spelled = sentences[0].is_spelled
        record = self.tokenizer_for([("" if is_spelled else " ").join(x.words) for x in sentences])
        facts = {"class_names": names, "is_spelled": is_spelled, **facts, "tokenizer": record}

        packed, places = self._pack(_ragged([x.words for x in sentences]), facts)
        ids = packed["token_ids"]
        tags = np.full(len(ids.values), _UNTAGGED, "int32")
        window, place = places.numpy().T
        tags[ids.row_starts().numpy()[window] + place] = label_scores.class_ids(
            _tags(sentences), names
        )
        targets = tokens.rows_of(ids.with_values(tags))
        return packing.Packed.of(packed, targets, tokens.tokenizer(record)), validation, facts

    def _pack(self, words: tf.RaggedTensor, facts: Facts) -> tuple[dict[str, Any], tf.Tensor]:
        tokenizer = tokens.tokenizer(facts["tokenizer"])
        cut = windows.cut(words, tokenizer, self.max_length - 2, spaced=not facts["is_spelled"])
        return packing.pack([cut.tokens], tokenizer, self.max_length), cut.places + [0, 1]  # noqa: RUF005

    def build_model(self, facts: Facts) -> keras.Model:
        inputs = token_inputs()
        x = keras.layers.Dropout(self.dropout)(self.build_encoder(facts)(inputs))
        logits = keras.layers.Dense(len(facts["class_names"]), dtype="float32", name="logits")(x)
        return keras.Model(inputs, logits, name="tagger")

    def order(self, examples: packing.Packed) -> Order:
        return ByLength(examples.lengths())

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)}

    def training_batch(
        self, examples: packing.Packed, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        tags = padding.pad([examples.targets[n] for n in indices], _UNTAGGED)
        inputs = examples.batch(indices, self.token_dropout, rng)
        return inputs, np.maximum(tags, 0), padding.mean_weights(tags != _UNTAGGED)

    def _chances(self, call: Call, model: keras.Model, words: Any, facts: Facts) -> tf.RaggedTensor:
        """(texts, words, tags). However many windows there are, it runs a batch at a time."""
        packed, places = self._pack(words, facts)
        inputs, size = packing.dense(packed), self.batch_size
        count = tf.shape(inputs["token_ids"])[0]

        def add(start: Any, logits: Any) -> tuple:
            part = call(model, {name: x[start : start + size] for name, x in inputs.items()})
            return start + size, tf.concat([logits, part], axis=0)

        classes = len(facts["class_names"])
        logits = tf.while_loop(
            lambda start, _: start < count,
            add,
            (0, tf.zeros([0, tf.shape(inputs["token_ids"])[1], classes])),
            (tf.TensorShape([]), tf.TensorShape([None, None, classes])),
            parallel_iterations=1,
        )[1]
        return words.with_values(tf.nn.softmax(tf.gather_nd(logits, places)))

    def _judge(
        self, model: keras.Model, sentences: list[Sentence], facts: Facts
    ) -> list[np.ndarray]:
        def answer(batch: list[Sentence]) -> list[np.ndarray]:
            words = _ragged([x.words for x in batch])
            return tokens.rows_of(self._chances(inference.call, model, words, facts))

        return self.in_batches(sentences, lambda x: len(" ".join(x.words)), answer)

    def score(self, model: keras.Model, examples: list[Sentence], facts: Facts) -> dict[str, float]:
        labels = label_scores.class_ids(_tags(examples), facts["class_names"])
        parts = self._judge(model, examples, facts)
        chances = np.concatenate(parts)
        found, wanted = (
            {(n, *entity) for n, tags in enumerate(rows) for entity in tagged.entities(tags)}
            for rows in ([_best(x, facts) for x in parts], [x.tags for x in examples])
        )
        return {
            "loss": label_scores.cross_entropy(chances, labels),
            "accuracy": float((chances.argmax(axis=1) == labels).mean()),
            **label_scores.overlap(found, wanted),
        }

    def illustrate(
        self, model: keras.Model, examples: list[Sentence], facts: Facts
    ) -> list[Section]:
        examples, names = examples[:_ILLUSTRATED], facts["class_names"]
        guesses = [_best(x, facts) for x in self._judge(model, examples, facts)]
        labels = label_scores.class_ids(_tags(examples), names)
        guessed = label_scores.class_ids([tag for tags in guesses for tag in tags], names)
        confusion = classes.confusion(labels, guessed, names)
        note = f"{confusion.note} Of the first {len(examples):,} sentences."
        return [confusion._replace(note=note), texts.tagged_sentences(examples, guesses)]

    def _serve(
        self, call: Call, model: keras.Model, sentences: Any, facts: Facts
    ) -> dict[str, Any]:
        words, starts = windows.split_words(sentences, facts["is_spelled"])
        ends = starts + tf.strings.length(words, unit="UTF8_CHAR")
        chances = self._chances(call, model, words, facts).to_tensor()
        return {"probabilities": chances, "start": starts.to_tensor(-1), "end": ends.to_tensor(-1)}

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        def read(path: Path) -> list[str]:
            if _is_table(path):
                rows = tables.read_columns(path, {"--text_column": self.text_column}, self.encoding)
                return [text for _, (text,) in rows]
            if path.suffix.lower() in set(tagged.CONLL) - {".txt"}:
                return [" ".join(x.words) for x in tagged.read_conll(path, self.encoding)]
            return self.lines_of(path)

        def answer(batch: list[str]) -> Iterator[dict[str, Any]]:
            served = self._serve(inference.call, model, tf.constant(batch), facts)
            columns = (served[x].numpy() for x in ("probabilities", "start", "end"))
            for text, chances, starts, ends in zip(batch, *columns, strict=True):
                yield _record(text, chances[starts >= 0], starts.tolist(), ends.tolist(), facts)

        return iter(self.in_batches(self.texts_in(inputs, read), len, answer))

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        serve = Endpoint(
            [strings("texts")],
            lambda call, sentences: self._serve(call, model, sentences, facts),
            PROBES,
            resources=tokens.tokenizer(facts["tokenizer"]).resources,
        )
        return {"serve": serve, "class_names": serving.names(facts["class_names"])}


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in set(tables.ENDINGS) - set(tagged.CONLL)


def _tags(sentences: Sequence[Sentence]) -> list[str]:
    return [tag for sentence in sentences for tag in sentence.tags]


def _ragged(rows: Sequence[list[str]]) -> tf.RaggedTensor:
    words = tf.constant([word for row in rows for word in row], tf.string)
    return tf.RaggedTensor.from_row_lengths(words, np.array([len(row) for row in rows], "int64"))


def _best(chances: np.ndarray, facts: Facts) -> list[str]:
    return [facts["class_names"][n] for n in chances.argmax(axis=1)]


def _record(
    text: str, chances: np.ndarray, starts: list, ends: list, facts: Facts
) -> dict[str, Any]:
    tags = _best(chances, facts)
    spans = [
        {
            "text": text[starts[first] : ends[after - 1]],
            "label": label,
            "start": starts[first],
            "end": ends[after - 1],
            "probability": float(chances[first:after].max(axis=1).mean()),
        }
        for first, after, label in tagged.entities(tags)
    ]
    return {"input": text, "spans": spans, "tags": tags}
