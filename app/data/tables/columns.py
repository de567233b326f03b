"""A table's numbers and categories as one vector for each row."""

import fnmatch
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Self, TypedDict

import numpy as np
import tensorflow as tf

from hornwork.core.console import listed, say
from hornwork.core.errors import UserError
from hornwork.data.tables.lookup import lookup
from hornwork.data.tables.numbers import are_numbers, read_numbers
from hornwork.data.tables.table import Table, plain
from hornwork.flags.parsing import suggestion

_MOST_LEVELS = 1000
_REMEDY = "Mend it, or name the column in --category_columns or --ignore_columns."


def matching(names: Sequence[str], patterns: Sequence[str], flag: str) -> list[str]:
    """Those of `names` that any pattern fits, in their order. * stands for any text."""
    plain_names, found = list(map(plain, names)), set()
    for pattern in patterns:
        if not (fits := fnmatch.filter(plain_names, plain(pattern).replace("[", "[[]"))):
            raise UserError(f"{flag}: {pattern!r} fits no column.{suggestion(pattern, names)}")
        found.update(fits)
    return [name for name, key in zip(names, plain_names, strict=True) if key in found]


def _spelled_alike(texts: Any) -> Any:
    single_spaced = tf.strings.regex_replace(texts, r"[\s\x{a0}]+", " ")
    return tf.strings.lower(tf.strings.strip(single_spaced), "utf-8")


class ColumnRecord(TypedDict):
    numbers: dict[str, list[float]]  # Each one's mean, standard deviation and count of gaps.
    categories: dict[str, list[str]]  # Each one's levels.


class Columns:
    """Its `record` has all that it learned from the training rows."""

    def __init__(self, record: ColumnRecord) -> None:
        self.record = record
        self.numbers, self.categories = list(record["numbers"]), list(record["categories"])
        statistics = np.reshape(list(record["numbers"].values()), (-1, 3))
        self._means, self._deviations, gaps = statistics.T
        self._with_gaps = np.flatnonzero(gaps).astype("int32")
        levels = enumerate(record["categories"].values())
        self._levels = [f"{index}:{level}" for index, own in levels for level in own]
        # The column that each entry of the vector comes from.
        self.sources = [
            *self.numbers,
            *(self.numbers[n] for n in self._with_gaps),
            *(name for name, own in record["categories"].items() for _ in own),
        ]

    @classmethod
    def learn(
        cls, table: Table, names: Sequence[str], as_categories: Collection[str], decimal: str
    ) -> Self:
        numbers, categories = {}, {}
        for name in names:
            if name not in as_categories and are_numbers(table.column(name)):
                values = read_numbers(table, name, decimal, _REMEDY)
                if len(known := values[~np.isnan(values)]):
                    deviation = known.std() if np.ptp(known) else 1.0
                    numbers[name] = [known.mean(), deviation, len(values) - len(known)]
            else:
                counts = Counter(x.decode() for x in _spelled_alike(table.column(name)).numpy())
                if levels := [x for x, count in counts.most_common(_MOST_LEVELS) if count > 1]:
                    categories[name] = sorted(levels)
        unused = [x for x in names if x not in numbers and x not in categories]
        if numbers:
            say(f"Numbers: {listed(list(numbers))}.")
        if categories:
            say(f"Categories: {listed(list(categories))}.")
        if unused:
            say(f"Empty or never repeated, so not used: {listed(unused)}.")
        return cls({"numbers": numbers, "categories": categories})

    def read(self, table: Table, decimal: str) -> dict[str, np.ndarray]:
        """The arguments of `encode`, of the kinds that there are."""
        parts = {
            "numbers": [read_numbers(table, x, decimal) for x in self.numbers],
            "categories": [table.column(x) for x in self.categories],
        }
        return {name: np.stack(x, axis=1) for name, x in parts.items() if x}

    def signature(self) -> list[tf.TensorSpec]:
        kinds = ("numbers", self.numbers, tf.float64), ("categories", self.categories, tf.string)
        return [tf.TensorSpec((None, len(x)), dtype, name) for name, x, dtype in kinds if x]

    def probe(self, rows: int) -> dict[str, np.ndarray]:
        """Made-up arguments of `encode`, with a gap and an unknown category."""
        numbers = self._means + self._deviations * np.arange(rows)[:, None]
        categories = np.array([[x[0] for x in self.record["categories"].values()]] * rows, object)
        numbers[1:2], categories[2:] = np.nan, "never seen"
        parts = {"numbers": numbers, "categories": categories}
        return {name: x for name, x in parts.items() if x.size}

    def encode(self, numbers: Any = None, categories: Any = None) -> Any:
        """Float32 (rows, len(sources)). A gap counts as the mean, and an unknown level as none."""
        parts = []
        if self.numbers:
            is_gap = tf.math.is_nan(numbers)
            scores = tf.where(is_gap, np.float64(0), (numbers - self._means) / self._deviations)
            # The inverse sinh leaves ordinary values nearly alone, and draws far ones in.
            parts += [tf.asinh(scores), tf.gather(is_gap, self._with_gaps, axis=1)]
        if self.categories:
            prefixes = tf.constant([f"{index}:" for index in range(len(self.categories))])
            ids = lookup(self._levels, prefixes + _spelled_alike(categories))
            parts.append(tf.math.bincount(ids, minlength=len(self._levels) + 1, axis=-1)[:, 1:])
        vectors = tf.concat([tf.cast(x, tf.float32) for x in parts], axis=1)
        return tf.ensure_shape(vectors, (None, len(self.sources)))
