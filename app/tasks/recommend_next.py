"""Recommends each user's next item from their history, and scores candidates for a ranker.
Data: a CSV or TSV file of events with a user, an item and a time. Each user's last validates."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.console import say
from hornwork.data import interactions, padding, tables, text_files
from hornwork.data.lookup import ids_of, lookup
from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.models.tabular.deep_match import DeepMatch
from hornwork.outputs import Outputs
from hornwork.report import texts, values
from hornwork.report.sections import Section, spaced
from hornwork.serving import strings
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, Task, absolute
from hornwork.tasks.encoding import Encoding
from hornwork.tasks.file_task import digest
from hornwork.tasks.item_ranking import Histories, Ranking, read_stored
from hornwork.tasks.table_flags import UsersAndItems
from hornwork.training import inference, state

_DEPTH = 10


@dataclasses.dataclass(frozen=True)
class _Windows:
    """A user is an example as many times as it takes windows to cover the history."""

    histories: list[np.ndarray]
    owners: np.ndarray
    stored: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.owners)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class RecommendNext(UsersAndItems, Encoding, Ranking, Task):
    """Attention over the history, under a softmax over all items."""

    time_column: str = flag("timestamp", "The column of a number or an ISO date.", also_for=LATER)
    embedding_size: int = flag(64, "The length of a user's or an item's vector.", at_least=1)
    dropout: float = flag(0.3, "The share of its features to drop.", at_least=0, below=1)
    candidates: tuple[str, ...] = flag(
        (), "Items whose match scores `predict` adds.", also_for=("predict", "resume")
    )

    head: ClassVar[str] = "known"
    head_facts: ClassVar[tuple[str, ...]] = ("items", "sizes")

    def _read(self, data: str) -> dict[str, list[str]]:
        parts = text_files.find_parts(Path(data), tables.DELIMITED, interactions.FILE_NAMES)
        if parts[1] is not None or parts[0] is None:
            raise UserError(f"Name one file of {data}. This task holds out each user's last event.")
        columns = {**self.id_columns, "--time_column": self.time_column}
        if not len(table := tables.read_whole(parts[0], columns, self.encoding)):
            raise UserError(f"{table.path} holds no events.")
        users, items = (interactions.read_ids(table, x) for x in self.id_columns.values())
        times = interactions.read_times(table, self.time_column, self.decimal)
        return interactions.histories(users, items, times)

    def read_training(self, seed: int) -> tuple[_Windows, Histories, Facts]:
        named = self._read(self.data)
        counts = Counter(item for items in named.values() for item in items[:-1] or items)
        facts: Facts = {"data_digest": digest(named), "users": list(named), "items": sorted(counts)}
        histories = _as_ids(named, facts)
        if not (earlier := [x[:-1] for x in histories.values() if len(x) > 2]):
            raise UserError(f"No user of {self.data} has three events: two to learn, one to score.")
        stored = {
            "popularity": np.array([0, *map(counts.get, facts["items"])]) / counts.total(),
            "events": np.concatenate(list(histories.values())),
            "lengths": np.array(list(map(len, histories.values()))),
        }
        facts["sizes"] = {
            "items": len(counts),
            "users": len(named),
            "events": len(stored["events"]),
        }
        say(f"Read {len(stored['events']):,} events of {len(named):,} users.")
        windows = [-(-(len(x) - 1) // self.max_length) for x in earlier]
        training = _Windows(earlier, np.repeat(np.arange(len(earlier)), windows), stored)
        return training, self._scored(histories), facts

    def read_validation(self, data: str, facts: Facts) -> Histories:
        named = self._read(absolute(data or self.data))
        if not data and digest(named) != facts["data_digest"]:
            raise UserError(f"{self.data} has changed. Give it as --data to score it as it is now.")
        return self._scored(_as_ids(named, facts))

    def _scored(self, histories: Histories) -> Histories:
        if not (scored := {user: x for user, x in histories.items() if len(x) > 1}):
            raise UserError("No user has two events: a history, and the last one to score.")
        return scored

    def build_model(self, facts: Facts) -> keras.Model:
        return DeepMatch(
            facts["sizes"], self.embedding_size, self.max_length, self.dropout, name="match"
        )

    def fill(self, model: keras.Model, examples: _Windows) -> None:
        state.write([model.past.arrays[x] for x in examples.stored], [*examples.stored.values()])

    def training_batch(
        self, examples: _Windows, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        items = np.zeros((len(indices), self.max_length + 1), "int32")
        for row, owner in zip(items, examples.owners[indices], strict=True):
            history = examples.histories[owner]
            # Windows may hang over either end, so that all events are drawn equally often.
            end = rng.integers(2, len(history) + self.max_length)
            window = history[max(end - len(row), 0) : end]
            row[-len(window) :] = window
        return items[:, :-1], items[:, 1:], padding.mean_weights(items[:, :-1] > 0)

    def score(self, model: keras.Model, examples: Histories, facts: Facts) -> dict[str, float]:
        (ranks, own), (popular, _) = (self.ranks(model, examples, x) for x in (False, True))
        scores = {
            "loss": -np.log(np.maximum(own[own >= 0], 1e-38)).sum() / max((own >= 0).sum(), 1),
            f"hit_rate_at_{_DEPTH}": np.mean(ranks <= _DEPTH),
            f"ndcg_at_{_DEPTH}": np.mean((ranks <= _DEPTH) / np.log2(ranks + 1)),
            f"popularity_hit_rate_at_{_DEPTH}": np.mean(popular <= _DEPTH),
        }
        return {name: float(x) for name, x in scores.items()}

    def illustrate(self, model: keras.Model, examples: Histories, facts: Facts) -> list[Section]:
        ranks = {"the model": self.ranks(model, examples)[0]}
        ranks["popularity"] = self.ranks(model, examples, by_popularity=True)[0]
        names, users, rows = np.array(["(new)", *facts["items"]], object), list(examples), []
        for n in spaced(len(users), texts.SHOWN):
            *before, last = names[examples[users[n]][-6:]]
            rank = ranks["the model"][n]
            rows.append([users[n], ", ".join(before), last, f"{rank:.0f}".replace("inf", "none")])
        header = ["user", "latest items", "next item", "its rank"]
        return [values.hit_rates(ranks), texts.examples("Users", "Evenly spaced.", header, rows)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        if not inputs:
            raise UserError("Give users, or a table of their events.")
        own = np.split(read_stored(model, "events"), np.cumsum(read_stored(model, "lengths"))[:-1])
        known = dict(zip(facts["users"], own, strict=True))
        asked: list[tuple[str, np.ndarray]] = []
        for given in inputs:
            if text_files.names_file(given):
                asked += _as_ids(self._read(absolute(given)), facts).items()
            else:
                asked.append((given, known.get(given, np.zeros(0, "int32"))))
        candidates = ids_of(facts["items"], self.candidates)
        for rows in inference.batch_rows(len(asked), self.batch_size):
            ids = tf.constant(padding.pad([asked[n][1].astype("int32") for n in rows]))
            best = self.recommend(inference.call, model, ids, facts)
            records = [
                {"user": asked[n][0], "by_popularity": not asked[n][1].any(), "items": _listed(*x)}
                for n, *x in zip(rows, *(part.numpy() for part in best.values()), strict=True)
            ]
            if self.candidates:
                scores = self.match(inference.call, model, ids, np.tile(candidates, (len(rows), 1)))
                for record, row in zip(records, scores.numpy().tolist(), strict=True):
                    record["match_scores"] = dict(zip(self.candidates, row, strict=True))
            yield from records

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        items, users = facts["items"], facts["users"]

        def serve(call: Call, histories: Any) -> dict[str, Any]:
            return self.recommend(call, model, lookup(items, histories), facts)

        def for_users(call: Call, names: Any) -> dict[str, Any]:
            lengths = np.pad(read_stored(model, "lengths"), (1, 0))
            own = tf.RaggedTensor.from_row_lengths(
                read_stored(model, "events").astype("int32"), lengths
            )
            ids = tf.gather(own, lookup(users, names)).to_tensor()
            return self.recommend(call, model, ids, facts)

        def match(call: Call, histories: Any, candidates: Any) -> Any:
            return self.match(call, model, lookup(items, histories), lookup(items, candidates))

        probes = [np.array(x, object) for x in ([items[:1]], [[items[-1], items[0]], ["", ""]])]
        histories = strings("histories", 2)
        return {
            "serve": Endpoint([histories], serve, [(x,) for x in probes]),
            "for_users": Endpoint([strings("users")], for_users, [([users[0], ""],)]),
            "match": Endpoint([histories, strings("items", 2)], match, [(x, x) for x in probes]),
        }


def _as_ids(named: dict[str, list[str]], facts: Facts) -> Histories:
    ids = ids_of(facts["items"], [item for items in named.values() for item in items])
    ends = np.cumsum(list(map(len, named.values())))
    return dict(zip(named, np.split(ids, ends[:-1]), strict=True))


def _listed(items: np.ndarray, chances: np.ndarray) -> list[dict[str, Any]]:
    pairs = zip(items, chances.tolist(), strict=True)
    return [{"item": item.decode(), "probability": chance} for item, chance in pairs if item]
