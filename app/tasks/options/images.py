"""The flags of tasks that read images."""

import dataclasses
from pathlib import Path

from hornwork.core.console import logger
from hornwork.data.images import depth, white_level
from hornwork.flags.fields import LATER, FlagError, Flags, flag
from hornwork.networks.fine_tuning import FineTuning
from hornwork.tasks.base import Task
from hornwork.tasks.options.folders import ClassTask

_LABEL_FILES = (".json", ".xml", ".yaml", ".yml")


def _white_level_of(task: Task) -> int:
    data = Path(task.data)
    if level := white_level.measure(data.parent if data.suffix.lower() in _LABEL_FILES else data):
        logger.info(
            f"The 16-bit images use {level.bit_length()} bits, so {level} is white. "
            "Override this with --white_level."
        )
    return level


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageTask(Task):
    white_level: int = flag(
        0,
        "White's value in 16-bit images, such as 4095 for 12 bits. 0 infers it from the data.",
        at_least=0,
        at_most=depth.FULL_RANGE,
        also_for=("export", *LATER),
        found_by=_white_level_of,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabeledImages(FineTuning, ImageTask, ClassTask):
    pooling: str = flag(
        "average",
        "How the last feature map becomes a vector. flatten keeps the features' positions. "
        "transfer suits a pretrained network: it also pools the previous stage, or takes the "
        "class token.",
        choices=("average", "flatten", "transfer"),
    )
    resize: str = flag(
        "stretch",
        "How to resize to --image_size. crop keeps the center, and pad adds black borders.",
        choices=("stretch", "crop", "pad"),
    )
    image_column: str = flag(
        "", "The image field of a shard's records. Empty detects it.", also_for=LATER
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class InferenceOptions(Flags):
    scales: tuple[float, ...] = flag(
        (1.0,),
        "Average the predictions over these scales of the image.",
        above=0,
        at_most=4,
        also_for=LATER,
    )
    flip_average: bool = flag(False, "Also average over a horizontal flip.", also_for=LATER)
    window: int = flag(
        0,
        "Predict in sliding windows of this side, overlapping by a third. 0 uses the whole image.",
        at_least=0,
        also_for=LATER,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scales:
            raise FlagError("--scales must name at least one scale.")
