"""Regression with an encoder for each group of columns and for the molecule, and one output."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.run_directory import Run
from hornwork.data.split_readers import RowMetadata
from hornwork.data.tables import table_files
from hornwork.data.tables.columns import ColumnRecord, Columns, matching
from hornwork.data.tables.numbers import read_all_numbers, with_numbers
from hornwork.data.tables.table import Table, plain
from hornwork.data.text import text_files
from hornwork.flags.fields import LATER, flag, with_default
from hornwork.models.tabular.periodic import PeriodicEmbedding
from hornwork.models.tabular.regressor import dense_stack, encode_molecule
from hornwork.report import texts, values
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Endpoint, Evaluation, Task, TrainingSetup
from hornwork.tasks.options.rows import DateOrder, TableTask
from hornwork.tasks.regress import molecules
from hornwork.tasks.shared import endpoints
from hornwork.tasks.shared.scores import value_scores
from hornwork.tasks.shared.tables import Moments, choose_features, other_columns, table_reader
from hornwork.training import inference
from hornwork.training.batching.samplers import Padded

_LOSSES = {
    "l2": keras.losses.MeanSquaredError,
    "l1": keras.losses.MeanAbsoluteError,
    "smooth_l1": keras.losses.Huber,
}
_GRAPH = [
    tf.TensorSpec((None, None, molecules.ATOM_FEATURES), tf.float32, "atoms"),
    tf.TensorSpec((None, None, 2), tf.int32, "bonds"),
]


@dataclasses.dataclass(frozen=True)
class _Rows:
    table: Table
    columns: Columns
    cells: dict[str, np.ndarray]
    graphs: list[molecules.Molecule]
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def request(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the SavedModel's inputs for `rows`."""
        graphs = molecules.batch([self.graphs[n] for n in rows]) if self.graphs else {}
        return {**{name: x[rows] for name, x in self.cells.items()}, **graphs}


class Metadata(RowMetadata):
    target: Moments
    columns: ColumnRecord


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Regress(DateOrder, TableTask):
    """Predicts a number from a row's numbers and categories, and from a molecule."""

    target_column: str = flag("target", "The column to predict.", also_for=LATER)
    smiles_column: str = flag("", "The column of a molecule as SMILES, if there is one.")
    column_groups: tuple[str, ...] = flag(
        (), "Patterns such as gene_*, whose columns each get an encoder of their own."
    )
    loss: str = flag("l2", "The loss on the standardized target.", choices=tuple(_LOSSES))
    width: int = flag(128, "The width of each encoder.", at_least=1)
    depth: int = flag(3, "The number of layers in each encoder.", at_least=1)
    number_scale: str = flag(
        "standard",
        "How to scale numeric columns. quantiles suits skewed columns, but cannot extrapolate.",
        choices=("standard", "quantiles"),
    )
    number_embedding: int = flag(
        0, "The size of a periodic embedding of each number. 0 turns it off.", at_least=0
    )
    number_frequency: float = flag(
        1.0,
        "The periodic embedding's initial frequency, in cycles per standard deviation.",
        above=0,
    )
    dropout: float = flag(0.0, "The dropout rate.", at_least=0, below=1)
    batch_size: int = with_default(Task, "batch_size", 128)

    head: ClassVar[str] = "value"
    head_metadata: ClassVar[tuple[str, ...]] = ("target",)

    @staticmethod
    def molecule_arrays(smiles: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the `atoms` and `bonds` inputs of a SavedModel, which cannot parse SMILES."""
        return molecules.batch(list(map(molecules.parse, smiles)))

    def _read_table(self, path: Path, named: dict[str, str]) -> Table:
        return table_files.read_full_table(
            path, named, self.encoding, 0, self.skip_bad_rows, uses_all=True
        )

    def read_file(self, path: Path) -> Table:
        smiles = {"--smiles_column": self.smiles_column} if self.smiles_column else {}
        named = {"--target_column": self.target_column, **smiles}
        table = self._read_table(path, named)
        table = with_numbers(table, self.target_column, self.decimal)
        if not (self.smiles_column and self.skip_bad_rows):
            return table
        problems = list(map(molecules.problem_of, table.column(self.smiles_column)))
        return table.without(list(map(bool, problems)), problems.__getitem__)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[_Rows, _Rows, Metadata]:
        training, validation, split_metadata = table_reader(self, self.read_file).training(
            seed, stored
        )
        targets = read_all_numbers(training, self.target_column, self.decimal)
        if not np.ptp(targets):
            raise UserError(f"{self.target_column!r} is {targets[0]:g} in every training row.")
        columns = Columns(stored["columns"]) if stored else self._columns(training)
        target = Moments(mean=targets.mean(), std=targets.std())
        metadata: Metadata = {**split_metadata, "target": target, "columns": columns.record}
        return (
            self._with_targets(training, columns),
            self._with_targets(validation, columns),
            metadata,
        )

    def _columns(self, table: Table) -> Columns:
        names = other_columns(table, self.target_column, self.smiles_column)
        features, categories = choose_features(self, names)
        if self.init_from and (record := Run(self.init_from).read_record().get("columns")):
            columns = Columns(record)  # The loaded weights are valid only for these statistics.
            allowed, used = set(map(plain, features)), [*columns.numbers, *columns.categories]
            if others := [name for name in used if plain(name) not in allowed]:
                raise UserError(
                    f"{self.init_from} reads {others[0]!r}, which is not a feature in this run."
                )
            logger.info(f"Reading the columns of {self.init_from}: {listed(used) or 'none'}.")
            return columns
        columns = Columns.learn(table, features, categories, self.decimal, self.date_order)
        if not (columns.sources or self.smiles_column):
            raise UserError(f"{table.path} has no usable feature column.")
        return (
            columns.by_quantiles(table, self.decimal)
            if self.number_scale == "quantiles"
            else columns
        )

    def read_validation(self, data: str, metadata: Metadata) -> _Rows:
        table = table_reader(self, self.read_file).validation(data, metadata)
        return self._with_targets(table, Columns(metadata["columns"]))

    def _with_targets(self, table: Table, columns: Columns) -> _Rows:
        targets = read_all_numbers(table, self.target_column, self.decimal)
        return dataclasses.replace(self._rows(table, columns), targets=targets)

    def _rows(self, table: Table, columns: Columns) -> _Rows:
        graphs: list[molecules.Molecule] = []
        for smiles in table.filled_column(self.smiles_column) if self.smiles_column else ():
            try:
                graphs.append(molecules.parse(smiles))
            except molecules.BadSmiles as error:
                raise table.error(len(graphs), str(error)) from None
        cells = columns.read(table, self.decimal, self.date_order)
        return _Rows(table, columns, cells, graphs, np.empty(0))

    def _groups(self, sources: list[str]) -> list[np.ndarray]:
        """Return the feature indices of each column group, then those of the remaining columns."""
        group_ids = np.full(len(sources), len(self.column_groups))
        for number, pattern in enumerate(self.column_groups):
            in_group = np.isin(sources, matching(sources, [pattern], "--column_groups"))
            if (is_taken := in_group & (group_ids < number)).any():
                raise UserError(
                    f"--column_groups: {sources[is_taken.argmax()]!r} is in two groups."
                )
            group_ids[in_group] = number
        return [np.flatnonzero(group_ids == number) for number in np.unique(group_ids)]

    def build_model(self, metadata: Metadata) -> keras.Model:
        columns, size = Columns(metadata["columns"]), (self.width, self.depth, self.dropout)
        sources, inputs, parts = columns.sources, {}, []
        if sources:
            inputs["columns"] = keras.Input((len(sources),), name="columns")
        for number, indices in enumerate(self._groups(sources), 1):
            group = keras.ops.take(inputs["columns"], indices.tolist(), axis=1)
            if self.number_embedding and (count := np.sum(indices < len(columns.numbers))):
                sizes = self.number_embedding, self.number_frequency
                periodic = PeriodicEmbedding(*sizes, name=f"group{number}_numbers")(
                    group[:, : int(count)]
                )
                group = keras.layers.Concatenate()([group, periodic])
            parts.append(dense_stack(group, *size, f"group{number}"))
        if self.smiles_column:
            graph = {x.name: keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in _GRAPH}
            inputs.update(graph)
            parts.append(encode_molecule(graph["atoms"], graph["bonds"], *size))
        x = dense_stack(keras.layers.Concatenate()(parts), self.width, 1, self.dropout, "joined")
        value = keras.layers.Dense(1, dtype="float32", name="value")(x)
        return keras.Model(inputs, value, name="regressor")

    def training_setup(self, model: keras.Model, examples: _Rows, metadata: Any) -> TrainingSetup:
        return TrainingSetup(Padded() if self.smiles_column else None)

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        return {"loss": _LOSSES[self.loss]()}

    def training_batch(
        self, examples: _Rows, indices: np.ndarray, rng: np.random.Generator, metadata: Metadata
    ) -> tuple:
        inputs = _inputs(examples.columns, examples.request(indices))
        targets = _standardized(examples.targets[indices], metadata["target"])
        return keras.tree.map_structure(np.asarray, inputs), targets

    def _predictions(self, model: keras.Model, examples: _Rows, target: Moments) -> np.ndarray:
        def predict(rows: np.ndarray) -> Any:
            inputs = _inputs(examples.columns, examples.request(rows))
            return _in_units(inference.call, model, inputs, target)

        return inference.collect(predict, len(examples), self.batch_size)

    def score(self, model: keras.Model, examples: _Rows, metadata: Metadata) -> Evaluation:
        pair = examples.targets, self._predictions(model, examples, metadata["target"])
        loss = _LOSSES[self.loss]()(*(_standardized(x, metadata["target"]) for x in pair))
        metrics = {"loss": float(loss), **value_scores(*pair)}
        return Evaluation(metrics, lambda: self._report_sections(examples, pair[1]))

    def _report_sections(self, examples: _Rows, y_pred: np.ndarray) -> list[Section]:
        y_true = examples.targets
        table, names = examples.table, self._input_names(examples.columns)[:5]
        rows = [
            [table.lines[n], f"{y_true[n]:.6g}", f"{y_pred[n]:.6g}"]
            + [table.column(name)[n][:60] for name in names]
            for n in np.argsort(-np.abs(y_pred - y_true))[: texts.SHOWN]
        ]
        header, note = ["line", "true", "predicted", *names], f"In {table.path.name}."
        return [
            values.predicted_vs_true(y_true, y_pred, self.target_column),
            texts.examples("Largest errors", note, header, rows),
        ]

    def _input_names(self, columns: Columns) -> list[str]:
        return list(filter(None, [self.smiles_column, *columns.numbers, *columns.categories]))

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        columns, target = Columns(metadata["columns"]), metadata["target"]
        first, *others = self._input_names(columns)
        if not inputs:
            raise UserError("Give a table to predict for.")
        for given in inputs:
            if self.smiles_column and not (others or text_files.names_file(given)):
                graph = self.molecule_arrays([given])
                value = _in_units(inference.call, model, graph, target)[0]
                yield {"input": given, "prediction": float(value)}
                continue
            table = self._read_table(Path(given).expanduser(), {"": first})
            if not len(table):
                raise UserError(f"{given} has no rows.")
            predictions = self._predictions(model, self._rows(table, columns), target)
            for line, value in zip(table.lines, predictions, strict=True):
                yield {"input": given, "line": int(line), "prediction": float(value)}

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        columns = Columns(metadata["columns"])
        signature = columns.signature() + (_GRAPH if self.smiles_column else [])

        def serve(call: Call, *arrays: Any) -> Any:
            request = {spec.name: x for spec, x in zip(signature, arrays, strict=True)}
            return _in_units(call, model, _inputs(columns, request), metadata["target"])

        def probe(*smiles: str) -> tuple:
            graphs = self.molecule_arrays(smiles) if self.smiles_column else {}
            return *columns.probe(len(smiles)).values(), *graphs.values()

        return {
            "serve": Endpoint(signature, serve, [probe("C"), probe("CCO", "O", "c1ccccc1Cl")]),
            "number_columns": endpoints.names(columns.numbers),
            **({"date_columns": endpoints.names(list(columns.dates))} if columns.dates else {}),
            "category_columns": endpoints.names(columns.categories),
        }


def _inputs(columns: Columns, request: dict[str, Any]) -> dict[str, Any]:
    graph = {x.name: request[x.name] for x in _GRAPH if x.name in request}
    cells = {name: x for name, x in request.items() if name not in graph}
    return {"columns": columns.encode(**cells), **graph} if cells else graph


def _standardized(targets: np.ndarray, target: Moments) -> np.ndarray:
    return ((targets[:, None] - target["mean"]) / target["std"]).astype("float32")


def _in_units(call: Call, model: keras.Model, inputs: dict[str, Any], target: Moments) -> Any:
    return tf.cast(call(model, inputs)[:, 0], tf.float64) * target["std"] + target["mean"]
