"""Regression from a table's row, which may include a molecule."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import listed
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data.split_readers import RowReader
from hornwork.data.tables.columns import Columns
from hornwork.data.tables.numbers import are_numbers, read_all_numbers, with_numbers
from hornwork.data.tables.table import Table
from hornwork.flags.fields import flag
from hornwork.report import previews, texts, values
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Defaults, Endpoint, Evaluation, Service, TrainingSetup
from hornwork.tasks.options.rows import TargetTask
from hornwork.tasks.shared import importance, recipes, table_rows, tables
from hornwork.tasks.shared.scores import r2_headline, value_scores
from hornwork.tasks.shared.table_rows import Forward, Rows, TableMetadata
from hornwork.tasks.shared.tables import Moments

_LOSSES = {
    "l2": keras.losses.MeanSquaredError,
    "l1": keras.losses.MeanAbsoluteError,
    "smooth_l1": keras.losses.Huber,
}


class Metadata(TableMetadata):
    target: Moments


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Regress(TargetTask):
    """Predicts a number from a row's numbers and categories, and from a molecule."""

    loss: str = flag("l2", "The loss on the standardized target.", choices=tuple(_LOSSES))

    head: ClassVar[str] = "value"
    head_metadata: ClassVar[tuple[str, ...]] = ("target",)

    molecule_arrays = staticmethod(table_rows.molecule_arrays)

    def defaults(self, given: Collection[str]) -> Defaults:
        return recipes.for_tables(self, given)

    def read_file(self, path: Path) -> Table:
        table = table_rows.read_file(self, path)
        if not are_numbers(cells := table.column(self.target_column)):
            raise UserError(
                f"{path}: {self.target_column!r} holds names such as {max(cells)!r}, and not "
                "numbers. To predict a class, use --task=classify_table."
            )
        return with_numbers(table, self.target_column, self.decimal)

    @property
    def _reader(self) -> RowReader:
        return table_rows.reader(self, self.read_file)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[Rows, Rows, Metadata]:
        training, validation, split_metadata = self._reader.training(seed, stored)
        targets = read_all_numbers(training, self.target_column, self.decimal)
        if not np.ptp(targets):
            raise UserError(f"{self.target_column!r} is {targets[0]:g} in every training row.")
        columns = table_rows.learn_columns(self, training, stored)
        target = Moments(mean=targets.mean(), std=targets.std())
        metadata: Metadata = {**split_metadata, "target": target, "columns": columns.record}
        return self._rows(training, columns), self._rows(validation, columns), metadata

    def read_validation(self, data: str, metadata: Metadata) -> Rows:
        return self._rows(self._reader.validation(data, metadata), Columns(metadata["columns"]))

    def _rows(self, table: Table, columns: Columns) -> Rows:
        targets = read_all_numbers(table, self.target_column, self.decimal)
        return table_rows.rows_of(self, table, columns, targets)

    def preview(self, training: Rows, validation: Rows, metadata: Any) -> list[Section]:
        return previews.of_splits(
            training, validation, lambda x: table_rows.preview(self, x, x.targets)
        )

    def build_model(self, metadata: Metadata) -> keras.Model:
        return table_rows.build_model(self, metadata, 1)

    def training_setup(self, model: keras.Model, examples: Rows, metadata: Any) -> TrainingSetup:
        targets = _standardized(examples.targets, metadata["target"])[:, 0]
        return table_rows.training_setup(self, model, examples, targets)

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        return {"loss": _LOSSES[self.loss]()}

    def training_batch(
        self, examples: Rows, indices: np.ndarray, rng: np.random.Generator, metadata: Metadata
    ) -> tuple:
        targets = _standardized(examples.targets[indices], metadata["target"])
        return examples.inputs(indices), targets[:, None].repeat(self.ensemble, axis=1)

    def score(self, model: keras.Model, examples: Rows, metadata: Metadata) -> Evaluation:
        def losses(rows: Rows, y_pred: np.ndarray) -> np.ndarray:
            pair = (_standardized(x, metadata["target"]) for x in (rows.targets, y_pred))
            return keras.ops.convert_to_numpy(_LOSSES[self.loss](reduction=None)(*pair))

        def predictions(rows: Rows) -> np.ndarray:
            return table_rows.outputs_for(self, _in_units(model, metadata["target"]), rows)

        def report_sections() -> list[Section]:
            return [
                values.predicted_vs_true(y_true, y_pred, self.target_column),
                importance.section(
                    examples, lambda x: losses(x, predictions(x)).mean(), self.smiles_column
                ),
                self._largest_errors(examples, y_pred),
            ]

        y_true, y_pred = examples.targets, predictions(examples)
        loss = losses(examples, y_pred)
        return Evaluation(
            {"loss": float(loss.mean()), **value_scores(y_true, y_pred)},
            report_sections,
            headline=r2_headline(y_true, y_pred, self._reader.groups_of(examples.table)),
            by_example=lambda: tables.by_row(
                examples.table, {"label": y_true, "prediction": y_pred, "loss": loss}
            ),
        )

    def _largest_errors(self, examples: Rows, y_pred: np.ndarray) -> Section:
        y_true = examples.targets
        table, names = examples.table, table_rows.input_names(self, examples.columns)[:5]
        rows = [
            [table.lines[n], f"{y_true[n]:.6g}", f"{y_pred[n]:.6g}"]
            + [table.column(name)[n][:60] for name in names]
            for n in np.argsort(-np.abs(y_pred - y_true))[: texts.SHOWN]
        ]
        header = ["line", "true", "predicted", *names]
        note = f"In {listed(sorted({x.name for x in table.paths}), 3)}."
        return texts.examples("Largest errors", note, header, rows)

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        forward = _in_units(model, metadata["target"])
        return table_rows.predict(
            self, forward, inputs, metadata, lambda value: {"prediction": float(value)}
        )

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return table_rows.service(self, metadata)

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        return table_rows.serving(self, _in_units(model, metadata["target"]), metadata)


def _standardized(targets: np.ndarray, target: Moments) -> np.ndarray:
    return ((targets[:, None] - target["mean"]) / target["std"]).astype("float32")


def _in_units(model: keras.Model, target: Moments) -> Forward:
    def forward(call: Call, inputs: dict[str, Any]) -> Any:
        return tf.cast(call(model, inputs)[:, 0], tf.float64) * target["std"] + target["mean"]

    return forward
