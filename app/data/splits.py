"""Seeded validation splits."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from hornwork.console import say
from hornwork.errors import UserError


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


Item = TypeVar("Item", bound=_Keyed)


def hold_out(labels: np.ndarray, share: float, fewest: int, seed: int) -> np.ndarray:
    """Mark `share` of each class, and at least `fewest`. Each class keeps one to train on."""
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(labels), bool)
    by_class = np.argsort(labels, kind="stable")
    for rows in np.split(by_class, np.cumsum(np.bincount(labels))[:-1]):
        if len(rows) > fewest:
            count = min(max(round(share * len(rows)), fewest), len(rows) - 1)
            held_out[rng.choice(rows, count, replace=False)] = True
    return held_out


def hold_out_share(count: int, share: float, seed: int) -> np.ndarray:
    """Mark `share` of `count` examples that have no classes."""
    if count < 2:
        raise UserError("One example is too few to hold any out. Give a validation part.")
    return hold_out(np.zeros(count, int), share, 1, seed)


def divide(examples: Any, is_held_out: np.ndarray) -> tuple[Any, Any, dict[str, Any]]:
    """The two parts of a set that has `subset` and `keys`, and the fact that finds them again."""
    validation = examples.subset(is_held_out)
    return examples.subset(~is_held_out), validation, {"held_out": validation.keys}


def divide_share(examples: Any, share: float, seed: int) -> tuple[Any, Any, dict[str, Any]]:
    return divide(examples, hold_out_share(len(examples), share, seed))


def to_score(
    training: list[Item] | None,
    validation: list[Item] | None,
    held_out: Sequence[str],
    data: str,
    is_own: bool,
) -> list[Item]:
    """The validation part; or else the items that the run `held_out`, if they are here; or all."""
    if validation is not None and not (held_out and is_own):
        return validation
    is_scored = own_validation([item.key for item in training or ()], held_out, data, is_own)
    return list(itertools.compress(training or (), is_scored))


def own_validation(
    keys: Sequence[str], held_out: Sequence[str], data: str, is_own: bool
) -> list[bool]:
    """Of data with no validation part, mark those that the run `held_out`, if here; or all."""
    missing = sorted(set(held_out) - set(keys))
    if held_out and not missing:  # The others were trained on, even if the folder has moved.
        say(f"Scoring the {len(held_out):,} examples that the run held out, of {len(keys):,}.")
        return list(map(set(held_out).__contains__, keys))
    if is_own:
        raise UserError(
            f"The run's validation data is gone from {data}: {(missing or ['val'])[0]}."
        )
    say(f"Scoring all {len(keys):,} examples.")
    return [True] * len(keys)
