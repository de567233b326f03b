"""Rating prediction with DiffNet and user and item biases, trained on the squared error."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data.duplicates import first_copies
from hornwork.data.split_readers import RowMetadata, RowReader, digest
from hornwork.data.tables import interactions, table_files
from hornwork.data.tables.lookup import ids_of, lookup
from hornwork.data.tables.numbers import read_all_numbers, with_numbers
from hornwork.data.tables.table import Table
from hornwork.data.text import text_files
from hornwork.flags.fields import LATER, RESUME, flag, with_default
from hornwork.models.tabular.diffnet import DiffNet
from hornwork.report import previews, texts, values
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Endpoint, Evaluation, Service, Task, TrainingSetup
from hornwork.tasks.options.rows import TableTask, UsersAndItems
from hornwork.tasks.recommend_social import sources
from hornwork.tasks.shared.endpoints import strings
from hornwork.tasks.shared.scores import value_scores
from hornwork.tasks.shared.tables import Moments, by_row, id_columns, table_reader
from hornwork.training import inference, state
from hornwork.training.headline import Baseline, Headline, bootstrap


class Scale(Moments):
    lowest: float
    highest: float


class Metadata(RowMetadata):
    users: list[str]
    items: list[str]
    sizes: dict[str, int]  # As `DiffNet` takes them.
    buffers_digest: str  # Digest of the graph and the features, which the model stores.
    rating: Scale


@dataclasses.dataclass(frozen=True)
class _Ratings:
    table: Table
    names: np.ndarray  # (rows, 2): the user and the item.
    pairs: np.ndarray  # The same as ids.
    values: np.ndarray
    buffers: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.pairs)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class RecommendSocial(UsersAndItems, TableTask):
    """Predicts ratings from users' rated items and a trust graph."""

    rating_column: str = flag("rating", "The column of the rating.", also_for=LATER)
    trust: str = flag(
        "", "The file of who trusts whom, if it is not in --data.", also_for=RESUME, is_path=True
    )
    graph: bool = flag(True, "Use the graph of who trusts whom.")
    user_features: str = flag("", "A table of features by user.", also_for=RESUME, is_path=True)
    item_features: str = flag("", "A table of features by item.", also_for=RESUME, is_path=True)
    embedding_size: int = flag(32, "The size of the user and item embeddings.", at_least=1)
    depth: int = flag(2, "The number of hops of diffusion over the trust graph.", at_least=1)
    dropout: float = flag(0.5, "The dropout rate of user embeddings.", at_least=0, below=1)
    shrinkage: float = flag(
        10.0, "The L2 penalty on the embeddings, relative to the summed squared error.", at_least=0
    )
    batch_size: int = with_default(Task, "batch_size", 1024)
    learning_rate: float = with_default(Task, "learning_rate", 0.02)

    head: ClassVar[str] = "known"
    head_metadata: ClassVar[tuple[str, ...]] = ("users", "items", "sizes")

    def read_file(self, path: Path, min_columns: int = 3) -> Table:
        columns = {**id_columns(self), "--rating_column": self.rating_column}
        table = table_files.read_full_table(
            path, columns, self.encoding, min_columns, self.skip_bad_rows
        )
        table = table.filled(self.user_column, self.item_column)
        return with_numbers(table, self.rating_column, self.decimal) if min_columns > 2 else table

    @property
    def _reader(self) -> RowReader:
        return table_reader(self, self.read_file, interactions.FILE_NAMES)

    def _names(self, table: Table) -> np.ndarray:
        return np.stack(
            [interactions.read_ids(table, x) for x in id_columns(self).values()], axis=1
        )

    def _values(self, table: Table) -> np.ndarray:
        remedy = "If this is the header, name its columns with --user_column and the like."
        return read_all_numbers(table, self.rating_column, self.decimal, remedy)

    def _ratings(self, table: Table, metadata: Metadata) -> _Ratings:
        names = self._names(table)
        return _Ratings(table, names, _pairs(names, metadata), self._values(table))

    def _links(self, raters: set[str]) -> tuple[np.ndarray, ...]:
        if not self.graph:
            return np.empty(0, object), np.empty(0, object), np.empty(0)
        endings = table_files.endings_in(Path(self.data), table_files.DELIMITED)
        path = self.trust or text_files.file_named(Path(self.data), endings, ["trust"])
        if not path:
            raise UserError("Name the file of who trusts whom with --trust, or give --nograph.")
        return sources.read_trust(Path(path), self.encoding, self.decimal, raters)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[_Ratings, _Ratings, Metadata]:
        table, validation, split_metadata = self._reader.training(seed, stored)
        logger.info(
            f"Reading the users from {self.user_column}, the items from {self.item_column} and the "
            f"ratings from {self.rating_column}."
        )
        names, ratings = self._names(table), self._values(table)
        if not np.ptp(ratings):
            raise UserError(f"{self.rating_column!r} is {ratings[0]:g} in every training row.")
        trusters, trustees, weights = self._links(set(names[:, 0]))
        files = {
            "user": (self.user_features, self.user_column),
            "item": (self.item_features, self.item_column),
        }
        features = sources.read_features(self, {kind: x for kind, x in files.items() if x[0]})

        vocab, buffers, sizes = {}, {}, {"ratings": len(table), "links": len(weights)}
        for kind, seen in [
            ("user", {*names[:, 0], *trusters, *trustees}),
            ("item", {*names[:, 1]}),
        ]:
            ids, vectors = features.get(kind, (np.empty(0, object), np.empty((0, 0))))
            if len(ids) and seen.isdisjoint(ids):
                raise UserError(f"No {kind} of --{kind}_features is in the ratings.")
            vocab[kind] = sorted({*seen, *ids})
            sizes |= {f"{kind}s": len(vocab[kind]), f"{kind}_features": vectors.shape[1]}
            buffers[kind] = np.pad(vectors, [(1, 0), (0, 0)])[ids_of(ids.tolist(), vocab[kind])]
        users, items = (ids_of(vocab["user"], names[:, 0]), ids_of(vocab["item"], names[:, 1]))
        buffers["rated"] = np.stack([items, users], axis=1)
        if len(weights):
            trusted = np.stack([ids_of(vocab["user"], x) for x in (trustees, trusters)], axis=1)
            buffers |= {"trusted": trusted, "trust": weights}

        metadata: Metadata = {
            **split_metadata,
            "users": vocab["user"],
            "items": vocab["item"],
            "sizes": sizes,
            "buffers_digest": digest([x.tolist() for x in buffers.values()]),
            "rating": Scale(
                mean=ratings.mean(),
                std=ratings.std(),
                lowest=ratings.min(),
                highest=ratings.max(),
            ),
        }
        training = _Ratings(table, names, np.stack([users, items], axis=1), ratings, buffers)
        return training, self._ratings(validation, metadata), metadata

    def read_validation(self, data: str, metadata: Metadata) -> _Ratings:
        return self._ratings(self._reader.validation(data, metadata), metadata)

    def preview(self, training: _Ratings, validation: _Ratings, metadata: Any) -> list[Section]:
        def draw(x: _Ratings) -> str:
            return previews.columns(
                x.table, {"user": x.names[:, 0], "item": x.names[:, 1], "rating": x.values}
            )

        return previews.of_splits(training, validation, draw)

    def build_model(self, metadata: Metadata) -> keras.Model:
        l2 = self.shrinkage / metadata["sizes"]["ratings"]
        return DiffNet(
            metadata["sizes"], self.embedding_size, self.depth, l2, self.dropout, name="diffnet"
        )

    def training_setup(
        self, model: keras.Model, examples: _Ratings, metadata: Any
    ) -> TrainingSetup:
        def init_buffers(seed: int) -> None:
            for name, array in examples.buffers.items():
                if not array.size:
                    continue
                side = getattr(model, f"{name}s").side if name in ("user", "item") else None
                buffer = side.arrays["features"] if side else model.edges.arrays[name]
                state.write([buffer], [array])

        return TrainingSetup(initialize=init_buffers)

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        return {"loss": keras.losses.MeanSquaredError()}

    def training_batch(
        self, examples: _Ratings, indices: np.ndarray, rng: np.random.Generator, metadata: Metadata
    ) -> tuple:
        rating = metadata["rating"]
        targets = (examples.values[indices, None] - rating["mean"]) / rating["std"]
        return examples.pairs[indices], targets.astype("float32")

    def _predictions(self, model: keras.Model, pairs: np.ndarray, scale: Scale) -> np.ndarray:
        return inference.collect(
            lambda rows: _rate(inference.call, model, pairs[rows], scale),
            len(pairs),
            self.batch_size,
        )

    def score(self, model: keras.Model, examples: _Ratings, metadata: Metadata) -> Evaluation:
        predicted = self._predictions(model, examples.pairs, metadata["rating"])
        scores = value_scores(examples.values, predicted)
        metrics = {"loss": (scores["rmse"] / metadata["rating"]["std"]) ** 2, **scores}
        y_true, rating = examples.values, metadata["rating"]
        squares, users = (predicted - y_true) ** 2, first_copies(examples.names[:, 0])
        interval = bootstrap(
            np.c_[squares, np.ones(len(squares))], lambda x: np.sqrt(x[0] / x[1]), users
        )
        constant = float(np.sqrt(np.mean((y_true - rating["mean"]) ** 2)))
        baseline = Baseline("Always predicting the mean training rating", constant)
        results = {"label": y_true, "prediction": predicted, "loss": squares / rating["std"] ** 2}
        return Evaluation(
            metrics,
            lambda: self._report_sections(examples, predicted),
            headline=Headline("rmse", interval, baseline),
            by_example=lambda: by_row(examples.table, results),
        )

    def _report_sections(self, examples: _Ratings, y_pred: np.ndarray) -> list[Section]:
        y_true = examples.values
        worst = np.argsort(-np.abs(y_pred - y_true))[: texts.SHOWN]
        rows = [[*examples.names[n], f"{y_true[n]:g}", f"{y_pred[n]:.3g}"] for n in worst]
        note = f"{(examples.pairs == 0).any(axis=1).sum():,} rows have an unknown user or item."
        return [
            values.predicted_vs_true(y_true, y_pred, "the ratings"),
            texts.examples("Largest errors", note, ["user", "item", "true", "predicted"], rows),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        words: list[str] = []
        for given in inputs:
            if text_files.names_file(given):
                names = self._names(table := self.read_file(Path(given).expanduser(), 2))
                has_unknown_ids = len(names) > 0 and not _pairs(names[:1], metadata).any()
                sources.refuse_other_header(table, has_unknown_ids)
                words += names.ravel().tolist()
            else:
                words.append(given)
        if len(words) % 2 or not words:
            raise UserError("Give a user and an item for each rating, or a table of them.")
        names = np.array(words, object).reshape(-1, 2)
        pairs = _pairs(names, metadata)
        for row, rating in enumerate(self._predictions(model, pairs, metadata["rating"])):
            record = dict(zip(("user", "item"), names[row], strict=True))
            unknown = [kind for kind, index in zip(record, pairs[row], strict=True) if not index]
            yield {**record, "prediction": float(rating), "unknown": unknown}

    def service(self, model: keras.Model, metadata: Any) -> Service:
        row = {self.user_column: metadata["users"][0], self.item_column: metadata["items"][0]}
        return Service(row, columns=list(row), rows="texts")

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        factors = model.without_edges()

        def serve(call: Call, users: Any, items: Any) -> Any:
            ids = lookup(metadata["users"], users), lookup(metadata["items"], items)
            # The export check calls this eagerly, and so compares `factors` with the full model.
            network = model if tf.executing_eagerly() else factors
            return _rate(call, network, tf.stack(ids, axis=1), metadata["rating"])

        user, item = metadata["users"][0], metadata["items"][-1]
        requests = [[user], [item]], [[user, "", user], [item, item, ""]]
        probes = [tuple(np.array(x, object)) for x in requests]
        return {"serve": Endpoint([strings("users"), strings("items")], serve, probes)}


def _pairs(names: np.ndarray, metadata: Metadata) -> np.ndarray:
    users, items = ids_of(metadata["users"], names[:, 0]), ids_of(metadata["items"], names[:, 1])
    return np.stack([users, items], axis=1)


def _rate(call: Call, model: keras.Model, pairs: Any, scale: Scale) -> Any:
    ratings = call(model, pairs)[:, 0] * scale["std"] + scale["mean"]
    return tf.clip_by_value(tf.cast(ratings, tf.float32), scale["lowest"], scale["highest"])
