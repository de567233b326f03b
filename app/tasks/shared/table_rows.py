"""What `regress` and `classify_table` share: all but the target and the head."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.data.split_readers import RowMetadata, RowReader
from hornwork.data.tables import split_column, table_files
from hornwork.data.tables.columns import ColumnRecord, Columns, any_matching
from hornwork.data.tables.table import Table, plain
from hornwork.data.text import text_files
from hornwork.networks import boosting, table_network
from hornwork.report import previews
from hornwork.tasks.base import Call, Endpoint, Record, Service, TrainingSetup
from hornwork.tasks.options.rows import TargetTask
from hornwork.tasks.shared import endpoints, molecules, tables
from hornwork.training import inference, state
from hornwork.training.batching.samplers import Padded

_GRAPH = [
    tf.TensorSpec((None, None, molecules.ATOM_FEATURES), tf.float32, "atoms"),
    tf.TensorSpec((None, None, 2), tf.int32, "bonds"),
]
_INFERENCE_ROWS = 512

# Takes `call` and the model's inputs, and returns the task's outputs for them.
Forward = Callable[[Call, dict[str, Any]], Any]


class TableMetadata(RowMetadata):
    columns: ColumnRecord


@dataclasses.dataclass(frozen=True)
class Rows:
    table: Table
    columns: Columns
    cells: dict[str, np.ndarray]  # The arguments of `columns.encode`.
    graphs: list[molecules.Molecule]
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        graphs = molecules.batch([self.graphs[n] for n in rows]) if self.graphs else {}
        request = {**{name: x[rows] for name, x in self.cells.items()}, **graphs}
        return keras.tree.map_structure(np.asarray, _encoded(self.columns, request))


def _encoded(columns: Columns, request: dict[str, Any]) -> dict[str, Any]:
    """Return the model's inputs for the SavedModel's."""
    graph = {x.name: request[x.name] for x in _GRAPH if x.name in request}
    cells = {name: x for name, x in request.items() if name not in graph}
    return {"columns": columns.encode(**cells), **graph} if cells else graph


def molecule_arrays(smiles: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the `atoms` and `bonds` inputs of a SavedModel, which cannot parse SMILES."""
    return molecules.batch(list(map(molecules.parse, smiles)))


def _read_table(task: TargetTask, path: Path, named: dict[str, str]) -> Table:
    return table_files.read_full_table(
        path, named, task.encoding, 0, task.skip_bad_rows, uses_all=True
    )


def _split_name(task: TargetTask, table: Table) -> str:
    categories = any_matching(table.header, task.category_columns)
    return split_column.find(table, [task.target_column, task.group_column, *categories])


def read_file(task: TargetTask, path: Path) -> Table:
    smiles = {"--smiles_column": task.smiles_column} if task.smiles_column else {}
    table = _read_table(task, path, {"--target_column": task.target_column, **smiles})
    name = _split_name(task, table)
    table = split_column.without_unlabeled_tests(table, name, task.target_column)
    if not (task.smiles_column and task.skip_bad_rows):
        return table
    problems = list(map(molecules.problem_of, table.column(task.smiles_column)))
    return table.without(list(map(bool, problems)), problems.__getitem__)


def reader(
    task: TargetTask, read: Callable[[Path], Table], at_random: Callable | None = None
) -> RowReader:
    """Return the reader of the task's splits. `at_random` replaces the plain random split."""

    def content(table: Table) -> list:
        ignored = [*any_matching(table.header, task.ignore_columns), _split_name(task, table)]
        used = [x for x in table.header if x not in ignored]
        return tables.row_keys(table, [*used, task.target_column, task.smiles_column])

    base = tables.table_reader(task, read)
    base = dataclasses.replace(base, hold_out=base.hold_out or at_random, content=content)
    return tables.with_split_columns(base, task, lambda table: _split_name(task, table))


def learn_columns(task: TargetTask, table: Table, stored: TableMetadata | None) -> Columns:
    if stored:
        return Columns(stored["columns"])
    tables.check_split_columns(table, task)
    names = tables.other_columns(table, task.target_column, task.smiles_column, task.group_column)
    features, categories = tables.choose_features(task, names)
    logger.info(f"Predicting the column {task.target_column!r}.")
    for name in filter(None, [task.group_column, split_name := _split_name(task, table)]):
        logger.info(f"Not using the column {name!r} as a feature: it decides the split.")
    features = [x for x in features if x != split_name]
    if task.init_from and (record := Run(task.init_from).read_record().get("columns")):
        columns = Columns(record)  # The loaded weights are valid only for these statistics.
        allowed, used = set(map(plain, features)), [*columns.numbers, *columns.categories]
        if others := [name for name in used if plain(name) not in allowed]:
            raise UserError(
                f"{task.init_from} reads {others[0]!r}, which is not a feature in this run."
            )
        logger.info(f"Reading the columns of {task.init_from}: {listed(used) or 'none'}.")
        return columns
    columns = Columns.learn(table, features, categories, task.decimal, task.date_order)
    if not (columns.sources or task.smiles_column):
        raise UserError(f"{table.path} has no usable feature column.")
    is_by_quantiles = task.number_scale == "quantiles"
    return (
        columns.by_quantiles(table, task.decimal, task.time_column) if is_by_quantiles else columns
    )


def rows_of(task: TargetTask, table: Table, columns: Columns, targets: np.ndarray) -> Rows:
    graphs: list[molecules.Molecule] = []
    for smiles in table.filled_column(task.smiles_column) if task.smiles_column else ():
        try:
            graphs.append(molecules.parse(smiles))
        except molecules.BadSmiles as error:
            raise table.error(len(graphs), str(error)) from None
    return Rows(table, columns, columns.read(table, task.decimal, task.date_order), graphs, targets)


def preview(task: TargetTask, examples: Rows, targets: np.ndarray) -> str:
    """Show the target and the features as they were parsed."""
    columns, read = examples.columns, {f"{task.target_column} (target)": targets}
    if task.smiles_column:
        read[task.smiles_column] = examples.table.column(task.smiles_column)
    for kind, values in examples.cells.items():
        read |= zip(getattr(columns, kind), values.T, strict=True)
    read |= {name: read[name].astype("datetime64[s]") for name in columns.dates}
    return previews.columns(examples.table, read)


def build_model(
    task: TargetTask, metadata: TableMetadata, outputs: int, activation: str | None = None
) -> keras.Model:
    columns, graph = Columns(metadata["columns"]), _GRAPH if task.smiles_column else []
    return table_network.build(task, columns, graph, (task.head, outputs), activation)


def training_setup(
    task: TargetTask, model: keras.Model, examples: Rows, targets: np.ndarray
) -> TrainingSetup:
    """Fit the trees to `targets`. No checkpoint holds them, so a resumed run fits them again."""
    sampler = Padded() if task.smiles_column else None
    setup = TrainingSetup(sampler, training_model=lambda _: table_network.by_member(model))
    if not (task.trees and examples.cells):
        return setup
    layer = model.get_layer(table_network.TREES)
    nodes = boosting.fit_nodes(layer, examples.columns.encode(**examples.cells).numpy(), targets)
    state.write(layer.weights, [nodes])
    # --init_from replaces all weights before `initialize` is called.
    return setup._replace(initialize=lambda _: state.write(layer.weights, [nodes]))


def outputs_for(task: TargetTask, forward: Forward, examples: Rows) -> np.ndarray:
    size = task.batch_size if task.smiles_column else max(task.batch_size, _INFERENCE_ROWS)
    return inference.collect(
        lambda rows: forward(inference.call, examples.inputs(rows)), len(examples), size
    )


def input_names(task: TargetTask, columns: Columns) -> list[str]:
    return list(filter(None, [task.smiles_column, *columns.numbers, *columns.categories]))


def predict(
    task: TargetTask,
    forward: Forward,
    inputs: Sequence[str],
    metadata: TableMetadata,
    describe: Callable[[Any], dict[str, Any]],
) -> Iterator[dict[str, Any]]:
    """Yield a record for each row. `describe` turns a row's output into the record's results."""
    columns = Columns(metadata["columns"])
    first, *others = input_names(task, columns)
    if not inputs:
        raise UserError("Give a table to predict for.")

    def read(given: str) -> Rows:
        if task.smiles_column and not (others or text_files.names_file(given)):
            table = Table.of(Path(), "", [first], [(0, [given])])  # Line 0 marks a bare SMILES.
            return Rows(table, columns, {}, [molecules.parse(given)], np.zeros(1))
        if (path := Path(given).expanduser()).suffix == ".json":  # A program wrote it: no totals.
            table = table_files.read_named_table(
                path, {"": first}, task.encoding, task.skip_bad_rows
            )
        else:
            table = _read_table(task, path, {"": first})
        if not len(table):
            raise UserError(f"{given} has no rows.")
        return rows_of(task, table, columns, np.zeros(len(table)))

    # Each table is parsed on its own, and then all share the model's batches.
    parts = list(map(read, inputs))
    joined = dataclasses.replace(
        parts[0],
        cells={name: np.concatenate([x.cells[name] for x in parts]) for name in parts[0].cells},
        graphs=[graph for x in parts for graph in x.graphs],
        targets=np.concatenate([x.targets for x in parts]),
    )
    results = map(describe, outputs_for(task, forward, joined))
    for given, part in zip(inputs, parts, strict=True):
        for row, line in enumerate(part.table.lines.tolist()):
            record = {"input": given, **({"line": line} if line else {}), **next(results)}
            yield Record(record, part.table.named_cells(row)) if line else record


def service(task: TargetTask, metadata: TableMetadata) -> Service:
    names = input_names(task, Columns(metadata["columns"]))
    row = {x: "C" if x == task.smiles_column else None for x in names}
    return Service(row, text="a SMILES" if names == [task.smiles_column] else "", columns=names)


def serving(task: TargetTask, forward: Forward, metadata: TableMetadata) -> dict[str, Endpoint]:
    columns = Columns(metadata["columns"])
    signature = columns.signature() + (_GRAPH if task.smiles_column else [])

    def serve(call: Call, *arrays: Any) -> Any:
        request = {spec.name: x for spec, x in zip(signature, arrays, strict=True)}
        return forward(call, _encoded(columns, request))

    def probe(*smiles: str) -> tuple:
        graphs = molecule_arrays(smiles) if task.smiles_column else {}
        return *columns.probe(len(smiles)).values(), *graphs.values()

    return {
        "serve": Endpoint(signature, serve, [probe("C"), probe("CCO", "O", "c1ccccc1Cl")]),
        "number_columns": endpoints.names(columns.numbers),
        **({"date_columns": endpoints.names(list(columns.dates))} if columns.dates else {}),
        "category_columns": endpoints.names(columns.categories),
    }
