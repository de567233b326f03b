"""Encoding of a table's numbers, dates and categories as one feature vector per row."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
import tensorflow as tf

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.data.tables import dates, quantiles
from hornwork.data.tables.lookup import lookup
from hornwork.data.tables.numbers import are_durations, are_numbers, read_numbers
from hornwork.data.tables.table import Table, plain
from hornwork.flags.parsing import suggestion

_MAX_LEVELS = 1000
_COMMA = re.compile(" ?, ?")
_DAY = 86_400
# A date's cycles: each one's period in seconds, and how many of its harmonics are features.
_CYCLES = {"day": (_DAY, 3), "week": (7 * _DAY, 3), "year": (365.2425 * _DAY, 2)}
_REMEDY = "Fix the value, or name the column in --category_columns or --ignore_columns."


def matching(names: Sequence[str], patterns: Sequence[str], flag: str) -> list[str]:
    """Return the `names` that match any pattern, in their order. * matches any text."""
    plain_names = list(map(plain, names))
    for pattern in _rejoined(patterns, plain_names):
        if not _matches(plain_names, pattern):
            raise UserError(f"{flag}: {pattern!r} matches no column.{suggestion(pattern, names)}")
    return any_matching(names, patterns)


def any_matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return what `matching` does, but let a pattern match nothing."""
    plain_names = list(map(plain, names))
    matched = {x for y in _rejoined(patterns, plain_names) for x in _matches(plain_names, y)}
    return [name for name, key in zip(names, plain_names, strict=True) if key in matched]


def _matches(plain_names: Sequence[str], pattern: str) -> list[str]:
    pattern = _COMMA.sub(",", plain(pattern)).replace("[", "[[]")
    return [x for x in plain_names if fnmatch.fnmatchcase(_COMMA.sub(",", x), pattern)]


def _rejoined(patterns: Sequence[str], plain_names: Sequence[str]) -> Iterator[str]:
    """Rejoin the column names that a list flag split at commas, if the pieces match nothing."""
    start = 0
    while start < len(patterns):
        ends = range(len(patterns), start + 1, -1)
        runs = (patterns[start:end] for end in ends)
        whole = (x for x in runs if _matches(plain_names, ",".join(x)))
        run = next(
            (x for x in whole if not all(_matches(plain_names, y) for y in x)), [patterns[start]]
        )
        yield ",".join(run)
        start += len(run)


def _normalized(texts: Any) -> Any:
    single_spaced = tf.strings.regex_replace(texts, r"[\s\x{a0}]+", " ")
    return tf.strings.lower(tf.strings.strip(single_spaced), "utf-8")


class DateRecord(TypedDict):
    order: str  # The result of `dates.order_of`.
    cycles: list[str]


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _cycles_in(seconds: np.ndarray) -> list[str]:
    """Return the cycles worth encoding: day if times vary, week and year if the dates span them."""
    days, has_times = np.ptp(seconds) / _DAY, bool(np.ptp(seconds % _DAY))
    return [
        x for x, is_in in zip(_CYCLES, (has_times, days >= 7, days >= 300), strict=True) if is_in
    ]


class ColumnRecord(TypedDict):
    numbers: dict[str, list[float]]  # Mean, standard deviation and count of missing values.
    categories: dict[str, list[str]]  # The levels of each column.
    dates: NotRequired[dict[str, DateRecord]]  # Which of the numbers are seconds since 1970.
    quantiles: NotRequired[dict[str, quantiles.Knots]]  # For quantile-transformed columns.


class Columns:
    """A feature encoder. `record` holds everything learned from the training rows."""

    def __init__(self, record: ColumnRecord) -> None:
        self.record = record
        self.numbers, self.categories = list(record["numbers"]), list(record["categories"])
        statistics = np.reshape(list(record["numbers"].values()), (-1, 3))
        self._means, self._deviations, missing_counts = statistics.T
        self._with_missing = np.flatnonzero(missing_counts).astype("int32")
        levels = enumerate(record["categories"].values())
        self._levels = [
            f"{index}:{level}" for index, column_levels in levels for level in column_levels
        ]
        self.dates = record.get("dates", {})
        self._waves = [
            (self.numbers.index(name), 2 * np.pi * harmonic / _CYCLES[cycle][0])
            for name, date in self.dates.items()
            for cycle in date["cycles"]
            for harmonic in range(1, _CYCLES[cycle][1] + 1)
        ]
        # The column that each entry of the vector comes from.
        self.sources = [
            *self.numbers,
            *(self.numbers[n] for n in self._with_missing),
            *(self.numbers[n] for n, _ in self._waves * 2),
            *(name for name, column_levels in record["categories"].items() for _ in column_levels),
        ]

    @classmethod
    def learn(
        cls,
        table: Table,
        names: Sequence[str],
        as_categories: Collection[str],
        decimal: str,
        date_order: str | None = None,
    ) -> Self:
        """Fit an encoder to the columns `names`. Without `date_order`, no dates are detected."""
        record, found_dates = ColumnRecord(numbers={}, categories={}), {}
        nested = [x for x in names if any(table.is_nested(x))]
        names = [x for x in names if x not in nested]
        for name in names:
            cells, may_be_numbers = table.column(name), name not in as_categories
            if may_be_numbers and date_order and dates.are_dates(cells):
                order = dates.order_of(table, name, date_order)
                values = dates.read_dates(table, name, order, _REMEDY)
                found_dates[name] = DateRecord(order=order, cycles=_cycles_in(_present(values)))
            elif may_be_numbers and are_numbers(cells):
                values = read_numbers(table, name, decimal, _REMEDY)
            else:
                spellings, counts = Counter(cells), Counter[str]()
                normalized = _normalized(np.array(list(spellings), object)).numpy()
                for level, count in zip(normalized, spellings.values(), strict=True):
                    counts[level.decode()] += count
                if levels := [x for x, count in counts.most_common(_MAX_LEVELS) if count > 1]:
                    record["categories"][name] = sorted(levels)
                continue
            if len(present := _present(values)):
                deviation = present.std() if np.ptp(present) else 1.0
                record["numbers"][name] = [present.mean(), deviation, len(values) - len(present)]
        columns = cls({**record, "dates": found_dates} if found_dates else record)
        columns._announce(table, names, nested)
        return columns

    def by_quantiles(self, table: Table, decimal: str, time_column: str = "") -> Self:
        """Add a quantile transform. Dates and times stay linear, so that trends can extrapolate."""
        names = [x for x in self.numbers if x not in self.dates and plain(x) != plain(time_column)]
        knots = {x: quantiles.learn(_present(read_numbers(table, x, decimal))) for x in names}
        # With under three knots, a column gains nothing and would lose its rare values.
        return type(self)(
            {**self.record, "quantiles": {x: k for x, k in knots.items() if k[0][2:]}}
        )

    def _announce(self, table: Table, names: Sequence[str], nested: Sequence[str]) -> None:
        orders = {x: date["order"].replace("_", " ") for x, date in self.dates.items()}
        unused = [x for x in names if x not in self.sources]
        numbers = [x for x in self.numbers if x not in self.dates]
        durations = [x for x in numbers if are_durations(table, x)]
        for kind, columns in {
            "Numbers": [x for x in numbers if x not in durations],
            "Durations, as seconds": durations,
            "Dates": [f"{x} ({order})" if order else x for x, order in orders.items()],
            "Categories": self.categories,
            "Empty or never repeated, so not used": unused,
            "Lists, objects or bytes, so not used": nested,
        }.items():
            if columns:
                logger.info(f"{kind}: {listed(columns)}.")

    def read(self, table: Table, decimal: str, date_order: str = "auto") -> dict[str, np.ndarray]:
        """Return the keyword arguments of `encode`, omitting a kind that has no columns."""

        def values(name: str) -> np.ndarray:
            if name not in self.dates:
                return read_numbers(table, name, decimal)
            order = dates.order_of(table, name, date_order, self.dates[name]["order"])
            return dates.read_dates(table, name, order)

        inputs = {
            "numbers": list(map(values, self.numbers)),
            "categories": [table.column(x) for x in self.categories],
        }
        return {name: np.stack(x, axis=1) for name, x in inputs.items() if x}

    def signature(self) -> list[tf.TensorSpec]:
        kinds = ("numbers", self.numbers, tf.float64), ("categories", self.categories, tf.string)
        return [tf.TensorSpec((None, len(x)), dtype, name) for name, x, dtype in kinds if x]

    def probe(self, rows: int) -> dict[str, np.ndarray]:
        """Return synthetic arguments of `encode`, with a missing value and an unknown category."""
        numbers = self._means + self._deviations * np.arange(rows)[:, None]
        categories = np.array([[x[0] for x in self.record["categories"].values()]] * rows, object)
        numbers[1:2], categories[2:] = np.nan, "never seen"
        inputs = {"numbers": numbers, "categories": categories}
        return {name: x for name, x in inputs.items() if x.size}

    def _scaled(self, numbers: Any) -> Any:
        # The inverse sinh leaves ordinary values nearly unchanged, and compresses outliers.
        scores = tf.asinh(tf.subtract(numbers, self._means) / self._deviations)
        if not (knots := self.record.get("quantiles")):
            return scores
        columns = [
            quantiles.scores(knots[name], numbers[:, n]) if name in knots else scores[:, n]
            for n, name in enumerate(self.numbers)
        ]
        return tf.stack(columns, axis=1)

    def encode(self, numbers: Any = None, categories: Any = None) -> Any:
        """Return float32 (rows, len(sources)). NaN counts as the mean; unknown levels are zeros."""
        features = []
        if self.numbers:
            is_missing = tf.math.is_nan(numbers)
            features += [tf.where(is_missing, np.float64(0), self._scaled(numbers))]
            features += [tf.gather(is_missing, self._with_missing, axis=1)]
        if self._waves:
            columns, rates = zip(*self._waves, strict=True)
            angles = tf.gather(numbers, columns, axis=1) * np.array(rates)
            waves = tf.concat([tf.sin(angles), tf.cos(angles)], axis=1)
            features.append(tf.where(tf.math.is_nan(waves), np.float64(0), waves))
        if self.categories:
            prefixes = tf.constant([f"{index}:" for index in range(len(self.categories))])
            ids = lookup(self._levels, prefixes + _normalized(categories))
            features.append(tf.math.bincount(ids, minlength=len(self._levels) + 1, axis=-1)[:, 1:])
        vectors = tf.concat([tf.cast(x, tf.float32) for x in features], axis=1)
        return tf.ensure_shape(vectors, (None, len(self.sources)))
