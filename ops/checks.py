"""Argument checks whose errors name the argument, the expected value and the received one."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import keras
import numpy as np

T = TypeVar("T")


def refuse(name: str, expected: str, value: object) -> NoReturn:
    raise ValueError(f"`{name}` must be {expected}. Received: {name}={value!r}")


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        refuse(name, f"an integer of at least {minimum}", value)
    return int(value)


def ignored_class(value: Any) -> int | None:
    return None if value is None else integer("ignore_class", value, minimum=-(2**31))


def number(
    name: str,
    value: Any,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> float:
    valid = (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and math.isfinite(value)
        and (at_least is None or float(value) >= at_least)
        and (above is None or float(value) > above)
        and (at_most is None or float(value) <= at_most)
        and (below is None or float(value) < below)
    )
    if not valid:
        bounds = {"≥": at_least, ">": above, "≤": at_most, "<": below}
        limits = " and ".join(f"{sign} {x:g}" for sign, x in bounds.items() if x is not None)
        refuse(name, f"a finite number {limits}".strip(), value)
    return float(value)


def numbers(name: str, values: Any, **bounds: float) -> list[float]:
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray):
        refuse(name, "a list of numbers", values)
    return [number(name, value, **bounds) for value in values]


def boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(name, "True or False", value)
    return bool(value)


def choice(name: str, value: T, choices: Collection[T]) -> T:
    if value not in tuple(choices):
        refuse(name, "one of " + ", ".join(map(repr, choices)), value)
    return value


def activation(name: Any) -> str:
    if not (isinstance(name, str) and hasattr(keras.activations, name)):
        refuse("activation", "the name of a Keras activation", name)
    return name


def shape(name: str, actual: Sequence[int | None], expected: Sequence[int | None]) -> None:
    """Refuse unequal shapes, which would otherwise broadcast. `None` matches any size."""
    actual, expected = tuple(actual), tuple(expected)
    if len(actual) != len(expected) or any(
        a is not None and e is not None and a != e for a, e in zip(actual, expected, strict=True)
    ):
        raise ValueError(f"`{name}` must have shape {expected}. Received: {name}.shape={actual}")
