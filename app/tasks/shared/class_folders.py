"""Reading files whose classes come from their folders or from a table."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.data import duplicates, labels, splits
from hornwork.data.file_dataset import FileDataset
from hornwork.data.folders import FileType
from hornwork.data.formats import label_tables, labeled_files
from hornwork.data.split_readers import FileReader
from hornwork.tasks.options.folders import ClassTask

Files = TypeVar("Files", bound=FileDataset)


class ClassMetadata(splits.HeldOut):
    class_names: list[str]


def with_label_tables(
    task: ClassTask, dataset_format: splits.DatasetFormat, file_type: FileType
) -> splits.DatasetFormat:
    columns = task.file_column, task.label_column, task.group_column
    table = task.labels and absolute(task.labels)
    options = label_tables.Options(task.data, table, *columns, task.encoding, task.skip_bad_files)
    return labeled_files.or_else(dataset_format, file_type, options)


def read_classes(
    task: ClassTask,
    dataset_format: splits.DatasetFormat,
    load: Callable[[Sequence], Files],
    seed: int,
    stored: ClassMetadata | None,
    min_held_out: int = 1,
    choose: Callable = splits.hold_out,
) -> tuple[Files, Files, ClassMetadata]:
    """Read both splits. Each class holds out at least `min_held_out` files, or none."""

    def hold_out(examples: Files, seed: int) -> np.ndarray:
        return choose(examples.labels, task.validation_split, min_held_out, seed)

    training, validation, held_out = FileReader(task, dataset_format, load, hold_out).training(
        seed, stored
    )
    if task.group_column and not training.entries[0].group:
        raise UserError(
            "--group_column needs a table of labels that has that column. Give --labels."
        )
    names = labels.class_names(training.class_names, task.data)
    if not len(validation):
        raise UserError(
            f"The classes of {task.data} are too small to hold out validation files. Add files."
        )
    labels.announce(names, np.bincount(training.labels))
    duplicates.warn_of_two_classes(training.listing)
    return training, validation, {"class_names": names, **held_out}
