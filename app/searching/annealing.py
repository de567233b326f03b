"""Simulated annealing (Kirkpatrick et al., 1983), whose only state is its finished trials."""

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
    """Replay `results` and return the chain's state, so that any worker can take the next step."""
    state = None
    for result in results:
        uniform = 1 - np.random.default_rng([seed, result.number, 1]).random()
        if state is None or result.score - state.score >= temperature * math.log(uniform):
            state = result
        temperature *= cooling
    return state


def propose(
    space: Space, near: Result | None, tried: list[Candidate], rng: np.random.Generator
) -> Candidate | None:
    """Return a neighbor of `near`, or else any network, or else a neighbor of the smallest."""
    starts = [*([near.candidate] if near else []), None, space.smallest]
    return next(filter(None, (space.draw(start, tried, rng) for start in starts)), None)
