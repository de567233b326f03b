"""Next-item recommendation with attention over the history and a softmax over all items."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypedDict, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import absolute
from hornwork.data.split_readers import digest, join
from hornwork.data.tables import interactions, table_files
from hornwork.data.tables.lookup import ids_of, lookup
from hornwork.data.text import text_files
from hornwork.flags.fields import LATER, PREDICT, RESUME, flag
from hornwork.models.tabular.deep_match import DeepMatch
from hornwork.report import previews, texts
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import Call, Endpoint, Evaluation, Service, Task, TrainingSetup
from hornwork.tasks.options.rows import DateOrder, UsersAndItems
from hornwork.tasks.options.text_files import Encoding
from hornwork.tasks.recommend_next import events, pictures
from hornwork.tasks.recommend_next.ranking import Histories, Ranker, read_buffer
from hornwork.tasks.shared.endpoints import strings
from hornwork.tasks.shared.tables import id_columns
from hornwork.training import inference, state
from hornwork.training.batching import padding
from hornwork.training.headline import Baseline, Headline, wilson

_METRIC_K = 10


class Metadata(TypedDict):
    data_digest: str
    users: list[str]
    items: list[str]
    sizes: dict[str, int]  # As `DeepMatch` takes them.


@dataclasses.dataclass(frozen=True)
class _Windows:
    """Training examples. A user appears once for each window needed to cover their history."""

    histories: list[np.ndarray]
    owners: np.ndarray
    buffers: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.owners)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class RecommendNext(DateOrder, UsersAndItems, Encoding, Task):
    """Recommends each user's next item from their history."""

    time_column: str = flag(
        "timestamp", "The column of event times: numbers or dates.", also_for=LATER
    )
    max_length: int = flag(20, "How many of the latest items the network reads.", at_least=1)
    embedding_size: int = flag(64, "The size of the user and item embeddings.", at_least=1)
    dropout: float = flag(0.3, "The dropout rate.", at_least=0, below=1)
    exclude_seen: bool = flag(True, "Exclude items already in the user's history.", also_for=LATER)
    top_k: int = flag(10, "How many items to recommend.", at_least=1, also_for=PREDICT)
    candidates: tuple[str, ...] = flag((), "Items that `predict` also scores.", also_for=PREDICT)
    export_histories: bool = flag(
        False,
        "Store every user's history in the SavedModel, and add the for_users endpoint.",
        also_for=("export", *RESUME),
    )

    head: ClassVar[str] = "known"
    head_metadata: ClassVar[tuple[str, ...]] = ("items", "sizes")

    def _read(self, data: str) -> dict[str, list[str]]:
        files = table_files.find_splits(Path(data), or_named=interactions.FILE_NAMES)
        if files.validation is not None or files.training is None:
            raise UserError(
                f"Give one file of {data}, not splits. This task holds out each user's last event."
            )
        columns = {**id_columns(self), "--time_column": self.time_column}
        table = join(
            [
                table_files.read_full_table(x, columns, self.encoding, 0, self.skip_bad_rows)
                for x in text_files.shards_of(files.training, Path(data))
            ]
        )
        logger.info(
            "Reading the users from {}, the items from {} and the times from {}.".format(
                *columns.values()
            )
        )
        if not len(table := table.filled(*columns.values())):
            raise UserError(f"{table.path} holds no events.")
        users, items = (interactions.read_ids(table, x) for x in id_columns(self).values())
        times = events.read_times(table, self.time_column, self.decimal, self.date_order)
        return events.histories(users, items, times)

    def read_training(self, seed: int) -> tuple[_Windows, Histories, Metadata]:
        named = self._read(self.data)
        counts = Counter(item for items in named.values() for item in items[:-1] or items)
        histories = _as_ids(named, items := sorted(counts))
        if not (earlier := [x[:-1] for x in histories.values() if len(x) > 2]):
            raise UserError(
                f"No user of {self.data} has three events: two to train on, and one to validate."
            )
        buffers = {
            "popularity": np.array([0, *map(counts.get, items)]) / counts.total(),
            "events": np.concatenate(list(histories.values())),
            "lengths": np.array(list(map(len, histories.values()))),
        }
        sizes = {"items": len(items), "users": len(named), "events": len(buffers["events"])}
        metadata = Metadata(data_digest=digest(named), users=list(named), items=items, sizes=sizes)
        logger.info(f"Read {sizes['events']:,} events of {len(named):,} users.")
        windows = [math.ceil((len(x) - 1) / self.max_length) for x in earlier]
        training = _Windows(earlier, np.repeat(np.arange(len(earlier)), windows), buffers)
        return training, self._scorable(histories), metadata

    def read_validation(self, data: str, metadata: Metadata) -> Histories:
        named = self._read(absolute(data or self.data))
        if not data and digest(named) != metadata["data_digest"]:
            raise UserError(f"{self.data} has changed. Give it as --data to score it as it is now.")
        return self._scorable(_as_ids(named, metadata["items"]))

    def _scorable(self, histories: Histories) -> Histories:
        if not (scored := {user: x for user, x in histories.items() if len(x) > 1}):
            raise UserError(
                "No user has the two events needed for evaluation: a history and a target."
            )
        return scored

    def preview(self, training: _Windows, validation: Histories, metadata: Any) -> list[Section]:
        names = np.array(["(unknown)", *metadata["items"]], object)
        rows = [(user, ", ".join(names[x[-11:-1]]), names[x[-1]]) for user, x in validation.items()]
        header = ["user", "the latest items, oldest first", "next item"]
        return previews.of_splits(None, rows, lambda x: previews.rows(header, x))

    def build_model(self, metadata: Metadata) -> keras.Model:
        return DeepMatch(
            metadata["sizes"], self.embedding_size, self.max_length, self.dropout, name="match"
        )

    def training_setup(
        self, model: keras.Model, examples: _Windows, metadata: Any
    ) -> TrainingSetup:
        def init_buffers(seed: int) -> None:
            buffers = [model.past.arrays[name] for name in examples.buffers]
            state.write(buffers, [*examples.buffers.values()])

        return TrainingSetup(initialize=init_buffers)

    def training_batch(
        self, examples: _Windows, indices: np.ndarray, rng: np.random.Generator, metadata: Metadata
    ) -> tuple:
        items = np.zeros((len(indices), self.max_length + 1), "int32")
        for row, owner in zip(items, examples.owners[indices], strict=True):
            history = examples.histories[owner]
            # Windows may hang over either end, so that all events are drawn equally often.
            end = rng.integers(2, len(history) + self.max_length)
            window = history[max(end - len(row), 0) : end]
            row[-len(window) :] = window
        return items[:, :-1], items[:, 1:], padding.mean_weights(items[:, :-1] > 0)

    def _ranker(self, model: keras.Model) -> Ranker:
        return Ranker(model, self.max_length, self.exclude_seen)

    def score(self, model: keras.Model, examples: Histories, metadata: Metadata) -> Evaluation:
        ranks, target, best = self._ranker(model).ranks(examples, self.batch_size)
        popular = self._ranker(model).ranks(examples, self.batch_size, by_popularity=True)[0]
        scores = {
            "loss": -np.log(np.maximum(target[target >= 0], 1e-38)).sum()
            / max((target >= 0).sum(), 1),
            f"hit_rate_at_{_METRIC_K}": np.mean(ranks <= _METRIC_K),
            f"ndcg_at_{_METRIC_K}": np.mean((ranks <= _METRIC_K) / np.log2(ranks + 1)),
            f"popularity_hit_rate_at_{_METRIC_K}": np.mean(popular <= _METRIC_K),
        }
        metrics = {name: float(x) for name, x in scores.items()}
        name = f"hit_rate_at_{_METRIC_K}"
        baseline = Baseline("Recommending the most popular items", metrics[f"popularity_{name}"])

        def by_example() -> Iterator[dict[str, Any]]:
            names = ["(new)", *metadata["items"]]
            for n, (user, history) in enumerate(examples.items()):
                yield {
                    "input": user,
                    "label": names[history[-1]],
                    "prediction": names[best[n]] if best[n] else "",
                    "rank": f"{ranks[n]:.0f}",
                    "loss": -math.log(max(target[n], 1e-38)) if target[n] >= 0 else math.inf,
                }

        return Evaluation(
            metrics,
            lambda: self._report_sections(model, examples, metadata),
            headline=Headline(name, wilson(ranks <= _METRIC_K), baseline),
            by_example=by_example,
        )

    def _report_sections(
        self, model: keras.Model, examples: Histories, metadata: Metadata
    ) -> list[Section]:
        rank_by = functools.partial(self._ranker(model).ranks, examples, self.batch_size)
        ranks = {"the model": rank_by()[0], "popularity": rank_by(by_popularity=True)[0]}
        names, users, rows = np.array(["(new)", *metadata["items"]], object), list(examples), []
        for n in spaced(len(users), texts.SHOWN):
            *before, last = names[examples[users[n]][-6:]]
            rank = ranks["the model"][n]
            rows.append([users[n], ", ".join(before), last, f"{rank:.0f}".replace("inf", "none")])
        header = ["user", "latest items", "next item", "its rank"]
        return [pictures.hit_rates(ranks), texts.examples("Users", "Evenly spaced.", header, rows)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        return self._records(model, inputs, metadata, _stored_histories(model, metadata))

    def _records(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, by_user: Histories
    ) -> Iterator[dict[str, Any]]:
        if not inputs:
            raise UserError("Give users, or a table of their events.")
        queries: list[tuple[str, np.ndarray]] = []
        for given in inputs:
            if text_files.names_file(given):
                queries += _as_ids(self._read(absolute(given)), metadata["items"]).items()
            else:
                queries.append((given, by_user.get(given, np.zeros(0, "int32"))))
        ranker, candidates = self._ranker(model), ids_of(metadata["items"], self.candidates)

        def predict_batch(rows: np.ndarray) -> Iterator[dict[str, Any]]:
            ids = tf.constant(padding.pad([queries[n][1].astype("int32") for n in rows]))
            best = ranker.recommend(inference.call, ids, metadata["items"], self.top_k)
            records = [
                {
                    "user": queries[n][0],
                    "by_popularity": not queries[n][1].any(),
                    "items": _listed(*x),
                }
                for n, *x in zip(rows, *(part.numpy() for part in best.values()), strict=True)
            ]
            if self.candidates:
                scores = ranker.match(inference.call, ids, np.tile(candidates, (len(rows), 1)))
                for record, row in zip(records, scores.numpy().tolist(), strict=True):
                    record["match_scores"] = dict(zip(self.candidates, row, strict=True))
            yield from records

        for _, batch in inference.batches(predict_batch, len(queries), self.batch_size):
            yield from batch

    def service(self, model: keras.Model, metadata: Any) -> Service:
        by_user = _stored_histories(model, metadata)
        return Service(
            metadata["users"][0],
            text="a user",
            columns=[self.user_column, self.item_column, self.time_column],
            rows="events",
            predict=lambda inputs, _: self._records(model, inputs, metadata, by_user),
        )

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        items, users, ranker = metadata["items"], metadata["users"], self._ranker(model)

        def serve(call: Call, histories: Any) -> dict[str, Any]:
            return ranker.recommend(call, lookup(items, histories), items, self.top_k)

        def for_users(call: Call, names: Any) -> dict[str, Any]:
            lengths = np.pad(read_buffer(model, "lengths"), (1, 0))
            stored_histories = tf.RaggedTensor.from_row_lengths(
                read_buffer(model, "events").astype("int32"), lengths
            )
            ids = tf.gather(stored_histories, lookup(users, names)).to_tensor()
            return ranker.recommend(call, ids, items, self.top_k)

        def match(call: Call, histories: Any, candidates: Any) -> Any:
            return ranker.match(call, lookup(items, histories), lookup(items, candidates))

        probes = [np.array(x, object) for x in ([items[:1]], [[items[-1], items[0]], ["", ""]])]
        histories = strings("histories", 2)
        by_name = {"for_users": Endpoint([strings("users")], for_users, [([users[0], ""],)])}
        return {
            "serve": Endpoint([histories], serve, [(x,) for x in probes]),
            **(by_name if self.export_histories else {}),
            "match": Endpoint([histories, strings("items", 2)], match, [(x, x) for x in probes]),
        }


def _stored_histories(model: keras.Model, metadata: Metadata) -> Histories:
    ends = np.cumsum(read_buffer(model, "lengths"))[:-1]
    return dict(zip(metadata["users"], np.split(read_buffer(model, "events"), ends), strict=True))


def _as_ids(named: dict[str, list[str]], vocabulary: list[str]) -> Histories:
    ids = ids_of(vocabulary, [item for items in named.values() for item in items])
    ends = np.cumsum(list(map(len, named.values())))
    return dict(zip(named, np.split(ids, ends[:-1]), strict=True))


def _listed(items: np.ndarray, probabilities: np.ndarray) -> list[dict[str, Any]]:
    pairs = zip(items, probabilities.tolist(), strict=True)
    return [{"item": item.decode(), "probability": x} for item, x in pairs if item]
