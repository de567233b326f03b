"""Scores each table and column of a schema for a question."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data import splits
from hornwork.data.split_readers import RowMetadata, RowReader
from hornwork.data.text import text_files
from hornwork.flags.fields import LATER, PREDICT, flag, with_default
from hornwork.report import previews, texts
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Endpoint, Evaluation, Service, Task, TrainingSetup
from hornwork.tasks.link import relations, spider, sql
from hornwork.tasks.link.network import linker
from hornwork.tasks.link.spider import Question, Schema
from hornwork.tasks.options.texts import TextTask
from hornwork.tasks.shared.endpoints import TEXT_PROBES, strings
from hornwork.tasks.shared.scores import cross_entropies, f1_scores, overlap
from hornwork.tasks.shared.texts import texts_in
from hornwork.training import inference
from hornwork.training.batching import padding
from hornwork.training.batching.samplers import ByLength
from hornwork.training.headline import Baseline, Headline, bootstrap

# The limit on schema items plus question words. Their relations are length × length.
_MAX_LENGTH = 2048
_PROBE_SCHEMAS = [
    Schema("", [], [], ["a"], ["*"], [-1], [], []),
    Schema("", [], [], ["Zoë", "on"], ["*", "id", "so on", "id"], [-1, 0, 0, 1], [1], [[3, 1]]),
]

Encoded = list[dict[str, np.ndarray]]


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Link(TextTask):
    """Predicts which tables and columns the SQL for a question needs."""

    schemas: str = flag(
        "", f"The schema file. Empty means {spider.SCHEMAS}.", also_for=LATER, is_path=True
    )
    database: str = flag("", "The db_id for questions that name none.", also_for=PREDICT)
    relations: bool = flag(True, "Encode the relations among words, tables and columns.")
    word_swap: float = flag(
        0.5, "The fraction of words to randomize, as if unseen.", at_least=0, at_most=1
    )
    width: int = with_default(TextTask, "width", 64)
    depth: int = with_default(TextTask, "depth", 3)
    batch_size: int = with_default(Task, "batch_size", 16)
    epochs: int = with_default(Task, "epochs", 10)
    validation_split: float = with_default(TextTask, "validation_split", 0.25)

    def _find(self, data: Path) -> splits.Splits[Path]:
        others = {spider.SCHEMAS, Path(self.schemas).name}
        if len(files := [x for x in data.glob("[!.]*.json") if x.name not in others]) == 1:
            return splits.Splits(files[0], None)
        return text_files.find_splits(data, [".json"])

    def _schemas(self, questions: Path) -> dict[str, Schema]:
        beside = (questions if questions.is_dir() else questions.parent) / spider.SCHEMAS
        if not (self.schemas or beside.exists()):
            raise UserError(f"{beside} does not exist. Name the file of schemas with --schemas.")
        return spider.read_schemas(Path(self.schemas or beside).expanduser(), self.encoding)

    def read_file(self, path: Path, is_labelled: bool = True) -> list[Question]:
        schemas, questions = self._schemas(path), []
        for where, record in spider.entries(path, self.encoding):
            schema = spider.find_schema(schemas, spider.text_of(record, "db_id", where), where)
            query = spider.text_of(record, "query", where) if is_labelled else ""
            needed = sql.needed_items(query, schema, where) if query else ()
            questions.append(Question(spider.text_of(record, "question", where), schema, needed))
        return questions

    def _hold_out(self, examples: list[Question], seed: int) -> list[int]:
        """Hold out whole databases."""
        names, databases = np.unique([x.schema.database for x in examples], return_inverse=True)
        if len(names) < 2:
            raise UserError(
                f"{self.data} has questions on only one database, and validation holds out whole "
                "databases. Add another, or give --validation_data."
            )
        held_out = splits.hold_out_fraction(len(names), self.validation_split, seed)
        return np.flatnonzero(held_out[databases]).tolist()

    @property
    def _reader(self) -> RowReader:
        return RowReader(self, self._find, self.read_file, self._hold_out)

    def read_training(
        self, seed: int, stored: RowMetadata | None = None
    ) -> tuple[Encoded, list[Question], RowMetadata]:
        questions, validation, metadata = self._reader.training(seed, stored)
        _check_lengths(validation)
        examples = self._by_database(questions, _unpadded)
        for example, question in zip(examples, questions, strict=True):
            example["is_needed"] = np.isin(range(len(example["kinds"])), question.needed)
        return examples, validation, metadata

    def read_validation(self, data: str, metadata: RowMetadata) -> list[Question]:
        return self._reader.validation(data, metadata)

    def _by_database(self, questions: Sequence[Question], run: Callable) -> list:
        """Return the result of `run(*request)` for each question. Each request has one schema."""
        _check_lengths(questions)

        def run_batch(rows: np.ndarray) -> Iterator:
            batch = [questions[n].text for n in rows]
            yield from run(*_request(batch, questions[rows[0]].schema))

        schemas = [repr(question.schema) for question in questions]
        return list(inference.collect(run_batch, len(questions), self.batch_size, groups=schemas))

    def preview(
        self, training: Encoded, validation: list[Question], metadata: Any
    ) -> list[Section]:
        rows = [
            (text, schema.database, ", ".join(name for n, name in schema.items() if n in needed))
            for text, schema, needed in validation
        ]
        header = ["question", "database", "needed tables and columns"]
        return previews.of_splits(None, rows, lambda x: previews.rows(header, x))

    def build_model(self, metadata: Any) -> keras.Model:
        return linker(self.width, self.depth, self.heads, self.dropout, self.relations)

    def training_setup(self, model: keras.Model, examples: Encoded, metadata: Any) -> TrainingSetup:
        return TrainingSetup(ByLength(np.array([len(x["kinds"]) for x in examples])))

    def objective(self, metadata: Any) -> dict[str, Any]:
        return {"loss": keras.losses.BinaryCrossentropy(from_logits=True)}

    def training_batch(
        self, examples: Encoded, indices: np.ndarray, rng: np.random.Generator, metadata: Any
    ) -> tuple:
        batch = {}
        for name in examples[0]:
            rows, axes = [examples[n][name] for n in indices], 2 if name == "relations" else 1
            batch[name] = padding.pad(rows, axes=axes).astype("int32")
        # Each word is replaced consistently, so that questions still match their schemas.
        swaps = np.arange(relations.WORD_IDS, dtype="int32")
        is_swapped = (rng.random(len(swaps)) < self.word_swap) & (swaps > 0)
        swaps[is_swapped] = rng.integers(1, len(swaps), is_swapped.sum())
        batch["words"] = swaps[batch["words"]]
        targets = batch.pop("is_needed")[..., None].astype("float32")
        return batch, targets, padding.mean_weights(batch["kinds"] >= relations.TABLE)

    def _probabilities(self, model: keras.Model, questions: Sequence[Question]) -> list[np.ndarray]:
        return self._by_database(questions, lambda *x: _serve(model, inference.call, *x).numpy())

    def score(self, model: keras.Model, examples: list[Question], metadata: Any) -> Evaluation:
        probabilities = self._probabilities(model, examples)
        quoted = [
            relations.is_quoted(x["relations"]) for x in self._by_database(examples, _unpadded)
        ]
        items = [(n, index) for n, x in enumerate(examples) for index, _ in x.schema.items()]
        y_true = {(n, index) for n, x in enumerate(examples) for index in x.needed}
        y_pred = {(n, index) for n, index in items if probabilities[n][index] > 0.5}
        matched = {(n, index) for n, index in items if quoted[n][index]}
        positive = np.array([probabilities[n][index] for n, index in items])
        both = np.stack([np.maximum(1 - positive, 1e-7), positive], axis=1)
        losses = cross_entropies(both, np.array([x in y_true for x in items], int))
        metrics = {
            "loss": float(losses.mean()),
            **overlap(y_pred, y_true),
            "string_match_f1": overlap(matched, y_true)["f1"],
        }
        baseline = Baseline("Matching names to the question's words", metrics["string_match_f1"])

        def by_example() -> Iterator[dict[str, Any]]:
            worst = np.zeros(len(examples))
            np.maximum.at(worst, [n for n, _ in items], losses)
            for n, (text, schema, _) in enumerate(examples):
                label, prediction = (
                    ", ".join(name for index, name in schema.items() if (n, index) in chosen)
                    for chosen in (y_true, y_pred)
                )
                results = {"label": label, "prediction": prediction, "loss": worst[n]}
                yield {"input": text, "database": schema.database, **results}

        return Evaluation(
            metrics,
            lambda: self._report_sections(model, examples),
            headline=Headline("f1", _f1_interval(examples, y_pred, y_true), baseline),
            by_example=by_example,
        )

    def _report_sections(self, model: keras.Model, examples: list[Question]) -> list[Section]:
        questions, rows = examples[:: math.ceil(len(examples) / texts.SHOWN)], []
        for question, scores in zip(questions, self._probabilities(model, questions), strict=True):
            names, y_true = dict(question.schema.items()), set(question.needed)
            y_pred = {index for index in names if scores[index] > 0.5}
            groups = (y_pred & y_true, y_true - y_pred, y_pred - y_true)
            rows.append([question.text, *(", ".join(names[n] for n in sorted(x)) for x in groups)])
        header = ["question", "found", "missed", "not needed"]
        return [texts.examples("Links", "Evenly spaced validation questions.", header, rows)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Any, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        def read(path: Path) -> list:
            if path.suffix.lower() == ".json":
                return self.read_file(path, is_labelled=False)
            return text_files.lines_of(path, self.encoding)

        questions = texts_in(inputs, read)
        if any(isinstance(x, str) for x in questions):
            if not self.database:
                raise UserError("Name the questions' database with --database.")
            schema = spider.find_schema(self._schemas(Path(self.data)), self.database, "--database")
            questions = [Question(x, schema) if isinstance(x, str) else x for x in questions]
        return self._records(model, questions)

    def _records(self, model: keras.Model, questions: list[Question]) -> Iterator[dict[str, Any]]:
        probabilities = self._probabilities(model, questions)
        for (text, schema, _), scores in zip(questions, probabilities, strict=True):
            ranked = sorted(schema.items(), key=lambda item: -scores[item[0]])
            yield {
                "input": text,
                "database": schema.database,
                "needed": [name for index, name in ranked if scores[index] > 0.5],
                "probabilities": {name: float(scores[index]) for index, name in schema.items()},
            }

    def service(self, model: keras.Model, metadata: Any) -> Service:
        schemas = self._schemas(Path(self.data))

        def predict(inputs: Sequence[str], _: Outputs) -> Iterator[dict[str, Any]]:
            texts = inputs if self.database else inputs[::2]
            names = [self.database] * len(texts) if self.database else inputs[1::2]
            found = (spider.find_schema(schemas, x, "The request") for x in names)
            return self._records(model, list(map(Question, texts, found)))

        if self.database:
            return Service("Which?", text="a question", predict=predict)
        row = {"question": "Which?", "db_id": min(schemas, key=lambda x: len(schemas[x].columns))}
        return Service(row, columns=list(row), rows="texts", predict=predict)

    def serving(self, model: keras.Model, metadata: Any) -> dict[str, Endpoint]:
        signature = [
            *map(strings, ("questions", "table_names", "column_names")),
            *(tf.TensorSpec((None,), tf.int32, name=x) for x in ("column_tables", "primary_keys")),
            tf.TensorSpec((None, 2), tf.int32, name="foreign_keys"),
        ]
        probes = [_request(x, y) for (x,), y in zip(TEXT_PROBES, _PROBE_SCHEMAS, strict=True)]
        return {"serve": Endpoint(signature, functools.partial(_serve, model), probes)}


def _f1_interval(
    questions: Sequence[Question], y_pred: set, y_true: set
) -> tuple[float, float] | None:
    """Cover the intervals from resampling databases and questions, since databases may be few."""
    counts = np.zeros((len(questions), 3))
    for column, links in enumerate([y_pred & y_true, y_pred, y_true]):
        for n, _ in links:
            counts[n, column] += 1
    bounds = [
        bound
        for groups in (np.array([x.schema.database for x in questions]), None)
        for bound in bootstrap(counts, lambda x: f1_scores(*x)["f1"], groups) or ()
    ]
    return (min(bounds), max(bounds)) if bounds else None


def _serve(model: keras.Model, call: Call, *request: Any) -> tf.Tensor:
    inputs, items = relations.encode(*request), tf.size(request[1]) + tf.size(request[2])
    probabilities = tf.sigmoid(call(model, inputs)[..., 0])
    return tf.where(inputs["kinds"] >= relations.TABLE, probabilities, 0.0)[:, :items]


def _unpadded(*request: Any) -> Iterator[dict[str, np.ndarray]]:
    """Yield the network's inputs for each question, without padding."""
    batch = [x.numpy() for x in relations.encode(*request).values()]
    for words, kinds, ids in zip(*batch, strict=True):
        end = np.flatnonzero(kinds)[-1] + 1
        yield {
            "words": words[:end],
            "kinds": kinds[:end],
            "relations": ids[:end, :end].astype("int8"),
        }


def _request(questions: Any, schema: Schema) -> tuple:
    names = (
        tf.constant(x, tf.string) for x in (questions, schema.table_names, schema.column_names)
    )
    indices = (np.array(x, "int32") for x in (schema.column_tables, schema.primary_keys))
    return *names, *indices, np.array(schema.foreign_keys, "int32").reshape(-1, 2)


def _check_lengths(questions: Sequence[Question]) -> None:
    counts = relations.word_counts([x.text for x in questions])
    for (text, schema, _), count in zip(questions, counts, strict=True):
        if len(schema.tables) + len(schema.columns) + count > _MAX_LENGTH:
            raise UserError(
                f"The question {text[:60]!r} and the tables and columns of {schema.database!r} "
                f"together exceed the limit of {_MAX_LENGTH:,} words and names."
            )
