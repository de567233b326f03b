"""A forest of classes, level by level."""

from collections.abc import Sequence

import numpy as np

from hornwork.ops import checks


class Hierarchy:
    """`parents[c]` is the parent of class c, or −1 if it is a root.

    Attributes:
        levels: the classes at each depth, in the order of their ids.
        indices: each class's index in its level.
        ancestors: (classes, levels), a class's ancestor or itself at each depth, and −1 below it.
    """

    def __init__(self, parents: Sequence[int]) -> None:
        ids = np.asarray(parents)
        is_list = ids.ndim == 1 and ids.size > 1 and ids.dtype.kind in "iu"
        if not is_list or ids.min() < -1 or ids.max() >= ids.size:
            checks.refuse("parents", "a class id or -1 for each of two or more classes", parents)
        self.parents, self.size = ids.astype(np.int32), len(ids)
        self.levels: list[np.ndarray] = []
        level = np.flatnonzero(ids == -1)
        while len(level):
            self.levels.append(level.astype(np.int32))
            level = np.flatnonzero(np.isin(ids, level))
        if sum(map(len, self.levels)) < self.size:
            checks.refuse("parents", "free of cycles", parents)

        self.indices = np.zeros(self.size, np.int32)
        self.ancestors = np.full((self.size, len(self.levels)), -1, np.int32)
        for depth, members in enumerate(self.levels):
            self.indices[members] = np.arange(len(members))
            self.ancestors[members, :depth] = self.ancestors[ids[members], :depth]
            self.ancestors[members, depth] = members
