"""The flags of tasks whose data has a file for each example."""

import dataclasses
from typing import ClassVar

from hornwork.flags.fields import LATER, PREDICT, RESUME, flag
from hornwork.tasks.base import Task
from hornwork.tasks.options.text_files import Encoding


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier(ClassTask):
    label_smoothing: float = flag(
        0.1, "The share of each target to spread over all classes.", at_least=0, below=1
    )
    hierarchy: str = flag(
        "", "A child,parent table, for a softmax at each level.", also_for=RESUME, is_path=True
    )
    top_k: int = flag(5, "How many classes `predict` names.", at_least=1, also_for=PREDICT)

    head: ClassVar[str] = "logits"
