"""The flags of tasks whose data has a file for each example."""

import dataclasses
from typing import ClassVar

from hornwork.flags.fields import LATER, PREDICT, RESUME, flag
from hornwork.tasks.base import Task
from hornwork.tasks.options.text_files import Encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderTask(Task):
    validation_split: float = flag(
        0.2, "The fraction to hold out, if the data has no validation split.", above=0, below=1
    )
    skip_bad_files: bool = flag(False, "Skip and count unreadable files.", also_for=LATER)
    check_files: bool = flag(
        False, "Decode every file up front, to report bad files early.", also_for=LATER
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassTask(Encoding, FolderTask):
    labels: str = flag(
        "",
        "A table of each file's class, for data without class folders. Empty looks in --data.",
        also_for=("evaluate", *RESUME),
        is_path=True,
    )
    file_column: str = flag(
        "", "The label table's column of file names or ids. Empty detects it.", also_for=LATER
    )
    label_column: str = flag(
        "", "The class column of the label table or the shards. Empty detects it.", also_for=LATER
    )
    group_column: str = flag(
        "",
        "A column of the label table, such as the patient. Files with the same value stay on one "
        "side of the split.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier(ClassTask):
    label_smoothing: float = flag(
        0.1, "The fraction of each target to spread over all classes.", at_least=0, below=1
    )
    hierarchy: str = flag(
        "", "A child,parent table, for a softmax per level.", also_for=RESUME, is_path=True
    )
    top_k: int = flag(5, "How many classes `predict` lists.", at_least=1, also_for=PREDICT)

    head: ClassVar[str] = "logits"
