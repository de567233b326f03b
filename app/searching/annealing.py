"""Simulated annealing (Kirkpatrick et al., 1983) that keeps no state but its trials."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hornwork.searching.space import Candidate, Space


class Result(NamedTuple):
    number: int
    candidate: Candidate
    score: float


def current(
    results: Iterable[Result], temperature: float, cooling: float, seed: int
) -> Result | None:
    """Where the chain stands. Replaying it lets any worker, at any time, take the next step."""
    state = None
    for result in results:
        luck = 1 - np.random.default_rng([seed, result.number, 1]).random()
        if state is None or result.score - state.score >= temperature * math.log(luck):
            state = result
        temperature *= cooling
    return state


def propose(
    space: Space, near: Result | None, tried: list[Candidate], rng: np.random.Generator
) -> Candidate | None:
    """A neighbour; failing that any network; and under a tight limit, one near the smallest."""
    starts = [*([near.candidate] if near else []), None, space.smallest]
    return next(filter(None, (space.draw(start, tried, rng) for start in starts)), None)
