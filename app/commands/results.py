"""What a finished training says of its scores: how sure they are, and the test split's."""

from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import keras

from hornwork.core.console import listed, logger, silenced
from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.report.sections import without_folders
from hornwork.tasks import registry
from hornwork.tasks.base import Evaluation, Task
from hornwork.training.selection import History, Selection


def announce_sizes(training: Sized, validation: Sized) -> None:
    logger.info(f"Training on {len(training):,} examples, validating on {len(validation):,}.")


def data_summary(
    task: Task, training: Sized, validation: Sized, metadata: Mapping[str, Any]
) -> list[tuple[str, str]]:
    """Return the rows of the report's table of the data that was read."""
    source = "held out by Hornwork" if "held_out" in metadata else "from the data's own split"
    columns = metadata.get("columns", {})
    lists = {
        "Classes": metadata.get("class_names"),
        "Keypoints": metadata.get("keypoint_names"),
        "Numeric columns": columns.get("numbers"),
        "Categorical columns": columns.get("categories"),
    }
    return [
        ("Task", registry.name_of(task)),
        ("Data", without_folders(task.data)),
        ("Training examples", f"{len(training):,}"),
        ("Validation examples", f"{len(validation):,}, {source}"),
        *((f"{kind} ({len(x):,})", listed(list(x), 30)) for kind, x in lists.items() if x),
    ]


def verdict(evaluation: Evaluation, split: str) -> list[str]:
    """Log and return a sentence on the headline score, if there is one."""
    if not (headline := evaluation.headline):
        return []
    value = evaluation[headline.name]
    sentence = f"On {split}, {headline.describe(value)}"
    (logger.info if headline.beats_baseline(value) else logger.warning)(sentence)
    return [sentence]


def judge(
    task: Task,
    model: keras.Model,
    evaluation: Evaluation,
    history: History,
    metadata: Mapping[str, Any],
) -> tuple[dict[str, float], Sequence[str]]:
    """Return the run's final metrics, and sentences on how far they can be believed."""
    metrics, sentences = evaluation.with_headline(), verdict(evaluation, "the validation data")
    if not (Selection(task).metric and len(history) > 1):
        return metrics, sentences
    sentences.append(
        "The validation data also chose the epoch, so its scores are a little optimistic."
    )
    logger.info(sentences[-1])
    metadata = {**metadata, **evaluation.metadata}
    if test := _score_test_split(task, model, metadata):
        sentences += verdict(test, "the test split")
        metrics |= {f"test_{name}": x for name, x in test.with_headline().items()}
    return metrics, sentences


def _score_test_split(
    task: Task, model: keras.Model, metadata: dict[str, Any]
) -> Evaluation | None:
    named = {splits.split_of(f"{x.stem}/") for x in Path(task.data).glob("*")}
    validation_data = getattr(task, "validation_data", "")
    if not ("held_out" in metadata or "val" in named or validation_data):
        return None  # The test split has served for validation.
    metadata.pop("held_out", None)  # Test files may have the names of held-out ones.
    problems = []
    for path in (x for x in splits.find_test(task.data) if str(x) != validation_data):
        try:
            with silenced():
                examples = task.read_validation(str(path), metadata)
            return Evaluation.of(task.score(model, examples, metadata))
        except UserError as error:  # Test splits often come without labels.
            problems.append(error)
    if problems:
        logger.info(f"Not scoring the test split: {problems[0]}")
    return None
