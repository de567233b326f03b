"""The `check` command, which reads the data as `train` would, and shows what it understood."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path

from hornwork.commands import results
from hornwork.commands.on_run import new_file
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.flags.fields import paths_of
from hornwork.report import page
from hornwork.report.sections import Section, text
from hornwork.tasks import fitting
from hornwork.tasks.base import Task, resolve

_MAX_MESSAGES = 10_000


def check(task: Task, output: str | Path = "", *, overwrite: bool = False, seed: int = 0) -> Path:
    """Read the task's data, write a page of examples with their labels, and return its path.

    The default `output` is the first unused of check.html, check-2.html and so on. `seed` chooses
    the held-out examples, as in `train`.
    """
    if not isinstance(task, Task):
        raise UserError(f"check needs a task, such as tasks.Classify(data=…), not {task!r}.")
    if output and Path(output).suffix.lower() != ".html":
        raise UserError(f"--output must end in .html, unlike {output}.")
    names = (Path(f"check{f'-{n}' if n > 1 else ''}.html") for n in itertools.count(1))
    sources = [x for x in paths_of(task).values() if not Path(x).is_dir()]
    path = new_file(output or next(x for x in names if not x.exists()), overwrite, sources)
    with _recorded_messages() as messages:
        task = resolve(task)
        data = fitting.read_training(task, seed, None)
        results.announce_sizes(*data[:2])
        examples = task.preview(*data)
    # As in a run's report, folders above the data are left out.
    above = re.compile("|".join(re.escape(f"{Path(x).parent}/") for x in paths_of(task).values()))
    items = (f"<li>{text(above.sub('…/', x.getMessage()))}</li>" for x in messages)
    reading = Section("Reading", "What Hornwork said of the data.", f"<ul>{''.join(items)}</ul>")
    summary = page.data_section(results.data_summary(task, *data))
    page.write(path, f"Hornwork check: {Path(task.data).name}", [summary, reading, *examples])
    return path


@contextlib.contextmanager
def _recorded_messages() -> Iterator[list[logging.LogRecord]]:
    logger.addHandler(handler := BufferingHandler(_MAX_MESSAGES))
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
