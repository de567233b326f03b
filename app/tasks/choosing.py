"""Filling in the flags that the user has not given with values that suit the data."""

import dataclasses
from collections.abc import Collection, Mapping, Sized
from typing import Any

from hornwork.core.console import logger
from hornwork.flags import files
from hornwork.flags.fields import FlagError, values_of
from hornwork.tasks.base import Defaults, Task, given_flags, resolve


class Chooser:
    """Applies a task's `defaults`: some before its data is read, and the others after.

    A resumed run chooses nothing anew. Flags that are not given keep the values of `resumed`.
    """

    def __init__(self, task: Task, resumed: Task | None) -> None:
        self._given, self._defaults = given_flags(task), Defaults()
        self._chosen: dict[str, Any] = {}
        if resumed and type(resumed) is type(task):
            task = dataclasses.replace(task, **_without(values_of(resumed), self._given))
        self.task = resolve(task, resumed)
        if not resumed:
            self._defaults = self.task.defaults(self._given)
            self._apply(self._defaults.flags)

    def for_examples(self, examples: Sized) -> Task:
        """Return the final task, and log what was chosen."""
        self._apply(self._defaults.by_size(examples))
        if self._chosen:
            logger.info(f"Chose {' '.join(files.render(self._chosen).splitlines())}")
        return self.task

    def _apply(self, values: Mapping[str, Any]) -> None:
        values = _without(values, self._given)
        try:
            self.task = dataclasses.replace(self.task, **values)
        except FlagError as error:
            logger.info(f"Not using the default recipe, which does not fit your flags: {error}")
            self._defaults = Defaults()
        else:
            self._chosen |= values


def _without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: x for name, x in values.items() if name not in names}
