"""Predicts ratings from users' items and from whom they trust, with optional side features.
Data: DATA/ratings.txt (user, item, rating) and DATA/trust.txt (truster, trustee), or CSV files."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.data import interactions, tables, text_files
from hornwork.data.interactions import read_ids
from hornwork.data.lookup import ids_of, lookup
from hornwork.data.numbers import read_all_numbers
from hornwork.data.table import Table
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.models.tabular.diffnet import DiffNet
from hornwork.outputs import Outputs
from hornwork.report import texts, values
from hornwork.report.sections import Section
from hornwork.serving import strings
from hornwork.tasks.base import LATER, Call, Endpoint, Facts
from hornwork.tasks.file_task import TableTask, digest
from hornwork.tasks.social_sources import SocialSources
from hornwork.tasks.value_scores import value_scores
from hornwork.training import inference, state


@dataclasses.dataclass(frozen=True)
class _Ratings:
    names: np.ndarray  # (rows, 2): the user and the item.
    pairs: np.ndarray  # The same as ids.
    values: np.ndarray
    stored: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.pairs)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class RecommendSocial(SocialSources):
    """DiffNet, with a bias for each user and item, on the squared error."""

    rating_column: str = flag("rating", "The column of the rating.", also_for=LATER)
    embedding_size: int = flag(32, "The length of a user's or an item's vector.", at_least=1)
    depth: int = flag(2, "The steps of diffusion.", at_least=1)
    dropout: float = flag(0.5, "The share of a user's vector to drop.", at_least=0, below=1)
    shrinkage: float = flag(
        10.0, "Weighs the vectors' squares against the sum of the squared errors.", at_least=0
    )
    batch_size: int = with_default(TableTask, "batch_size", 1024)
    learning_rate: float = with_default(TableTask, "learning_rate", 0.02)

    head: ClassVar[str] = "known"
    head_facts: ClassVar[tuple[str, ...]] = ("users", "items", "sizes")

    def find_parts(self, data: Path) -> tuple[Path | None, Path | None]:
        return text_files.find_parts(data, self.endings, interactions.FILE_NAMES)

    def read_file(self, path: Path, fewest_columns: int = 3) -> Table:
        columns = {**self.id_columns, "--rating_column": self.rating_column}
        return tables.read_whole(path, columns, self.encoding, in_order=fewest_columns)

    def _names(self, table: Table) -> np.ndarray:
        return np.stack([read_ids(table, x) for x in self.id_columns.values()], axis=1)

    def _ratings(self, table: Table, facts: Facts) -> _Ratings:
        return _Ratings(names := self._names(table), _pairs(names, facts), self._values(table))

    def _values(self, table: Table) -> np.ndarray:
        remedy = "If this is the header, name its columns with --user_column and the like."
        return read_all_numbers(table, self.rating_column, self.decimal, remedy)

    def read_training(self, seed: int) -> tuple[_Ratings, _Ratings, Facts]:
        table, validation, facts = self.read_parts(seed)
        names, ratings = self._names(table), self._values(table)
        if not np.ptp(ratings):
            raise UserError(f"{self.rating_column!r} is {ratings[0]:g} in every training row.")
        trusters, trustees, weights = self.read_links(set(names[:, 0]))
        sides, stored = self.read_features(), {}
        sizes = {"ratings": len(table), "links": len(weights)}
        for kind, met in [("user", {*names[:, 0], *trusters, *trustees}), ("item", {*names[:, 1]})]:
            ids, vectors = sides.get(kind, (np.empty(0, object), np.empty((0, 0))))
            if len(ids) and met.isdisjoint(ids):
                raise UserError(f"No {kind} of --{kind}_features is in the ratings.")
            facts[f"{kind}s"] = known = sorted({*met, *ids})
            sizes |= {f"{kind}s": len(known), f"{kind}_features": vectors.shape[1]}
            stored[kind] = np.pad(vectors, [(1, 0), (0, 0)])[ids_of(ids.tolist(), known)]
        pairs = _pairs(names, facts)
        stored["rated"] = pairs[:, ::-1]
        if len(weights):
            trusted = np.stack([ids_of(facts["users"], x) for x in (trustees, trusters)], axis=1)
            stored |= {"trusted": trusted, "trust": weights}
        facts["sizes"], facts["stored_digest"] = (
            sizes,
            digest([x.tolist() for x in stored.values()]),
        )
        facts["rating"] = {
            **{"mean": ratings.mean(), "spread": ratings.std()},
            **{"lowest": ratings.min(), "highest": ratings.max()},
        }
        return _Ratings(names, pairs, ratings, stored), self._ratings(validation, facts), facts

    def read_validation(self, data: str, facts: Facts) -> _Ratings:
        return self._ratings(super().read_validation(data, facts), facts)

    def build_model(self, facts: Facts) -> keras.Model:
        l2 = self.shrinkage / facts["sizes"]["ratings"]
        return DiffNet(
            facts["sizes"], self.embedding_size, self.depth, l2, self.dropout, name="diffnet"
        )

    def fill(self, model: keras.Model, examples: _Ratings) -> None:
        for name, array in (x for x in examples.stored.items() if x[1].size):
            side = getattr(model, f"{name}s").side if name in ("user", "item") else None
            state.write([side.arrays["features"] if side else model.edges.arrays[name]], [array])

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {"loss": keras.losses.MeanSquaredError()}

    def training_batch(
        self, examples: _Ratings, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        rating = facts["rating"]
        targets = (examples.values[indices, None] - rating["mean"]) / rating["spread"]
        return examples.pairs[indices], targets.astype("float32")

    def _predictions(self, model: keras.Model, pairs: np.ndarray, facts: Facts) -> np.ndarray:
        batches = inference.batch_rows(len(pairs), self.batch_size)
        return np.concatenate([_rate(inference.call, model, pairs[x], facts) for x in batches])

    def score(self, model: keras.Model, examples: _Ratings, facts: Facts) -> dict[str, float]:
        scores = value_scores(examples.values, self._predictions(model, examples.pairs, facts))
        return {"loss": (scores["rmse"] / facts["rating"]["spread"]) ** 2, **scores}

    def illustrate(self, model: keras.Model, examples: _Ratings, facts: Facts) -> list[Section]:
        wanted, predicted = examples.values, self._predictions(model, examples.pairs, facts)
        worst = np.argsort(-np.abs(predicted - wanted))[: texts.SHOWN]
        rows = [[*examples.names[n], f"{wanted[n]:g}", f"{predicted[n]:.3g}"] for n in worst]
        note = f"{(examples.pairs == 0).any(axis=1).sum():,} rows have an unknown user or item."
        return [
            values.agreement(wanted, predicted, "the ratings"),
            texts.examples("Largest errors", note, ["user", "item", "true", "predicted"], rows),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        words: list[str] = []
        for given in inputs:
            if text_files.names_file(given):
                names = self._names(table := self.read_file(Path(given).expanduser(), 2))
                is_strange = len(names) > 0 and not _pairs(names[:1], facts).any()
                interactions.refuse_other_header(table, is_strange)
                words += names.ravel().tolist()
            else:
                words.append(given)
        if len(words) % 2 or not words:
            raise UserError("Give a user and an item for each rating, or a table of them.")
        names = np.array(words, object).reshape(-1, 2)
        pairs = _pairs(names, facts)
        for row, rating in enumerate(self._predictions(model, pairs, facts)):
            record = dict(zip(("user", "item"), names[row], strict=True))
            unknown = [kind for kind, own in zip(record, pairs[row], strict=True) if not own]
            yield {**record, "prediction": float(rating), "unknown": unknown}

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        def serve(call: Call, users: Any, items: Any) -> Any:
            ids = lookup(facts["users"], users), lookup(facts["items"], items)
            return _rate(call, model, tf.stack(ids, axis=1), facts)

        user, item = facts["users"][0], facts["items"][-1]
        requests = [[user], [item]], [[user, "", user], [item, item, ""]]
        probes = [tuple(np.array(x, object)) for x in requests]
        return {"serve": Endpoint([strings("users"), strings("items")], serve, probes)}


def _pairs(names: np.ndarray, facts: Facts) -> np.ndarray:
    return np.stack([ids_of(facts["users"], names[:, 0]), ids_of(facts["items"], names[:, 1])], 1)


def _rate(call: Call, model: keras.Model, pairs: Any, facts: Facts) -> Any:
    rating = facts["rating"]
    ratings = call(model, pairs)[:, 0] * rating["spread"] + rating["mean"]
    return tf.clip_by_value(tf.cast(ratings, tf.float32), rating["lowest"], rating["highest"])
