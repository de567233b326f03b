"""Says which tables and columns the SQL for a question needs. Training needs the nlp extra.
Data: Spider's format: DATA/tables.json, and one file of questions or DATA/{train,dev}.json."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, final

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hornwork.data import padding, relations, spider, splits, sql, text_files
from hornwork.data.spider import Question, Schema
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.layers import RelationalAttention, TransformerBlock
from hornwork.outputs import Outputs
from hornwork.report import texts
from hornwork.report.sections import Section
from hornwork.serving import strings
from hornwork.tasks import label_scores
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, absolute
from hornwork.tasks.text_task import PROBES, Size, TextTask
from hornwork.training import inference
from hornwork.training.orders import ByLength, Order

# Items and words together. Their relations are length × length.
_LONGEST = 2048
_PROBE_SCHEMAS = [
    Schema("", [], [], ["a"], ["*"], [-1], [], []),
    Schema("", [], [], ["Zoë", "on"], ["*", "id", "so on", "id"], [-1, 0, 0, 1], [1], [[3, 1]]),
]

Encoded = list[dict[str, np.ndarray]]


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Link(Size, TextTask):
    """Relational attention over a schema and a question, and a sigmoid for each item."""

    schemas: str = flag(
        "", f"The schemas, if not {spider.SCHEMAS} beside the questions.", also_for=LATER
    )
    database: str = flag(
        "", "The db_id for questions that name none.", also_for=("predict", "resume")
    )
    relations: bool = flag(True, "Without, all pairs have the same relation.")
    word_swap: float = flag(
        0.5, "The share of words to swap for random ones, as if unseen.", at_least=0, at_most=1
    )
    width: int = with_default(Size, "width", 64)
    depth: int = with_default(Size, "depth", 3)
    batch_size: int = with_default(TextTask, "batch_size", 16)
    epochs: int = with_default(TextTask, "epochs", 10)
    validation_split: float = with_default(TextTask, "validation_split", 0.25)

    head: ClassVar[str] = ""

    def resolved(self) -> Self:
        return dataclasses.replace(
            super().resolved(), schemas=self.schemas and absolute(self.schemas)
        )

    def find_parts(self, data: Path) -> tuple[Path | None, Path | None]:
        others = {spider.SCHEMAS, Path(self.schemas).name}
        if len(files := [x for x in data.glob("[!.]*.json") if x.name not in others]) == 1:
            return files[0], None
        return text_files.find_parts(data, [".json"])

    def _schemas(self, questions: Path) -> dict[str, Schema]:
        beside = (questions if questions.is_dir() else questions.parent) / spider.SCHEMAS
        if not (self.schemas or beside.exists()):
            raise UserError(f"{beside} does not exist. Name the file of schemas with --schemas.")
        return spider.read_schemas(Path(self.schemas or beside).expanduser(), self.encoding)

    def read_file(self, path: Path, is_labelled: bool = True) -> list[Question]:
        schemas, questions = self._schemas(path), []
        for where, record in spider.entries(path, self.encoding):
            schema = spider.find_schema(schemas, spider.text_of(record, "db_id", where), where)
            needed = (
                sql.needed_items(spider.text_of(record, "query", where), schema, where)
                if is_labelled
                else ()
            )
            questions.append(Question(spider.text_of(record, "question", where), schema, needed))
        return questions

    def hold_out(self, examples: list[Question], seed: int) -> list[int]:
        """Whole databases."""
        names, databases = np.unique([x.schema.database for x in examples], return_inverse=True)
        if len(names) < 2:
            raise UserError(
                f"{self.data} asks about one database. Add one, or give --validation_data."
            )
        marks = splits.hold_out_share(len(names), self.validation_split, seed)
        return np.flatnonzero(marks[databases]).tolist()

    def read_training(self, seed: int) -> tuple[Encoded, list[Question], Facts]:
        questions, validation, facts = self.read_parts(seed)
        _check_lengths(validation)
        examples = self._encoded(questions)
        for example, question in zip(examples, questions, strict=True):
            example["is_needed"] = np.isin(range(len(example["kinds"])), question.needed)
        return examples, validation, facts

    def _encoded(self, questions: Sequence[Question]) -> Encoded:
        def answer(*request: Any) -> Iterator[dict[str, np.ndarray]]:
            batch = {name: x.numpy() for name, x in relations.encode(*request).items()}
            for words, kinds, ids in zip(*batch.values(), strict=True):
                end = np.flatnonzero(kinds)[-1] + 1
                yield {
                    "words": words[:end],
                    "kinds": kinds[:end],
                    "relations": ids[:end, :end].astype("int8"),
                }

        return self._by_database(questions, answer)

    def _by_database(self, questions: Sequence[Question], answer: Callable) -> list:
        """What `answer(*request)` gives for each question, in order."""
        _check_lengths(questions)
        groups = collections.defaultdict(list)
        answers: dict[int, Any] = {}
        for n, question in enumerate(questions):
            groups[repr(question.schema)].append(n)
        for group in groups.values():
            for rows in inference.batch_rows(len(group), self.batch_size):
                places = [group[n] for n in rows]
                request = _request([questions[n].text for n in places], questions[group[0]].schema)
                answers.update(zip(places, answer(*request), strict=True))
        return [answers[n] for n in range(len(questions))]

    def build_model(self, facts: Facts) -> keras.Model:
        shapes = {
            "words": (None, relations.NAME_WORDS),
            "kinds": (None,),
            "relations": (None, None),
        }
        inputs = {name: keras.Input(x, dtype="int32", name=name) for name, x in shapes.items()}
        words = keras.layers.Embedding(relations.WORD_IDS, self.width, name="embedding")(
            inputs["words"]
        )
        x = ops.sum(ops.where(ops.expand_dims(inputs["words"] > 0, -1), words, 0), axis=2)
        x += keras.layers.Embedding(len(relations.KINDS), self.width, name="kind")(inputs["kinds"])
        ids = inputs["relations"] * int(self.relations)
        mask = ops.expand_dims(inputs["kinds"] > relations.PADDING, 1)
        for n in range(self.depth):
            attention = RelationalAttention(
                self.heads, self.width // self.heads, relations.RELATIONS, name="attention"
            )
            block = TransformerBlock(
                attention, 2 * self.width, dropout=self.dropout, name=f"block{n}"
            )
            x = block(x, relations=ids, attention_mask=mask)
            # Small tables would leave a match unnoticed among the many other pairs.
            for table in (attention.key_table, attention.value_table):
                table.assign(keras.random.normal(table.shape))
        x = keras.layers.LayerNormalization(epsilon=1e-5, name="norm")(x)
        logits = keras.layers.Dense(1, dtype="float32", name="logits")(x)
        return keras.Model(inputs, logits, name="linker")

    def order(self, examples: Encoded) -> Order:
        return ByLength(np.array([len(x["kinds"]) for x in examples]))

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {"loss": keras.losses.BinaryCrossentropy(from_logits=True)}

    def training_batch(
        self, examples: Encoded, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        batch = {
            name: padding.pad(
                [examples[n][name] for n in indices], axes=1 + (name == "relations")
            ).astype("int32")
            for name in examples[0]
        }
        # A word becomes the same other word wherever it stands, so a question still matches.
        swaps = np.arange(relations.WORD_IDS, dtype="int32")
        is_swapped = (rng.random(len(swaps)) < self.word_swap) & (swaps > 0)
        swaps[is_swapped] = rng.integers(1, len(swaps), is_swapped.sum())
        batch["words"], targets = swaps[batch["words"]], batch.pop("is_needed")[..., None]
        return (
            batch,
            targets.astype("float32"),
            padding.mean_weights(batch["kinds"] >= relations.TABLE),
        )

    def _serve(self, call: Call, model: keras.Model, *request: Any) -> tf.Tensor:
        inputs, items = relations.encode(*request), tf.size(request[1]) + tf.size(request[2])
        chances = tf.sigmoid(call(model, inputs)[..., 0])
        return tf.where(inputs["kinds"] >= relations.TABLE, chances, 0.0)[:, :items]

    def _chances(self, model: keras.Model, questions: Sequence[Question]) -> list[np.ndarray]:
        return self._by_database(
            questions, lambda *x: self._serve(inference.call, model, *x).numpy()
        )

    def score(self, model: keras.Model, examples: list[Question], facts: Facts) -> dict[str, float]:
        chances = self._chances(model, examples)
        quoted = [relations.is_quoted(x["relations"]) for x in self._encoded(examples)]
        items = [(n, place) for n, x in enumerate(examples) for place, _ in x.schema.items()]
        wanted = {(n, place) for n, x in enumerate(examples) for place in x.needed}
        yes = np.array([chances[n][place] for n, place in items])
        labels = np.array([item in wanted for item in items], int)
        matched = {(n, place) for n, place in items if quoted[n][place]}
        return {
            "loss": label_scores.cross_entropy(
                np.stack([np.maximum(1 - yes, 1e-7), yes], axis=1), labels
            ),
            **label_scores.overlap({x for x, y in zip(items, yes, strict=True) if y > 0.5}, wanted),
            "string_match_f1": label_scores.overlap(matched, wanted)["f1"],
        }

    def illustrate(
        self, model: keras.Model, examples: list[Question], facts: Facts
    ) -> list[Section]:
        questions, rows = examples[:: -(-len(examples) // texts.SHOWN)], []
        for question, chances in zip(questions, self._chances(model, questions), strict=True):
            names, wanted = dict(question.schema.items()), set(question.needed)
            found = {place for place in names if chances[place] > 0.5}
            groups = (found & wanted, wanted - found, found - wanted)
            rows.append([question.text, *(", ".join(names[n] for n in sorted(x)) for x in groups)])
        header = ["question", "found", "missed", "not needed"]
        return [texts.examples("Links", "Evenly spaced validation questions.", header, rows)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        def read(path: Path) -> list:
            return (
                self.read_file(path, False)
                if path.suffix.lower() == ".json"
                else self.lines_of(path)
            )

        questions = self.texts_in(inputs, read)
        if any(isinstance(x, str) for x in questions):
            if not self.database:
                raise UserError("Name the questions' database with --database.")
            schema = spider.find_schema(self._schemas(Path(self.data)), self.database, "--database")
            questions = [Question(x, schema) if isinstance(x, str) else x for x in questions]
        for (text, schema, _), chances in zip(
            questions, self._chances(model, questions), strict=True
        ):
            ranked = sorted(schema.items(), key=lambda item: -chances[item[0]])
            yield {
                "input": text,
                "database": schema.database,
                "needed": [name for place, name in ranked if chances[place] > 0.5],
                "probabilities": {name: float(chances[place]) for place, name in schema.items()},
            }

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        signature = [
            *map(strings, ("questions", "table_names", "column_names")),
            *(tf.TensorSpec((None,), tf.int32, name=x) for x in ("column_tables", "primary_keys")),
            tf.TensorSpec((None, 2), tf.int32, name="foreign_keys"),
        ]
        probes = [_request(x, y) for (x,), y in zip(PROBES, _PROBE_SCHEMAS, strict=True)]
        return {"serve": Endpoint(signature, lambda call, *x: self._serve(call, model, *x), probes)}


def _request(questions: Any, schema: Schema) -> tuple:
    names = (
        tf.constant(x, tf.string) for x in (questions, schema.table_names, schema.column_names)
    )
    places = (np.array(x, "int32") for x in (schema.column_tables, schema.primary_keys))
    return *names, *places, np.array(schema.foreign_keys, "int32").reshape(-1, 2)


def _check_lengths(questions: Sequence[Question]) -> None:
    counts = relations.word_counts([x.text for x in questions])
    for (text, schema, _), count in zip(questions, counts, strict=True):
        if len(schema.tables) + len(schema.columns) + count > _LONGEST:
            raise UserError(
                f"The question {text[:60]!r} has, with the tables and columns of "
                f"{schema.database!r}, more than the limit of {_LONGEST:,} words and names."
            )
