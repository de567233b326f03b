"""Classification of a table's rows, with the network of `regress` and a softmax."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data import labels
from hornwork.data.split_readers import RowReader
from hornwork.data.tables import table_files
from hornwork.data.tables.columns import Columns
from hornwork.data.tables.numbers import are_numbers
from hornwork.data.tables.table import Table
from hornwork.flags.fields import LATER, PREDICT, flag
from hornwork.report import classes, previews
from hornwork.report.sections import Section
from hornwork.tasks.base import Defaults, Endpoint, Evaluation, Service, TrainingSetup
from hornwork.tasks.options.rows import TargetTask
from hornwork.tasks.shared import endpoints, importance, recipes, scores, table_rows, tables
from hornwork.tasks.shared.table_rows import Forward, Rows, TableMetadata
from hornwork.training import headline

_MAX_CLASSES, _MAX_NUMERIC_CLASSES = 10_000, 100
_UNSEEN, _MAX_UNSEEN = "(not in training)", 0.05
_USE_REGRESS = "To predict a number, use --task=regress."


class Metadata(TableMetadata):
    class_names: list[str]
    class_counts: list[int]  # The training rows of each class.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyTable(TargetTask):
    """Predicts a class from a row's numbers and categories, and from a molecule."""

    balance_classes: float = flag(
        0.0,
        "Predict rare classes more readily: rank classes by their probability divided by their "
        "frequency to this power. 0 gives the best accuracy, and 1 the best balanced accuracy. "
        "The probabilities do not change.",
        at_least=0,
        at_most=1,
        also_for=LATER,
    )
    top_k: int = flag(5, "How many classes `predict` lists.", at_least=1, also_for=PREDICT)

    head: ClassVar[str] = "logits"

    def defaults(self, given: Collection[str]) -> Defaults:
        return recipes.for_tables(self, given, has_classes=True)

    def read_file(self, path: Path) -> Table:
        table = table_rows.read_file(self, path).labeled(self.target_column)
        table_files.check_spelling(path, set(self._labels(table)))
        return table

    def _labels(self, table: Table) -> list[str]:
        return table.class_column(self.target_column).tolist()

    def _hold_out(self, table: Table, seed: int) -> list[int]:
        problem = f"Every distinct row has a different {self.target_column!r}. {_USE_REGRESS}"
        return tables.stratified_rows(self._labels(table), self.validation_split, seed, problem)

    @property
    def _reader(self) -> RowReader:
        return table_rows.reader(self, self.read_file, self._hold_out)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[Rows, Rows, Metadata]:
        training, validation, split_metadata = self._reader.training(seed, stored)
        names = labels.class_names(self._labels(training), self.data)
        table_files.check_spelling(self.data, names)
        if len(names) > (_MAX_NUMERIC_CLASSES if are_numbers(names) else _MAX_CLASSES):
            raise UserError(
                f"{self.target_column!r} has {len(names):,} different values, which is too many "
                f"for classes. {_USE_REGRESS}"
            )
        columns = table_rows.learn_columns(self, training, stored)
        examples = self._rows(training, columns, names)
        labels.announce(names, np.bincount(examples.targets))
        metadata: Metadata = {
            **split_metadata,
            "columns": columns.record,
            "class_names": names,
            "class_counts": np.bincount(examples.targets).tolist(),
        }
        return examples, self._rows(validation, columns, names), metadata

    def read_validation(self, data: str, metadata: Metadata) -> Rows:
        table = self._reader.validation(data, metadata)
        return self._rows(table, Columns(metadata["columns"]), metadata["class_names"])

    def _rows(self, table: Table, columns: Columns, names: Sequence[str]) -> Rows:
        """A few rows of classes that training lacks get the id after the last. More are refused."""
        cells = np.array(self._labels(table), object)
        is_unseen = ~np.isin(cells, names)
        if 0 < is_unseen.mean() <= _MAX_UNSEEN:
            logger.warning(
                f"{is_unseen.sum():,} row(s) have a class that training lacks, such as "
                f"{cells[is_unseen][0]!r}. They count as mistakes, and have no loss."
            )
            cells[is_unseen], names = _UNSEEN, [*names, _UNSEEN]
        return table_rows.rows_of(self, table, columns, labels.class_ids(cells.tolist(), names))

    def preview(self, training: Rows, validation: Rows, metadata: Any) -> list[Section]:
        def draw(rows: Rows) -> str:
            return table_rows.preview(
                self, rows, np.array(metadata["class_names"], object)[rows.targets]
            )

        return previews.of_splits(training, validation, draw)

    def build_model(self, metadata: Metadata) -> keras.Model:
        return table_rows.build_model(self, metadata, len(metadata["class_names"]), "softmax")

    def training_setup(self, model: keras.Model, examples: Rows, metadata: Any) -> TrainingSetup:
        return table_rows.training_setup(self, model, examples, examples.targets)

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        # Class weights and label smoothing would each spoil the probabilities' calibration.
        return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)}

    def training_batch(
        self, examples: Rows, indices: np.ndarray, rng: np.random.Generator, metadata: Metadata
    ) -> tuple:
        return examples.inputs(indices), examples.targets[indices, None].repeat(self.ensemble, 1)

    def _class_weights(self, metadata: Metadata) -> np.ndarray:
        return np.power(metadata["class_counts"], -self.balance_classes)

    def score(self, model: keras.Model, examples: Rows, metadata: Metadata) -> Evaluation:
        def loss_of(rows: Rows) -> float:
            outputs = table_rows.outputs_for(self, _probabilities(model), rows)
            return _loss(outputs, rows.targets)

        def report_sections() -> list[Section]:
            return [
                classes.by_class(y_true, y_pred, names),
                classes.confusion(y_true, y_pred, names),
                importance.section(examples, loss_of, self.smiles_column),
            ]

        y_true, names = examples.targets, metadata["class_names"]
        probabilities = table_rows.outputs_for(self, _probabilities(model), examples)
        y_pred = (probabilities * self._class_weights(metadata)).argmax(axis=1)
        is_hit, groups = y_pred == y_true, self._reader.groups_of(examples.table)
        loss = _loss(probabilities, y_true)
        if y_true.max() == len(names):
            names, probabilities = [*names, _UNSEEN], np.pad(probabilities, [(0, 0), (0, 1)])
        metrics = {
            "loss": loss,
            "accuracy": float(is_hit.mean()),
            "balanced_accuracy": float(np.mean([is_hit[y_true == x].mean() for x in set(y_true)])),
            "macro_f1": scores.macro_f1(y_true, y_pred),
            "auc": scores.macro_auc(y_true, probabilities),
            "calibration_error": scores.calibration_error(y_true, probabilities),
        }
        return Evaluation(
            metrics,
            report_sections,
            headline=headline.accuracy("accuracy", is_hit, y_true, groups),
            by_example=lambda: tables.by_row(
                examples.table, scores.class_results(y_true, y_pred, probabilities, names)
            ),
        )

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        def describe(probabilities: np.ndarray) -> dict[str, Any]:
            return {"classes": scores.ranked_classes(probabilities, names, self.top_k, weights)}

        names, weights = metadata["class_names"], self._class_weights(metadata)
        return table_rows.predict(self, _probabilities(model), inputs, metadata, describe)

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return table_rows.service(self, metadata)

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        served = table_rows.serving(self, _probabilities(model), metadata)
        weights = self._class_weights(metadata).astype("float32")
        return endpoints.top_classes(served, "serve", metadata["class_names"], self.top_k, weights)


def _loss(probabilities: np.ndarray, ids: np.ndarray) -> float:
    is_known = ids < probabilities.shape[1]
    return scores.cross_entropy(probabilities[is_known], ids[is_known])


def _probabilities(model: keras.Model) -> Forward:
    return lambda call, inputs: call(model, inputs)
