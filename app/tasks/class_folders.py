"""What the tasks on folders of images or sounds share: their flags and splits."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from hornwork.console import say
from hornwork.data import folders, splits
from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.tasks.base import LATER, Facts, Task, absolute


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderTask(Task):
    """An abstract task with a file for each example."""

    validation_split: float = flag(
        0.2, "The share to hold out, if the data has no validation part.", above=0, below=1
    )
    skip_bad_files: bool = flag(False, "Skip and count unreadable files.", also_for=LATER)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassFolderTask(FolderTask):
    """An abstract task on DATA/{train,val}/<class>/… or DATA/<class>/…"""

    top_k: int = flag(
        5, "How many classes `predict` names.", at_least=1, also_for=("predict", "resume")
    )

    medium: ClassVar[folders.Medium] = folders.IMAGES
    # The fewest files that a seeded split takes from a class, if it takes any.
    fewest_held_out: ClassVar[int] = 1

    def check_validation(self, examples: Any, facts: Facts) -> None:
        """Refuse validation examples that the task cannot score."""

    def read_training(self, seed: int) -> tuple[Any, Any, Facts]:
        training, validation = folders.list_splits(self.data, self.medium)
        if training is None:
            raise UserError(f"{self.data} has a validation folder but no train folder.")
        facts: Facts = {}
        train_set = self.load(training)
        if validation is None:
            held_out = splits.hold_out(
                train_set.labels, self.validation_split, self.fewest_held_out, seed
            )
            train_set, validation_set, facts = splits.divide(train_set, held_out)
        else:
            validation_set = self.load(validation)
        if len(train_set.class_names) < 2:
            raise UserError(
                f"{self.data} has one class, {train_set.class_names[0]!r}; it needs two."
            )
        if not len(validation_set):
            raise UserError(f"The classes of {self.data} are too small to hold any files out.")
        facts = {"class_names": train_set.class_names, **facts}
        self.check_validation(validation_set, facts)
        names = train_set.class_names
        say(f"Found {len(names):,} classes: {', '.join(names[:5])}{', …' if names[5:] else '.'}")
        return train_set, validation_set, facts

    def read_validation(self, data: str, facts: Facts) -> Any:
        data = absolute(data or self.data)
        examples = self.load(
            folders.list_validation(data, facts.get("held_out", ()), data == self.data, self.medium)
        )
        self.check_validation(examples, facts)
        return examples

    @abc.abstractmethod
    def load(self, entries: Sequence[folders.Entry]) -> Any:
        """A `FileSet` of them."""
