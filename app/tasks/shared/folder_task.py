"""What the tasks with a file for each example share."""

import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.data import duplicates, label_tables, splits
from hornwork.data.file_dataset import FileDataset
from hornwork.data.folders import FileType
from hornwork.flags.fields import LATER, RESUME, flag
from hornwork.tasks.base import Task
from hornwork.tasks.shared import labels
from hornwork.tasks.shared.encoding import Encoding
from hornwork.training import state

Files = TypeVar("Files", bound=FileDataset)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderTask(Task):
    validation_split: float = flag(
        0.2, "The share to hold out, if the data has no validation part.", above=0, below=1
    )
    skip_bad_files: bool = flag(False, "Skip and count unreadable files.", also_for=LATER)
    check_files: bool = flag(
        False, "Decode every file first, so that a bad one is named at once.", also_for=LATER
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassTask(Encoding, FolderTask):
    labels: str = flag(
        "",
        "A table of the files' classes, if they have no folders and it is not found in --data.",
        also_for=("evaluate", *RESUME),
        is_path=True,
    )
    file_column: str = flag(
        "", "The column of that table with the file's name or id, if in doubt.", also_for=LATER
    )
    label_column: str = flag(
        "", "The column of the class in that table or in a shard, if unusual.", also_for=LATER
    )


def with_label_tables(
    task: ClassTask, layout: splits.DatasetFormat, file_type: FileType
) -> splits.DatasetFormat:
    columns = task.file_column, task.label_column
    table = task.labels and absolute(task.labels)
    options = label_tables.Options(task.data, table, *columns, task.encoding, task.skip_bad_files)
    return label_tables.or_else(layout, file_type, options)


class ClassMetadata(splits.HeldOut):
    class_names: list[str]


def read_split(
    task: FolderTask,
    layout: splits.DatasetFormat,
    load: Callable[[Sequence], splits.Examples],
    seed: int,
) -> tuple[splits.Examples, splits.Examples, splits.HeldOut]:
    """The training and validation examples of data that has no class for each file."""
    share = task.validation_split
    return splits.read_training(
        layout, task.data, load, lambda x: splits.hold_out_share(len(x.keys), share, seed)
    )


def read_classes(
    task: FolderTask,
    layout: splits.DatasetFormat,
    load: Callable[[Sequence], Files],
    seed: int,
    fewest: int = 1,
    choose: Callable = splits.hold_out,
) -> tuple[Files, Files, ClassMetadata]:
    """The same for class folders. A split takes the `fewest` files from a class, or none."""
    share = task.validation_split
    training, validation, held_out = splits.read_training(
        layout, task.data, load, lambda x: choose(x.labels, share, fewest, seed)
    )
    names = labels.class_names(training.class_names, task.data)
    if not len(validation):
        raise UserError(f"The classes of {task.data} are too small to hold any files out.")
    labels.announce(names)
    duplicates.warn_of_two_classes(training.listing)
    return training, validation, {"class_names": names, **held_out}


def without_bad_files(method: Callable) -> Callable:
    """For `score` and `illustrate`. A pass that meets bad files is made again without them."""

    @functools.wraps(method)
    def on_readable(task: Task, model: Any, examples: Any, metadata: Any) -> Any:
        while len(good := examples.readable()):
            result = method(task, model, good, metadata)
            if good.readable() is good:
                return result
        raise UserError("No validation file can be read.")

    return on_readable


def once_for_these_weights(validate: Callable) -> Callable:
    """Keep the last result. The last epoch, the final scores and the report all ask for it."""
    last: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()

    @functools.wraps(validate)
    def remembering(task: Any, model: keras.Model, examples: Any, metadata: Any) -> Any:
        digest = hashlib.blake2b(repr(examples.keys).encode())
        for weight in model.weights:
            digest.update(np.ascontiguousarray(state.read([weight])[0]).data)
        key = task, metadata, type(model), model.dtype_policy.name, digest.digest()
        if last.get(examples.cache, [None])[0] != key:
            last[examples.cache] = key, validate(task, model, examples, metadata)
        return last[examples.cache][1]

    return remembering
