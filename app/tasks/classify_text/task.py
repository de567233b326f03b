"""Text classification with an encoder, pooling and a linear layer."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, final

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from sklearn.metrics import f1_score

from hornwork.core.console import listed, logger, silenced
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.run_directory import Run
from hornwork.data import duplicates, labels
from hornwork.data.split_readers import RowReader, digest
from hornwork.data.tables import split_column, table_files
from hornwork.data.tables.table import Table
from hornwork.data.text import text_files
from hornwork.flags.fields import LATER, PREDICT, RESUME, FlagError, flag
from hornwork.networks import text_encoder
from hornwork.networks.text_encoder import INPUTS, token_inputs
from hornwork.report import previews
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Defaults, Endpoint, Evaluation, Record, Service, TrainingSetup
from hornwork.tasks.classify_text import distillation, pictures
from hornwork.tasks.options.rows import SplitColumns
from hornwork.tasks.options.texts import EncoderTask
from hornwork.tasks.shared import endpoints, packing, recipes, scores, tables
from hornwork.tasks.shared.endpoints import TEXT_PROBES, strings
from hornwork.tasks.shared.texts import TokenMetadata, texts_in, tokenizer_for, tokenizer_of
from hornwork.tasks.stored import read as read_stored_task
from hornwork.training import headline, inference
from hornwork.training.batching.samplers import ByLength
from hornwork.training.loading import load

# One or two texts, and then the label.
Example: TypeAlias = list[str]
_SECOND = "second_"


class Metadata(TokenMetadata):
    class_names: list[str]
    is_pair: bool


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyText(SplitColumns, EncoderTask):
    """Classifies texts or pairs of texts."""

    text_column: str = flag("text", "The column of the text.", also_for=LATER)
    pair_column: str = flag("", "The column of a second text, for pairs.", also_for=LATER)
    label_column: str = flag("label", "The column of the class.", also_for=LATER)
    siamese: bool = flag(False, "Encode a pair's texts separately, and compare their embeddings.")
    top_k: int = flag(5, "How many classes `predict` lists.", at_least=1, also_for=PREDICT)
    teacher: str = flag("", "A classify_text run to distill.", also_for=RESUME, is_path=True)
    alpha: float = flag(0.5, "The hard labels' weight in distillation.", at_least=0, at_most=1)
    distill_loss: str = flag(
        "mse", "Match the teacher's logits, or its softened probabilities.", choices=("mse", "soft")
    )
    temperature: float = flag(2.0, "The softmax temperature for --distill_loss=soft.", above=0)
    augment_copies: int = flag(
        2, "Augmented copies of each example for the teacher to label.", at_least=0, at_most=100
    )
    mask_rate: float = flag(
        0.1, "The fraction of words to mask in an augmented copy.", at_least=0, at_most=1
    )
    ngram_rate: float = flag(
        0.25, "The fraction of augmented copies to cut to 1–5 words.", at_least=0, at_most=1
    )

    head: ClassVar[str] = "logits"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.siamese and not self.pair_column:
            raise FlagError("--siamese needs --pair_column.")

    @property
    def _text_columns(self) -> dict[str, str]:
        pair = {"--pair_column": self.pair_column} if self.pair_column else {}
        return {"--text_column": self.text_column, **pair}

    def defaults(self, given: Collection[str]) -> Defaults:
        def read_texts() -> list[str]:
            first = self._reader.find(data := Path(self.data)).training
            with silenced():
                files = map(self.read_file, text_files.shards_of(first, data) if first else [])
                return [x for table in files for x in table.column(self.text_column)]

        return recipes.for_texts(self, given, read_texts, 2000, learning_rate=5e-5, monitor="loss")

    def read_file(self, path: Path) -> Table:
        columns = {**self._text_columns, "--label_column": self.label_column}
        table = table_files.read_named_table(path, columns, self.encoding, self.skip_bad_rows)
        name = self._split_name(table)
        table = split_column.without_unlabeled_tests(table, name, self.label_column)
        table = self._with_texts(table).labeled(self.label_column)
        table_files.check_spelling(path, set(table.class_column(self.label_column)))
        return table

    def _with_texts(self, table: Table) -> Table:
        for name in self._text_columns.values():
            table.refuse_nested(name)
        return table.filled(*self._text_columns.values())

    def _split_name(self, table: Table) -> str:
        return split_column.find(table, [self.label_column, self.group_column])

    def examples_in(self, table: Table) -> list[Example]:
        texts = map(table.column, self._text_columns.values())
        return list(map(list, zip(*texts, table.class_column(self.label_column), strict=True)))

    def _hold_out(self, table: Table, seed: int) -> list[int]:
        row_labels = [x[-1] for x in self.examples_in(table)]
        problem = f"Every distinct text of {self.data} has a different label. Check --label_column."
        return tables.stratified_rows(row_labels, self.validation_split, seed, problem)

    @property
    def _reader(self) -> RowReader:
        reader = RowReader(
            self,
            functools.partial(table_files.find_splits, usual=table_files.TEXT),
            self.read_file,
            self._hold_out,
            tables.split_table,
            lambda table: digest(self.examples_in(table)),
            content=lambda table: [duplicates.text_key(*x[:-1]) for x in self.examples_in(table)],
        )
        return tables.with_split_columns(reader, self, self._split_name)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[packing.Packed, Table, Metadata]:
        # A student validates on the rows that its teacher did not train on.
        earlier = stored or (Run(self.teacher).read_record() if self.teacher else None)
        table, validation, split_metadata = self._reader.training(seed, earlier)
        tables.check_split_columns(table, self)
        used = [*self._text_columns.values(), self.label_column]
        logger.info(f"Reading the texts from {listed(used[:-1])} and the classes from {used[-1]}.")
        if others := tables.other_columns(table, *used):
            logger.info(f"Neither text nor class, so not used: {listed(others)}.")
        examples = self.examples_in(table)
        items, row_labels = [x[:-1] for x in examples], [x[-1] for x in examples]
        names = labels.class_names(row_labels, self.data)
        table_files.check_spelling(self.data, names)
        labels.class_ids([x[-1] for x in self.examples_in(validation)], names)
        metadata: Metadata = {
            "class_names": names,
            "is_pair": bool(self.pair_column),
            **split_metadata,
            "tokenizer": tokenizer_for(self, [x for item in items for x in item], stored),
        }
        targets = labels.class_ids(row_labels, names)
        labels.announce(names, np.bincount(targets))
        if self.teacher:
            items, targets = self._label_with_teacher(items, targets, metadata, seed)
        packed = self._pack(_encode(items, metadata), metadata)
        training = packing.Packed.of(packed, targets, tokenizer_of(metadata))
        if truncated := (training.lengths() == self.max_length).sum():
            logger.info(
                f"{truncated:,} examples reach --max_length={self.max_length}; the excess is cut."
            )
        return training, validation, metadata

    def read_validation(self, data: str, metadata: Metadata) -> Table:
        return self._reader.validation(data, metadata)

    def _label_with_teacher(
        self, items: list, ids: np.ndarray, metadata: Metadata, seed: int
    ) -> tuple[list, np.ndarray]:
        """Return the items with their augmented copies, and the targets for `student_loss`."""
        teacher, _, teacher_metadata = read_stored_task(Run(self.teacher))
        if not isinstance(teacher, ClassifyText):
            raise UserError(
                f"--teacher must be a run of classify_text, not of {teacher_metadata['task']}."
            )
        for name in ("class_names", "is_pair"):
            if teacher_metadata[name] != metadata[name]:
                raise UserError(
                    f"The teacher's {name} is {teacher_metadata[name]}, but the student's is "
                    f"{metadata[name]}."
                )
        rng, model = np.random.default_rng([seed, 3]), load(self.teacher)
        items = items + [
            [distillation.vary(text, self.mask_rate, self.ngram_rate, rng) for text in item]
            for item in items * self.augment_copies
        ]
        logger.info(f"The teacher is labeling {len(items):,} examples.")

        def teacher_logits(rows: np.ndarray) -> np.ndarray:
            parts = _encode([items[n] for n in rows], teacher_metadata)
            return teacher._logits(inference.call, model, parts, teacher_metadata)

        logits = inference.collect(
            teacher_logits, len(items), teacher.batch_size, lengths=_lengths(items)
        )
        ids = np.concatenate([ids, logits[len(ids) :].argmax(axis=1)])
        one_hot = ids[:, None] == np.arange(logits.shape[1])
        return items, np.concatenate([one_hot, logits], axis=1, dtype="float32")

    def _pack(self, parts: list[tf.RaggedTensor], metadata: Metadata) -> dict[str, tf.RaggedTensor]:
        if len(parts) != 1 + metadata["is_pair"]:
            had = "with" if metadata["is_pair"] else "without"
            raise UserError(f"This run was trained {had} --pair_column.")
        tokenizer = tokenizer_of(metadata)
        if not self.siamese:
            return packing.pack(parts, tokenizer, self.max_length)
        first, second = (packing.pack([x], tokenizer, self.max_length) for x in parts)
        return {**first, **{_SECOND + name: x for name, x in second.items()}}

    def preview(self, training: packing.Packed, validation: Table, metadata: Any) -> list[Section]:
        texts = {name: validation.column(name) for name in self._text_columns.values()}
        read = {**texts, "class": validation.class_column(self.label_column)}
        return previews.of_splits(None, validation, lambda x: previews.columns(x, read))

    def build_model(self, metadata: Metadata) -> keras.Model:
        encoder, inputs = text_encoder.build_encoder(self, metadata["tokenizer"]), token_inputs()
        if self.siamese:  # As in Sentence-BERT (Reimers and Gurevych, 2019).
            second = token_inputs(_SECOND)
            u, v = (_mean(encoder(x), x["padding_mask"]) for x in (inputs, second))
            x = ops.concatenate([u, v, ops.abs(u - v)], axis=-1)
            inputs.update({_SECOND + name: second[name] for name in INPUTS})
        elif text_encoder.is_pretrained(self):
            x = ops.take(encoder(inputs), 0, axis=1)
        else:
            is_real = ops.expand_dims(ops.cast(inputs["padding_mask"], "bool"), -1)
            x = ops.max(ops.where(is_real, encoder(inputs), -1e4), axis=1)
        x = keras.layers.Dropout(self.dropout)(x)
        logits = keras.layers.Dense(len(metadata["class_names"]), dtype="float32", name="logits")(x)
        return keras.Model(inputs, logits, name="classifier")

    def training_setup(
        self, model: keras.Model, examples: packing.Packed, metadata: Any
    ) -> TrainingSetup:
        return TrainingSetup(ByLength(examples.lengths()))

    def objective(self, metadata: Any) -> dict[str, Any]:
        if self.teacher:
            options = self.alpha, self.distill_loss, self.temperature
            return {"loss": distillation.student_loss(*options)}
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return {"loss": loss, "metrics": [keras.metrics.SparseCategoricalAccuracy("accuracy")]}

    def training_batch(
        self, examples: packing.Packed, indices: np.ndarray, rng: np.random.Generator, metadata: Any
    ) -> tuple:
        return examples.batch(indices, self.token_dropout, rng), examples.targets[indices]

    def _logits(self, call: Call, model: keras.Model, parts: list, metadata: Metadata) -> Any:
        return call(model, packing.dense(self._pack(parts, metadata)))

    def _serve(self, call: Call, model: keras.Model, columns: Sequence, metadata: Metadata) -> Any:
        parts = list(map(tokenizer_of(metadata).encode, columns))
        return tf.nn.softmax(self._logits(call, model, parts, metadata))

    def _probabilities(self, model: keras.Model, items: list, metadata: Metadata) -> np.ndarray:
        def predict_batch(rows: np.ndarray) -> Any:
            columns = [tf.constant(x) for x in zip(*(items[n] for n in rows), strict=True)]
            return self._serve(inference.call, model, columns, metadata)

        return inference.collect(
            predict_batch, len(items), self.batch_size, lengths=_lengths(items)
        )

    def score(self, model: keras.Model, examples: Table, metadata: Metadata) -> Evaluation:
        rows, names = self.examples_in(examples), metadata["class_names"]
        y_true = labels.class_ids([x[-1] for x in rows], names)
        probabilities = self._probabilities(model, [x[:-1] for x in rows], metadata)
        y_pred = probabilities.argmax(axis=1)
        is_hit, macro = y_pred == y_true, scores.macro_f1(y_true, y_pred)
        metrics = {
            "loss": scores.cross_entropy(probabilities, y_true),
            "accuracy": float(is_hit.mean()),
            "f1": float(f1_score(y_true, y_pred, zero_division=0) if len(names) == 2 else macro),
            "macro_f1": macro,
        }
        return Evaluation(
            metrics,
            lambda: pictures.mistakes(rows, probabilities, names, [*self._text_columns.values()]),
            headline=headline.accuracy(
                "accuracy", is_hit, y_true, self._reader.groups_of(examples)
            ),
            by_example=lambda: tables.by_row(
                examples, scores.class_results(y_true, y_pred, probabilities, names)
            ),
        )

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        items, cells = zip(*self._items(inputs, 1 + metadata["is_pair"]), strict=True)
        probabilities = self._probabilities(model, list(items), metadata)
        for item, own, values in zip(items, cells, probabilities, strict=True):
            classes = scores.ranked_classes(values, metadata["class_names"], self.top_k)
            yield Record(
                {"input": item if metadata["is_pair"] else item[0], "classes": classes}, own
            )

    def _items(self, inputs: Sequence[str], size: int) -> Iterator[tuple[list[str], list]]:
        """Yield the texts and the named cells of a table's rows, or of given texts by `size`."""
        names = list(self._text_columns.values())

        def read(path: Path) -> list:
            if size == 1 and text_files.ending(path) == ".txt":
                return text_files.lines_of(path, self.encoding)
            table = table_files.read_named_table(path, self._text_columns, self.encoding)
            rows = enumerate(self._with_texts(table).rows(names))
            return [(x, table.named_cells(row)) for row, (_, texts) in rows for x in texts]

        found: list[Any] = [(x, []) if isinstance(x, str) else x for x in texts_in(inputs, read)]
        if len(found) % size:
            raise UserError("This run takes pairs: give two texts for each, or a table.")
        for start in range(0, len(found), size):
            texts = [text for text, _ in found[start : start + size]]
            yield texts, found[start][1] or list(zip(names, texts, strict=False))

    def service(self, model: keras.Model, metadata: Any) -> Service:
        columns = list(self._text_columns.values())
        text = "" if metadata["is_pair"] else "a text"
        return Service(dict.fromkeys(columns, "A first text."), None, text, columns, "texts")

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        signature = [strings(x) for x in ("texts", "pairs")[: 1 + metadata["is_pair"]]]
        serve = Endpoint(
            signature,
            lambda call, *columns: self._serve(call, model, columns, metadata),
            [(x, x[::-1])[: len(signature)] for (x,) in TEXT_PROBES],
            resources=tokenizer_of(metadata).resources,
        )
        return endpoints.top_classes({"serve": serve}, "serve", metadata["class_names"], self.top_k)


def _encode(items: Sequence[Sequence[str]], metadata: Metadata) -> list[tf.RaggedTensor]:
    columns = zip(*items, strict=True)
    return [distillation.encode_masked(tokenizer_of(metadata), texts) for texts in columns]


def _lengths(items: Sequence[Sequence[str]]) -> list[int]:
    return [sum(map(len, item)) for item in items]


def _mean(features: Any, mask: Any) -> Any:
    count = ops.cast(ops.sum(mask, axis=1, keepdims=True), "float32")
    return ops.sum(ops.cast(features, "float32"), axis=1) / count
