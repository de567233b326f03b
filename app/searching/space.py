"""The networks that a search may try."""

import dataclasses
from typing import TypeAlias

import numpy as np

from hornwork.core.errors import UserError
from hornwork.networks.backbone import mobilenet_flops
from hornwork.tasks.classify.task import Classify

# A value for each of a space's choices, by names such as "widths/2".
Candidate: TypeAlias = dict[str, int]

SEARCHED = ("expansions", "widths", "blocks", "kernel_sizes")
_WIDTH_FACTORS = (0.5, 0.75, 1, 1.5, 2)
_MAX_DRAWS = 5000


class Space:
    """The search space. It has the stages of `task`, with widths that roughly double per stage."""

    def __init__(self, task: Classify, max_flops: float) -> None:
        self._task, self._max_flops = task, max_flops
        self._stages = range(1, len(task.blocks) + 1)
        self.choices: dict[str, tuple[int, ...]] = {}
        for stage in self._stages:
            widths = {max(round(task.width * 2 ** (stage - 1) * x), 1) for x in _WIDTH_FACTORS}
            options = (1, 2, 4, 6), tuple(sorted(widths)), (1, 2, 3), (3, 5)
            self.choices |= {f"{x}/{stage}": y for x, y in zip(SEARCHED, options, strict=True)}
        self.smallest = {name: options[0] for name, options in self.choices.items()}
        if not self.fits(self.smallest):
            raise UserError(
                f"--max_flops={max_flops:,.0f} is below the smallest network's "
                f"{self.flops(self.smallest):,}. Raise it, or lower --width or --image_size."
            )

    def flags(self, candidate: Candidate) -> dict[str, tuple[int, ...]]:
        return {x: tuple(candidate[f"{x}/{stage}"] for stage in self._stages) for x in SEARCHED}

    def task(self, candidate: Candidate) -> Classify:
        return dataclasses.replace(self._task, **self.flags(candidate))  # type: ignore[arg-type]

    def flops(self, candidate: Candidate) -> int:
        return mobilenet_flops(self.task(candidate))

    def fits(self, candidate: Candidate) -> bool:
        return self.flops(candidate) <= self._max_flops

    def draw(
        self, near: Candidate | None, tried: list[Candidate], rng: np.random.Generator
    ) -> Candidate | None:
        """Return an untried network that fits: a random one, or `near` with two choices redrawn."""
        names = list(self.choices)
        for _ in range(_MAX_DRAWS):
            changed = rng.choice(names, 2, replace=False).tolist() if near else names
            candidate = {**(near or {}), **{x: int(rng.choice(self.choices[x])) for x in changed}}
            if candidate not in tried and self.fits(candidate):
                return candidate
        return None
