"""The column of a table that assigns each row to a split."""

from collections.abc import Callable, Iterable
from pathlib import Path

from hornwork.core.console import listed, logger
from hornwork.data import splits

_SPLIT_WORDS = {"split", "subset", "set", "partition", "usage"}
_OTHER_WORDS = {"fold", "dataset", "phase", "stage", "mode"}
_TRUE, _FALSE = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}


def find(
    path: Path, names: Iterable[str], column: Callable[[str], Iterable[str]]
) -> tuple[str, list[str]] | None:
    """Return the split column's name and each row's split, which is "" for an empty cell."""
    for name in sorted(names, key=lambda x: x.lower() != "split"):
        words = splits.words_of(name)
        if (_SPLIT_WORDS | _OTHER_WORDS | set(splits.SPLIT_NAMES)).isdisjoint(words):
            continue
        cells = [x.strip().lower() for x in column(name)]
        if not (meanings := _meanings(name, set(cells) - {""})):
            if words[-1] in _SPLIT_WORDS:
                logger.info(f"Not using the column {name!r} of {path}: no cell is train or val.")
            continue
        logger.info(f"Reading the splits from the column {name!r} of {path}.")
        if others := sorted(set(cells) - {"", *meanings}):
            logger.warning(
                f"Leaving out the rows of {path} whose {name!r} is {listed(others, 5)}. Rename "
                "those splits to train, val or test."
            )
        return name, [meanings.get(x, "unused") if x else "" for x in cells]
    return None


def _meanings(name: str, values: set[str]) -> dict[str, str]:
    """Return the split of each value that has one. A column such as is_valid holds Booleans."""
    words = splits.words_of(name)
    if (split := splits.split_of(f"{name}/")) and values <= _TRUE | _FALSE:
        if words[0] != "is" and (words[1:] or words == ["valid"]):  # Such as test_result.
            return {}
        return {x: split if x in _TRUE else "test" if split == "train" else "train" for x in values}
    named = {x: split for x in values if (split := splits.role_of(x))}
    is_mostly_splits = 2 * len(named) > len(values) and not _OTHER_WORDS.isdisjoint(words)
    return named if is_mostly_splits or not _SPLIT_WORDS.isdisjoint(words) else {}
