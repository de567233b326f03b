"""What every task shares that reads images."""

import dataclasses
from pathlib import Path

from hornwork.core.console import logger
from hornwork.data.images import depth, white_level
from hornwork.flags.fields import LATER, flag
from hornwork.tasks import resumed
from hornwork.tasks.base import Task


def _white_level_of(task: Task) -> int:
    if old := resumed.task():
        return getattr(old, "white_level", 0)
    data = Path(task.data)
    if level := white_level.measure(data.parent if data.suffix == ".json" else data):
        logger.info(
            f"The 16-bit images use {level.bit_length()} bits, so {level} is white. "
            "--white_level overrules that."
        )
    return level


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageTask(Task):
    white_level: int = flag(
        0,
        "The value that is white in a 16-bit image, as 4095 for 12 bits. 0 goes by the data.",
        at_least=0,
        at_most=depth.FULL_RANGE,
        also_for=("export", *LATER),
        found_by=_white_level_of,
    )
