"""Numbered sets of files that together hold one split."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from hornwork.core.errors import UserError

_NUMBERED = re.compile(r"(?P<start>.*?)(?P<number>\d+)(?P<end>-of-(?P<total>\d+).*|\.\D*)")


def check_complete(paths: Sequence[Path]) -> None:
    """Refuse a numbered set, such as train-00002-of-00004 or train-0002.tar, that lacks a shard."""
    sets: dict[tuple[str, str], list[tuple[Path, re.Match]]] = {}
    for path in paths:
        if match := _NUMBERED.fullmatch(path.name):
            sets.setdefault((match["start"], match["total"] or match["end"]), []).append(
                (path, match)
            )
    for members in sets.values():
        # One set may span several folders. If a number repeats, each folder is its own set.
        repeats = len({int(match["number"]) for _, match in members}) < len(members)
        for folder in {path.parent for path, _ in members} if repeats else [None]:
            _check_set([x for x in members if folder in (None, x[0].parent)])


def _check_set(members: Sequence[tuple[Path, re.Match]]) -> None:
    (path, first), numbers = members[0], {int(match["number"]) for _, match in members}
    if first["total"]:
        lowest, count = int(int(first["total"]) in numbers), int(first["total"])
    elif any(match["number"].startswith("00") for _, match in members):  # This excludes dates.
        lowest, count = min(numbers), max(numbers) - min(numbers) + 1
    else:
        return
    if len(numbers) < count:
        missing = next(x for x in itertools.count(lowest) if x not in numbers)
        name = f"{first['start']}{missing:0{len(first['number'])}}{first['end']}"
        raise UserError(
            f"{path.with_name(name)} is missing: there are only {len(numbers):,} of the set's "
            f"{count:,} shards. Download it, or rename the others to train on them alone."
        )
