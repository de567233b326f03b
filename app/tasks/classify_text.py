"""Sorts texts, or pairs of texts, into classes; alone, or as the student of another run.
Data: a CSV, TSV or JSON Lines file with named columns; or DATA/{train,val}.csv and the like."""

import dataclasses
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, final

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from sklearn.metrics import f1_score

from hornwork import serving
from hornwork.console import say
from hornwork.data import packing, splits, tables, tokens
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, flag
from hornwork.loading import load
from hornwork.outputs import Outputs
from hornwork.report import classes, texts
from hornwork.report.sections import Section
from hornwork.runs import Run
from hornwork.serving import strings
from hornwork.tasks import label_scores
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, absolute
from hornwork.tasks.distillation import Distillation, encode_masked
from hornwork.tasks.text_encoder import INPUTS, EncoderTask, token_inputs
from hornwork.tasks.text_task import PROBES
from hornwork.training import inference
from hornwork.training.orders import ByLength, Order

# One or two texts, and then the label.
Example = list[str]

_SECOND = "second_"
_ILLUSTRATED = 400


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyText(Distillation, EncoderTask):
    """An encoder, a pooling and a linear layer."""

    text_column: str = flag("text", "The column of the text.", also_for=LATER)
    pair_column: str = flag("", "The column of a second text, for pairs.", also_for=LATER)
    label_column: str = flag("label", "The column of the class.", also_for=LATER)
    siamese: bool = flag(False, "Encode a pair's texts apart, and compare their means.")
    top_k: int = flag(
        5, "How many classes `predict` names.", at_least=1, also_for=("predict", "resume")
    )

    head: ClassVar[str] = "logits"
    endings: ClassVar[tuple[str, ...]] = tables.ENDINGS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.siamese and not self.pair_column:
            raise FlagError("--siamese needs --pair_column.")

    def resolved(self) -> Self:
        return dataclasses.replace(
            super().resolved(), teacher=self.teacher and absolute(self.teacher)
        )

    @property
    def _text_columns(self) -> dict[str, str]:
        pair = {"--pair_column": self.pair_column} if self.pair_column else {}
        return {"--text_column": self.text_column, **pair}

    def read_file(self, path: Path) -> list[Example]:
        columns = {**self._text_columns, "--label_column": self.label_column}
        rows = tables.read_columns(path, columns, self.encoding)
        examples = [[*cells[:-1], unicodedata.normalize("NFC", cells[-1])] for _, cells in rows]
        tables.check_spelling(path, {x[-1] for x in examples})
        return examples

    def hold_out(self, examples: list[Example], seed: int) -> list[int]:
        labels = np.unique([x[-1] for x in examples], return_inverse=True)[1]
        if not (marks := splits.hold_out(labels, self.validation_split, 1, seed)).any():
            raise UserError(f"No two rows of {self.data} have one label. Check --label_column.")
        return np.flatnonzero(marks).tolist()

    def read_training(self, seed: int) -> tuple[packing.Packed, list[Example], Facts]:
        examples, validation, facts = self.read_parts(seed, earlier=self.teacher)
        items, labels = [x[:-1] for x in examples], [x[-1] for x in examples]
        names = label_scores.class_names(labels, self.data)
        label_scores.class_ids([x[-1] for x in validation], names)
        record = self.tokenizer_for([text for item in items for text in item])
        facts = {
            "class_names": names,
            "is_pair": bool(self.pair_column),
            **facts,
            "tokenizer": record,
        }
        targets = label_scores.class_ids(labels, names)
        if self.teacher:
            items, targets = self._taught(items, targets, facts, seed)
        packed = self._pack(self._encode(items, facts), facts)
        training = packing.Packed.of(packed, targets, tokens.tokenizer(record))
        if cut := (training.lengths() == self.max_length).sum():
            say(f"{cut:,} examples fill --max_length={self.max_length}; any more is not read.")
        return training, validation, facts

    def _taught(
        self, items: list, labels: np.ndarray, facts: Facts, seed: int
    ) -> tuple[list, np.ndarray]:
        """The items and their varied copies, and their targets for `student_loss`."""
        teacher, _, known = Run(self.teacher).read()
        if not isinstance(teacher, ClassifyText):
            raise UserError(f"--teacher must be a run of classify_text, not of {known['task']}.")
        for name in (x for x in ("class_names", "is_pair") if known[x] != facts[x]):
            raise UserError(f"The teacher's {name} is {known[name]}, and here it is {facts[name]}.")
        rng, model = np.random.default_rng([seed, 3]), load(self.teacher)
        items = items + [[self.vary(x, rng) for x in item] for item in items * self.augment_copies]
        say(f"The teacher is labelling {len(items):,} examples.")

        def answer(batch: list) -> np.ndarray:
            return teacher._logits(inference.call, model, teacher._encode(batch, known), known)

        logits = np.stack(teacher.in_batches(items, _size, answer))
        labels = np.concatenate([labels, logits[len(labels) :].argmax(axis=1)])
        one_hot = labels[:, None] == np.arange(logits.shape[1])
        return items, np.concatenate([one_hot, logits], axis=1, dtype="float32")

    def _encode(self, items: Sequence[Sequence[str]], facts: Facts) -> list[tf.RaggedTensor]:
        tokenizer = tokens.tokenizer(facts["tokenizer"])
        return [encode_masked(tokenizer, x) for x in zip(*items, strict=True)]

    def _pack(self, parts: list[tf.RaggedTensor], facts: Facts) -> dict[str, tf.RaggedTensor]:
        if len(parts) != 1 + facts["is_pair"]:
            raise UserError(
                f"This run was trained with{'' if facts['is_pair'] else 'out'} --pair_column."
            )
        tokenizer = tokens.tokenizer(facts["tokenizer"])
        if not self.siamese:
            return packing.pack(parts, tokenizer, self.max_length)
        first, second = (packing.pack([x], tokenizer, self.max_length) for x in parts)
        return {**first, **{_SECOND + name: x for name, x in second.items()}}

    def build_model(self, facts: Facts) -> keras.Model:
        encoder, inputs = self.build_encoder(facts), token_inputs()
        if self.siamese:  # As in Sentence-BERT (Reimers and Gurevych, 2019).
            second = token_inputs(_SECOND)
            u, v = (_mean(encoder(x), x["padding_mask"]) for x in (inputs, second))
            x = ops.concatenate([u, v, ops.abs(u - v)], axis=-1)
            inputs.update({_SECOND + name: second[name] for name in INPUTS})
        elif self.is_pretrained:
            x = ops.take(encoder(inputs), 0, axis=1)
        else:
            is_real = ops.expand_dims(ops.cast(inputs["padding_mask"], "bool"), -1)
            x = ops.max(ops.where(is_real, encoder(inputs), -1e4), axis=1)
        x = keras.layers.Dropout(self.dropout)(x)
        logits = keras.layers.Dense(len(facts["class_names"]), dtype="float32", name="logits")(x)
        return keras.Model(inputs, logits, name="classifier")

    def order(self, examples: packing.Packed) -> Order:
        return ByLength(examples.lengths())

    def objective(self, facts: Facts) -> dict[str, Any]:
        if self.teacher:
            return {"loss": self.student_loss()}
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return {"loss": loss, "metrics": [keras.metrics.SparseCategoricalAccuracy("accuracy")]}

    def training_batch(
        self, examples: packing.Packed, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        return examples.batch(indices, self.token_dropout, rng), examples.targets[indices]

    def _logits(self, call: Call, model: keras.Model, parts: list, facts: Facts) -> Any:
        return call(model, packing.dense(self._pack(parts, facts)))

    def _serve(self, call: Call, model: keras.Model, columns: Sequence, facts: Facts) -> Any:
        parts = list(map(tokens.tokenizer(facts["tokenizer"]).encode, columns))
        return tf.nn.softmax(self._logits(call, model, parts, facts))

    def _probabilities(self, model: keras.Model, items: list, facts: Facts) -> np.ndarray:
        def answer(batch: list) -> np.ndarray:
            columns = list(map(tf.constant, zip(*batch, strict=True)))
            return self._serve(inference.call, model, columns, facts).numpy()

        return np.stack(self.in_batches(items, _size, answer))

    def _judge(self, model: keras.Model, examples: list[Example], facts: Facts) -> tuple:
        labels = label_scores.class_ids([x[-1] for x in examples], facts["class_names"])
        return labels, self._probabilities(model, [x[:-1] for x in examples], facts)

    def score(self, model: keras.Model, examples: list[Example], facts: Facts) -> dict[str, float]:
        labels, chances = self._judge(model, examples, facts)
        guesses, last = chances.argmax(axis=1), len(facts["class_names"]) - 1
        macro = f1_score(labels, guesses, average="macro", zero_division=0)
        return {
            "loss": label_scores.cross_entropy(chances, labels),
            "accuracy": float((guesses == labels).mean()),
            "f1": float(f1_score(labels, guesses, zero_division=0) if last == 1 else macro),
            "macro_f1": float(macro),
        }

    def illustrate(
        self, model: keras.Model, examples: list[Example], facts: Facts
    ) -> list[Section]:
        names, examples = facts["class_names"], examples[:: -(-len(examples) // _ILLUSTRATED)]
        labels, chances = self._judge(model, examples, facts)
        guesses, order = chances.argmax(axis=1), np.argsort(-chances.max(axis=1))
        rows = [
            [
                *(x[:300] for x in examples[n][:-1]),
                examples[n][-1],
                f"{names[guesses[n]]} ({chances[n].max():.0%})",
            ]
            for n in order
            if guesses[n] != labels[n]
        ]
        note = f"{len(rows):,} of {len(examples):,} evenly spaced examples are wrong."
        header = [*self._text_columns.values(), "label", "taken for"]
        confusion = classes.confusion(labels, guesses, names)
        return [
            confusion._replace(
                note=f"{confusion.note} Of {len(examples):,} evenly spaced examples."
            ),
            texts.examples("Worst mistakes", note, header, rows),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        items, names = self._items(inputs, 1 + facts["is_pair"]), facts["class_names"]
        for item, chances in zip(items, self._probabilities(model, items, facts), strict=True):
            best = np.argsort(-chances, kind="stable")[: self.top_k]
            found = [{"class": names[n], "probability": float(chances[n])} for n in best]
            yield {"input": item if facts["is_pair"] else item[0], "classes": found}

    def _items(self, inputs: Sequence[str], size: int) -> list[list[str]]:
        """A table's rows, or the texts taken `size` at a time."""

        def read(path: Path) -> list[str]:
            if size == 1 and path.suffix.lower() == ".txt":
                return self.lines_of(path)
            rows = tables.read_columns(path, self._text_columns, self.encoding)
            return [cell for _, cells in rows for cell in cells]

        if len(found := self.texts_in(inputs, read)) % size:
            raise UserError("This run takes pairs: give two texts for each, or a table.")
        return [found[n : n + size] for n in range(0, len(found), size)]

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        signature = [strings(x) for x in ("texts", "pairs")[: 1 + facts["is_pair"]]]
        serve = Endpoint(
            signature,
            lambda call, *columns: self._serve(call, model, columns, facts),
            [(x, x[::-1])[: len(signature)] for (x,) in PROBES],
            resources=tokens.tokenizer(facts["tokenizer"]).resources,
        )
        return {"serve": serve, "class_names": serving.names(facts["class_names"])}


def _size(item: Sequence[str]) -> int:
    return sum(map(len, item))


def _mean(features: Any, mask: Any) -> Any:
    count = ops.cast(ops.sum(mask, axis=1, keepdims=True), "float32")
    return ops.sum(ops.cast(features, "float32"), axis=1) / count
